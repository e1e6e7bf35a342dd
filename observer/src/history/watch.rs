//! Looks at pressure each second for the detector of incidents, and makes known what that finds.

use crate::{
    engine::Handle,
    incident::{Detector, Stalls, words},
    model::{Incident, MILLISECOND_NS, Period, Resource, SECOND_NS, StallShares},
    source::{cgroups::OverallStalls, clock, procfs},
    text,
};

/// Looking at services' pressure may take one part in this many of a CPU.
const LOOKING_SHARE: u64 = 1000;
/// And intervals that end early this part, as sweeps on demand may.
const RECORDING_SHARE: u64 = 100;
/// Services are looked at for this long after the host's pressure has given cause to.
const SUSPICION_NS: u64 = 5 * SECOND_NS;
/// Seconds are not exactly a second long.
const SLACK_NS: u64 = 300 * MILLISECOND_NS;

pub struct Watch {
    engine: Handle,
    detector: Detector,
    overall: OverallStalls,
    cpus: u32,
    looked_ns: u64,
    /// By resource.
    suspicious_until_ns: [u64; 3],
    /// The earliest times that the two budgets allow.
    next_look_at_services_ns: u64,
    next_interval_ns: u64,
    /// Called as a CPU incident begins.
    ask_for_profile: Box<dyn Fn() + Send>,
}

impl Watch {
    pub fn new(engine: &Handle, ask_for_profile: Box<dyn Fn() + Send>) -> Self {
        let options = &engine.options;
        engine.tally().incidents = Some([0; 4]);
        Self {
            engine: engine.clone(),
            detector: Detector::default(),
            overall: OverallStalls::new(&options.paths, &options.cgroups),
            cpus: procfs::host_cpu(&options.paths.procfs).map_or(u32::MAX, |it| it.cpus.max(1)),
            looked_ns: clock::now_ns(),
            suspicious_until_ns: [0; 3],
            next_look_at_services_ns: 0,
            next_interval_ns: 0,
            ask_for_profile,
        }
    }

    pub fn look(&mut self) {
        let (since_ns, until_ns) = (self.looked_ns, clock::now_ns());
        // The kernel's totals are too coarse for a scrap of a second.
        if until_ns < since_ns + SLACK_NS {
            return;
        }
        (self.looked_ns, self.detector.config) = (until_ns, self.engine.config().incidents);
        let host = self.overall.read(until_ns);
        let wanted = self.suspicious(host, until_ns);
        let services = if wanted == [false; 3] {
            Some(Vec::new())
        } else if until_ns + SLACK_NS < self.next_look_at_services_ns {
            None
        } else {
            self.engine.stalls(wanted).map(|(services, cost_ns)| {
                self.next_look_at_services_ns =
                    until_ns + (cost_ns * LOOKING_SHARE).min(10 * SECOND_NS);
                services
            })
        };
        self.detector.observe(Stalls { since_ns, until_ns, host, services });
    }

    /// The resources for which some service may be over its threshold.
    ///
    /// PSI is a mean over CPUs, each weighted by the time that it was not idle. If a cgroup stalls
    /// for a share `s`, some CPU both stalls and is not idle for `s`, so the host has `s² / cpus`.
    fn suspicious(&mut self, host: StallShares, now_ns: u64) -> [bool; 3] {
        let thresholds = self.detector.config.thresholds();
        std::array::from_fn(|at| {
            if host[at].is_none_or(|share| share >= thresholds[at].powi(2) / f64::from(self.cpus)) {
                self.suspicious_until_ns[at] = now_ns + SUSPICION_NS;
            }
            now_ns < self.suspicious_until_ns[at]
        })
    }

    /// Whether to end an interval now, ahead of its time.
    pub fn wants_interval(&mut self) -> bool {
        let now_ns = clock::now_ns();
        now_ns + SLACK_NS >= self.next_interval_ns
            && self.detector.wants_interval(self.engine.has_oom_kills(), now_ns)
    }

    /// Returns the incidents to store with an interval that ended at `end_ns`, and took `cost_ns`.
    pub fn add(
        &mut self,
        period: &Period,
        (end_ns, cost_ns): (u64, u64),
        is_last: bool,
    ) -> Vec<Incident> {
        self.next_interval_ns = end_ns + cost_ns * RECORDING_SHARE;
        let versions = self.detector.add(period, end_ns, is_last);
        versions.iter().filter(|(_, is_new)| *is_new).for_each(|(it, _)| self.announce(it));
        versions.into_iter().map(|(incident, _)| incident).collect()
    }

    fn announce(&self, incident: &Incident) {
        let Incident { resource, span, .. } = *incident;
        self.engine.tally().incidents.iter_mut().for_each(|counts| counts[resource as usize] += 1);
        let (kind, cause) = (words::kind(incident), words::cause(incident));
        let victims = Some(words::victims(incident)).filter(|victims| !victims.is_empty());
        let victims = victims.map(|victims| format!(". Victims: {victims}")).unwrap_or_default();
        tracing::warn!(
            resource = resource.name(),
            start = text::timestamp(span.since_ns),
            "incident: {}",
            text::printable(&format!("{kind}: {cause}{victims}"))
        );
        if resource == Resource::Cpu {
            (self.ask_for_profile)();
        }
    }
}
