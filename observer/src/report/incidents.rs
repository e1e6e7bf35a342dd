//! What a report says of each incident.

use super::{Report, flame::Flame};
use crate::{
    history::Archive,
    incident::words,
    model::{Culprit, Incident, Name, Resource, SECOND_NS, SampleFilter, ServiceFilter, Span},
    text,
};
use std::collections::BTreeMap;

/// So many of the latest are told in full, and have their profiles read.
const TOLD: usize = 8;
/// An incident's profile has its lead-up, if that was sampled, and no more than its start.
const LEAD_UP_NS: u64 = 30 * SECOND_NS;
const PROFILED_NS: u64 = 300 * SECOND_NS;
const FUNCTIONS_SHOWN: usize = 3;

pub struct Story<'a> {
    pub heading: String,
    /// Each with its title. They are hostile.
    pub facts: Vec<(&'static str, String)>,
    pub flame: Option<&'a Flame>,
}

/// Whether a service of `filter` is a culprit or a victim.
pub fn concerns(incident: &Incident, filter: &ServiceFilter) -> bool {
    let culprits = incident.culprits.iter().map(|culprit| &culprit.labels.service);
    let mut services = culprits.chain(incident.victims.iter().map(|victim| &victim.service));
    filter.0.is_none() || services.any(|service| filter.takes(service, &[]))
}

fn pairs(values: &BTreeMap<Name, Name>) -> impl Iterator<Item = String> {
    values.iter().map(|(name, value)| format!("{name}={value}"))
}

fn named(name: &str, value: &str) -> Option<String> {
    (!value.is_empty()).then(|| format!("{name}={value}"))
}

/// What tells a culprit's work from that of others like it.
fn details(resource: Resource, culprit: &Culprit) -> Vec<(&'static str, String)> {
    let process = culprit.process.iter().map(|it| {
        let runs = culprit.totals.starts;
        let slash = if it.parent_cmd.is_empty() { "" } else { "/" };
        let parent = format!("pid={} parent={}{slash}{}", it.pid, it.parent_cmd, it.ppid);
        let words = [parent].into_iter().chain(named("user", &it.user)).chain(pairs(&it.fields));
        let words = words.chain(named("request", &it.correlation_id));
        let words = words.chain((runs > 1).then(|| format!("(one of {runs})")));
        ("process", words.collect::<Vec<_>>().join(" "))
    });
    let values = culprit
        .values
        .iter()
        .map(|it| format!("{}={} {}", it.field, it.value, text::duration(it.cpu_ns)));
    let values =
        (!culprit.values.is_empty()).then(|| ("by CPU", values.collect::<Vec<_>>().join(", ")));
    let requests = culprit.requests.iter().map(|it| {
        let cost = match resource {
            Resource::Cpu => text::duration(it.cpu_ns),
            Resource::Io => text::bytes(it.io_bytes as f64),
            Resource::Memory | Resource::Oom => text::bytes(it.peak_bytes as f64),
        };
        let words = [cost].into_iter().chain(named("request", &it.correlation_id));
        ("request", words.chain(pairs(&it.values)).collect::<Vec<_>>().join(" "))
    });
    process.chain(values).chain(requests).collect()
}

impl Report {
    fn told(&self) -> &[Incident] {
        &self.incidents[self.incidents.len().saturating_sub(TOLD)..]
    }

    /// An incident whose samples cannot be had goes without.
    pub fn add_profiles(&mut self, archive: &dyn Archive) {
        let read = |incident: &Incident| {
            let Span { since_ns, until_ns } = incident.span;
            let until_ns =
                until_ns.min(since_ns.saturating_add(PROFILED_NS)).saturating_add(SECOND_NS);
            let span = Span { since_ns: since_ns.saturating_sub(LEAD_UP_NS), until_ns };
            let service = incident.own_limit.as_ref().map(|it| it.service_name.to_string());
            let samples =
                archive.samples(span, &SampleFilter { service, ..SampleFilter::default() });
            let culprit = incident.culprits.first().map(|culprit| &*culprit.labels);
            Some((incident.id, Flame::of(&samples.ok().filter(|it| it.cpu_ns() > 0)?, culprit)))
        };
        self.flames = self.told().iter().filter_map(read).collect();
    }

    /// With a note on those that are left out.
    pub(super) fn stories(&self) -> (Vec<Story<'_>>, Option<String>) {
        let untold = self.incidents.len() - self.told().len();
        let note = (untold > 0).then(|| format!("and {untold} earlier; --json has them all"));
        (self.told().iter().map(|incident| self.story(incident)).collect(), note)
    }

    fn story(&self, incident: &Incident) -> Story<'_> {
        let Incident { span, resource, .. } = *incident;
        let mut heading = self.time(span.since_ns);
        if span.len_ns() >= SECOND_NS / 2 {
            heading += &format!(" for {}", text::duration(span.len_ns()));
        }
        heading += &format!(
            ": {}{}",
            words::kind(incident),
            if incident.is_open { " (may go on)" } else { "" }
        );

        let mut facts = vec![("cause", words::cause(incident))];
        facts.extend(incident.culprits.first().into_iter().flat_map(|it| details(resource, it)));
        facts.extend(
            incident.culprits.iter().skip(1).map(|it| ("also", words::culprit(incident, it))),
        );
        facts.extend((!incident.victims.is_empty()).then(|| ("victims", words::victims(incident))));
        let flame = self.flames.get(&incident.id);
        if let Some(flame) = flame.filter(|flame| !flame.hottest.is_empty()) {
            let hottest =
                flame.hottest.iter().take(FUNCTIONS_SHOWN).filter(|(_, share)| *share >= 0.01);
            let hottest = hottest.map(|(name, share)| format!("{:.0}% {name}", share * 100.0));
            let whose = if incident.culprits.is_empty() { "" } else { " of the cause" };
            let hottest = hottest.collect::<Vec<_>>().join(", ");
            facts.push((
                "hottest",
                format!("{hottest} (in {} samples{whose})", flame.hottest_ticks),
            ));
        }
        Story { heading, facts, flame }
    }
}
