//! Prepare time: from the creation of a pod's or container's cgroup to each container's first exec.

use super::contexts::Contexts;
use crate::{
    attribute::Place,
    config::Config,
    ledger::{Readers, ServiceTable},
    limits::Limit,
    model::{Histogram, Service, nanos},
    probe::Probes,
    workload::SANDBOX,
};
use foldhash::{HashMap, fast::FixedState};
use observer_common::{Command, Origin};
use std::{hash::BuildHasher, sync::Arc};

/// Pods and containers that are remembered, and execs that wait for their names.
const CAPACITY: usize = 8192;
const MAX_CONTAINERS_IN_POD: usize = 64;
const RUNTIMES: [&str; 8] =
    ["runc", "crun", "runsc", "youki", "conmon", "exe", "runc:[0:PARENT]", "runc:[2:INIT]"];

struct Birth {
    time_ns: u64,
    /// Hashes of the names of the containers that have started: a restart has the same name.
    started: Vec<u64>,
}

#[derive(Default)]
pub struct Prepare {
    pub config: Arc<Config>,
    /// By pod uid, or outside a pod by container id.
    births: HashMap<String, Birth>,
    execs: Vec<(Origin, u64)>,
    histograms: ServiceTable<Option<Histogram>>,
}

/// What the clock of a place starts with, and the length of that one's path.
fn subject(place: &Place) -> Option<(&str, usize)> {
    let pod = place.pod.as_ref().map(|pod| (&*pod.uid, pod.end));
    pod.or_else(|| place.container.as_ref().map(|container| (&*container.id, container.end)))
}

impl Prepare {
    pub fn note_birth(&mut self, place: &Place, time_ns: u64) {
        let own = subject(place).filter(|(_, end)| *end == place.path.len());
        let Some((key, _)) = own.filter(|_| self.config.histogram.prepare.is_some()) else {
            return;
        };
        if !Limit::PrepareTable.allows(self.births.len() < CAPACITY) {
            let mut times: Vec<u64> = self.births.values().map(|birth| birth.time_ns).collect();
            let median = *times.select_nth_unstable(CAPACITY / 2).1;
            self.births.retain(|_, birth| birth.time_ns > median);
        }
        self.births.entry(key.to_owned()).or_insert(Birth { time_ns, started: Vec::new() });
    }

    pub fn note_exec(&mut self, command: &Command) {
        if command.at_exec != 0
            && !self.births.is_empty()
            && Limit::PrepareTable.allows(self.execs.len() < CAPACITY)
        {
            self.execs.push((command.origin, command.time_ns));
        }
    }

    /// Observes the execs whose containers have their names.
    pub fn settle(&mut self, contexts: &mut Contexts, probes: &Probes, now_ns: u64) {
        let mut execs = std::mem::take(&mut self.execs);
        execs.retain(|(origin, time_ns)| {
            let (place, _, named) = contexts.places.find(origin.cgroups, probes, now_ns);
            if place.container.is_none() {
                return false;
            }
            let Some(identity) = contexts.identity(origin, probes).filter(|_| named) else {
                return true;
            };
            let labels = &identity.labels;
            let is_sandbox = match &*labels.service.k8s_container {
                "" => &*labels.cmd == "pause",
                container => container == SANDBOX,
            };
            if !RUNTIMES.contains(&&*labels.cmd)
                && !is_sandbox
                && let Some(elapsed_ns) = self.start(&place, *time_ns)
                && let (Some(lineage), Some(facts)) =
                    (contexts.known_lineage(origin.context), contexts.facts(origin.context))
                && contexts.rules.times_start_up(lineage, facts, &place, origin.uid)
                && let Some(config) = &self.config.histogram.prepare
            {
                let histogram =
                    self.histograms.touch(&labels.service, self.config.series.max, now_ns);
                Histogram::observe(histogram, &config.buckets.0, elapsed_ns);
            }
            false
        });
        self.execs = execs;
    }

    /// The time that the container at `place` took to start, unless it has started before.
    fn start(&mut self, place: &Place, time_ns: u64) -> Option<u64> {
        let birth = self.births.get_mut(subject(place)?.0)?;
        let name = match (&*place.metadata.service.k8s_container, &place.pod) {
            ("", Some(pod)) => pod.container_id.as_deref()?,
            (name, _) => name,
        };
        let name = FixedState::default().hash_one(name);
        let is_first = !birth.started.contains(&name)
            && Limit::PrepareTable.allows(birth.started.len() < MAX_CONTAINERS_IN_POD);
        is_first.then(|| {
            birth.started.push(name);
            time_ns.saturating_sub(birth.time_ns)
        })
    }

    pub fn origins(&self) -> impl Iterator<Item = &Origin> {
        self.execs.iter().map(|(origin, _)| origin)
    }

    pub fn expire(&mut self, readers: &Readers, now_ns: u64) {
        let expire_after_ns = nanos(self.config.series.expire_after);
        self.histograms.0.retain(|_, slot| {
            now_ns < slot.changed_ns + expire_after_ns
                || !readers.have_seen(slot.born_ns, slot.changed_ns, now_ns)
        });
    }

    /// Histograms born from `new_after_ns` on are shown empty.
    pub fn report(&self, new_after_ns: u64) -> Vec<(Service, Histogram)> {
        let shown = self.histograms.0.iter().filter_map(|(service, slot)| {
            let bounds = &self.config.histogram.prepare.as_ref()?.buckets.0;
            Some((
                service.clone(),
                slot.value.as_ref()?.shown(bounds, slot.born_ns >= new_after_ns),
            ))
        });
        shown.collect()
    }
}
