//! Decides when an incident begins and ends, and which of those that are open a stall belongs to.

use super::{
    baseline::{Baseline, Moment, Use},
    blame::Case,
    evidence::Evidence,
};
use crate::{
    config,
    model::{
        Incident, Limit, MILLISECOND_NS, Period, Resource, SECOND_NS, Service, ServiceRow, Span,
        StallShares,
        allowance::{Allowance, Rate},
        nanos, seconds,
    },
};
use observer_common::Outcome;
use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

/// For this long an incident is recorded each second, its culprits are weighed, and any service
/// that stalls is taken to be part of it.
const YOUNG_NS: u64 = 300 * SECOND_NS;
/// After a calm of this length, CPU pressure is part of the last incident only if its cause is back.
const CALM_NS: u64 = 3 * SECOND_NS;
const MAX_OPEN: usize = 16;
const MAX_MEMBERS: usize = 1000;
/// Intervals that are held for an incident that may be about to begin.
const MAX_HELD: usize = 8;
/// Seconds are not exactly a second long, and an interval ends just after pressure was read.
const SLACK_NS: u64 = 300 * MILLISECOND_NS;

/// An interval that ends early costs this much of an [`Allowance`], which regains 1 a second.
const EARLY_END_COST: u64 = 30;
const FOR_INCIDENTS: Rate = (600 * EARLY_END_COST, 1);
/// Most stalls pass, and must not use up what incidents need.
const FOR_ONSETS: Rate = (10 * EARLY_END_COST, 1);

/// Pressure in about one second.
#[derive(Default)]
pub struct Stalls {
    pub since_ns: u64,
    pub until_ns: u64,
    pub host: StallShares,
    /// `None` if they were not looked at. A service that is left out has no pressure.
    pub services: Option<Vec<(Service, StallShares)>>,
}

/// What stalls: a service, or `None` for the host.
type Subject = Option<Service>;

/// A subject's time over a threshold, without a break.
#[derive(Clone, Copy, Default)]
struct Spike {
    since_ns: u64,
    /// The ends of the first and of the last second.
    noticed_ns: u64,
    until_ns: u64,
    peak_share: f64,
    /// It has lasted long enough, but is explained by another incident.
    is_explained: bool,
}

struct Open {
    incident: Incident,
    members: BTreeSet<Subject>,
    onset_ns: u64,
    last_over_ns: u64,
    before: Vec<Arc<Moment>>,
    evidence: Evidence,
}

#[derive(Default)]
pub struct Detector {
    pub config: config::Incidents,
    spikes: BTreeMap<(Resource, Subject), Spike>,
    open: Vec<Open>,
    baseline: Baseline,
    /// The latest intervals in which a spike was not yet an incident, each with its end.
    held: VecDeque<(Period, u64)>,
    /// As of the last interval. A cgroup may be gone by the end of the one in which it is killed.
    memory_limits: Vec<ServiceRow>,
    last_interval_ns: u64,
    for_incidents: Allowance,
    for_onsets: Allowance,
}

impl Detector {
    pub fn observe(&mut self, stalls: Stalls) {
        let Stalls { since_ns, until_ns, host, services } = stalls;
        let (has_services, thresholds) = (services.is_some(), self.config.thresholds());
        let services = services.into_iter().flatten().map(|(it, shares)| (Some(it), shares));
        for (subject, shares) in [(None, host)].into_iter().chain(services) {
            let over = |it: Resource| {
                shares[it as usize].filter(|share| *share >= thresholds[it as usize])
            };
            // To wait for pages that were evicted is to wait for the disk too.
            let second =
                if over(Resource::Memory).is_some() { Resource::Memory } else { Resource::Io };
            for resource in [Resource::Cpu, second] {
                let Some(share) = over(resource) else { continue };
                let new = Spike { since_ns, noticed_ns: until_ns, ..Spike::default() };
                let spike = self.spikes.entry((resource, subject.clone())).or_insert(new);
                (spike.until_ns, spike.peak_share) = (until_ns, spike.peak_share.max(share));
            }
        }
        self.spikes
            .retain(|(_, it), spike| spike.until_ns == until_ns || it.is_some() && !has_services);
        for ((resource, subject), spike) in &self.spikes {
            let mut open = self.open.iter_mut();
            open.find(|open| open.has(*resource, subject, spike))
                .into_iter()
                .for_each(|it| it.extend(spike));
        }
    }

    /// The spikes that are not part of an incident. Services come before the host.
    fn pending(&self) -> impl Iterator<Item = (Resource, &Subject, Spike)> {
        let spikes =
            self.spikes.iter().rev().map(|((resource, it), spike)| (*resource, it, *spike));
        spikes.filter(|(resource, it, spike)| {
            !self.open.iter().any(|open| open.has(*resource, it, spike))
        })
    }

    fn has_lasted(&self, spike: Spike) -> bool {
        spike.until_ns - spike.since_ns + SLACK_NS >= nanos(self.config.after)
    }

    /// Whether to end an interval now, ahead of its time. `has_kills` says that it has an OOM kill.
    pub fn wants_interval(&mut self, has_kills: bool, now_ns: u64) -> bool {
        let is_acute = |open: &Open| {
            open.last_over_ns > self.last_interval_ns && now_ns < open.onset_ns + YOUNG_NS
        };
        let unexplained = || self.pending().map(|(.., it)| it).filter(|it| !it.is_explained);
        if has_kills
            || self.open.iter().any(is_acute)
            || unexplained().any(|it| self.has_lasted(it))
        {
            return self.for_incidents.take(EARLY_END_COST, FOR_INCIDENTS, now_ns);
        }
        // So that the time before an incident is not mixed with its own.
        let has_begun = unexplained().map(|it| it.noticed_ns).min() > Some(self.last_interval_ns);
        has_begun && self.for_onsets.take(EARLY_END_COST, FOR_ONSETS, now_ns)
    }

    /// Takes an interval, and returns the incidents that are open or have just ended, each with
    /// whether it is new. With `is_last`, all of them end.
    pub fn add(&mut self, period: &Period, end_ns: u64, is_last: bool) -> Vec<(Incident, bool)> {
        let kills = kills(period, end_ns);
        for open in &mut self.open {
            let resumed = self.spikes.iter().filter(|((resource, subject), _)| {
                *resource == open.incident.resource && open.members.contains(subject)
            });
            let resumed = resumed.map(|(_, spike)| *spike).max_by_key(|spike| spike.until_ns);
            if let Some(spike) =
                resumed.filter(|it| !open.goes_on_with(it) && open.has_its_cause_in(period))
            {
                open.extend(&spike);
            }
            let own = kills.iter().filter(|(subject, it)| open.has(Resource::Oom, subject, it));
            own.map(|(_, spike)| *spike).collect::<Vec<_>>().iter().for_each(|it| open.extend(it));
            open.add(period, end_ns);
        }
        let known = self.open.len();
        let lasting = self.pending().filter(|(.., spike)| self.has_lasted(*spike));
        let lasting = lasting.map(|(resource, subject, spike)| (resource, subject.clone(), spike));
        let kills = kills.into_iter().map(|(subject, spike)| (Resource::Oom, subject, spike));
        let mut cases = BTreeMap::new();
        for (resource, subject, spike) in lasting.chain(kills).collect::<Vec<_>>() {
            if !self.open.iter().any(|open| open.has(resource, &subject, &spike)) {
                // Many services may have stalled at once.
                let case = cases.entry((resource, spike.noticed_ns));
                let case = case.or_insert_with(|| self.draft(resource, spike, (period, end_ns)));
                self.place(subject, spike, case, end_ns);
            }
        }

        let quiet_ns = nanos(self.config.quiet);
        let versions = self.open.iter_mut().enumerate().map(|(at, open)| {
            open.incident.is_open =
                !is_last && end_ns < open.last_over_ns + quiet_ns.max(2 * SECOND_NS);
            open.bring_up_to_date(period, end_ns, at);
            (open.incident.clone(), at >= known)
        });
        let versions = versions.collect();
        self.open.retain(|open| open.incident.is_open);
        self.remember(period, end_ns);
        versions
    }

    fn remember(&mut self, period: &Period, end_ns: u64) {
        let earliest_ns = self.pending().map(|(.., spike)| spike.noticed_ns).min();
        let is_needed = |end_ns: u64| earliest_ns.is_some_and(|ns| end_ns > ns + SLACK_NS);
        self.held.retain(|(_, end_ns)| is_needed(*end_ns));
        self.held.extend(is_needed(end_ns).then(|| (period.clone(), end_ns)));
        if self.held.len() > MAX_HELD {
            self.held.pop_front();
        }
        self.baseline.add(period, end_ns);
        let limited = period.services.iter().filter(|it| it.quotas.memory_limit_bytes.is_some());
        (self.memory_limits, self.last_interval_ns) = (limited.cloned().collect(), end_ns);
    }

    /// What an incident would be that began with `spike`.
    fn draft(&self, resource: Resource, spike: Spike, latest: (&Period, u64)) -> Open {
        let mut evidence = Evidence::new(resource);
        self.memory_limits.iter().for_each(|row| evidence.note_limits(row));
        let held = self.held.iter().map(|(period, end_ns)| (period, *end_ns));
        let held = held.filter(|(_, end_ns)| *end_ns > spike.noticed_ns + SLACK_NS);
        for (period, _) in held.chain([latest]) {
            evidence.add_suspects(period);
            evidence.add_sufferers(period);
            evidence.add_examples(period);
        }
        Open {
            incident: Incident { resource, ..Incident::default() },
            members: BTreeSet::new(),
            onset_ns: spike.since_ns,
            last_over_ns: 0,
            before: self.baseline.until(spike.noticed_ns + SLACK_NS),
            evidence,
        }
    }

    /// Adds `subject` to an incident with the same cause, or else opens `draft` for it.
    fn place(&mut self, subject: Subject, spike: Spike, draft: &Open, now_ns: u64) {
        let (resource, evidence) = (draft.incident.resource, &draft.evidence);
        let own_limit = match &subject {
            Some(service) => evidence.limit_on(service),
            None => limit_behind_host(evidence, self.config.thresholds()[resource as usize]),
        };
        let has_the_same_cause = |open: &Open| {
            let stalls_the_host = open.members.contains(&None);
            (open.incident.resource, &open.incident.own_limit) == (resource, &own_limit)
                && open.goes_on_with(&spike)
                && (own_limit.is_some() || stalls_the_host || now_ns < open.onset_ns + YOUNG_NS)
        };
        let mut at = self.open.iter().rposition(has_the_same_cause);
        if let (None, Some(_), Some(at)) = (&subject, &own_limit, at) {
            self.open[at].extend(&spike);
            // It stays apart, so that a second cause of the host's pressure is still found.
            let (since_ns, noticed_ns, until_ns) = (now_ns, now_ns, now_ns);
            let afresh =
                Spike { since_ns, noticed_ns, until_ns, peak_share: 0.0, is_explained: true };
            self.spikes.insert((resource, subject), afresh);
            return;
        }
        let member = subject.or(own_limit.clone());
        if at.is_none() && Limit::OpenIncidents.allows(self.open.len() < MAX_OPEN) {
            at = Some(self.open.len());
            self.open.push(Open {
                incident: Incident { own_limit, ..draft.incident.clone() },
                members: BTreeSet::new(),
                before: draft.before.clone(),
                evidence: evidence.clone(),
                ..*draft
            });
        }
        match at.map(|at| &mut self.open[at]).filter(|open| open.members.len() < MAX_MEMBERS) {
            Some(open) => {
                open.members.insert(member);
                open.extend(&spike);
            }
            None => {
                drop(self.spikes.entry((resource, member)).and_modify(|it| it.is_explained = true))
            }
        }
    }
}

/// The host's pressure includes that of a service at its own limit. This gives the worst of those,
/// if no other service waits much.
fn limit_behind_host(evidence: &Evidence, threshold: f64) -> Option<Service> {
    let mut victims: Vec<_> = evidence.victims(threshold / 2.0).collect();
    victims.sort_by_key(|victim| victim.waited_ns(evidence.resource));
    let limits = victims.into_iter().map(|victim| evidence.limit_on(&victim.service));
    limits.collect::<Option<Vec<_>>>()?.pop()
}

/// Each service that had an OOM kill, from the first that was kept to the last.
fn kills(period: &Period, end_ns: u64) -> Vec<(Subject, Spike)> {
    let killed = period.commands.iter().filter(|row| row.totals.exits[Outcome::Oom as usize] > 0);
    let services: BTreeSet<&Service> = killed.map(|row| &row.labels.service).collect();
    let spike_of = |service: &Service| {
        let own = period.kept.exits.iter().filter(|row| row.labels().service == *service);
        let exits = own.filter_map(|row| row.process.exit.filter(|exit| exit.oom));
        let ages = exits.map(|exit| period.span.until_ns.saturating_sub(exit.time_ns));
        let times: Vec<u64> = ages.map(|age_ns| end_ns.saturating_sub(age_ns)).collect();
        let [since_ns, until_ns] = [times.first(), times.last()].map(|it| *it.unwrap_or(&end_ns));
        Spike { since_ns, noticed_ns: end_ns, until_ns, ..Spike::default() }
    };
    services.into_iter().map(|service| (Some(service.clone()), spike_of(service))).collect()
}

impl Open {
    fn has(&self, resource: Resource, subject: &Subject, spike: &Spike) -> bool {
        self.incident.resource == resource
            && self.members.contains(subject)
            && self.goes_on_with(spike)
    }

    /// Pressure on the disk or on memory can come long after its cause, so there any spike does.
    fn goes_on_with(&self, spike: &Spike) -> bool {
        let Incident { resource, own_limit, culprits, .. } = &self.incident;
        spike.since_ns < self.last_over_ns + CALM_NS
            || *resource != Resource::Cpu
            || own_limit.is_some()
            || culprits.is_empty()
    }

    /// Whether a culprit has used what it did in a quarter of a second of the incident.
    fn has_its_cause_in(&self, period: &Period) -> bool {
        self.incident.culprits.iter().any(|culprit| {
            let row = period.commands.iter().find(|row| row.labels == culprit.labels);
            row.is_some_and(|row| {
                seconds(Use::of(row).amount(Resource::Cpu)) >= culprit.during / 4.0
            })
        })
    }

    fn extend(&mut self, spike: &Spike) {
        self.last_over_ns = self.last_over_ns.max(spike.until_ns);
        self.incident.peak_share = self.incident.peak_share.max(spike.peak_share);
    }

    fn add(&mut self, period: &Period, end_ns: u64) {
        let began_ns = end_ns.saturating_sub(period.elapsed_ns);
        let is_young = began_ns < self.onset_ns + YOUNG_NS;
        let is_part = match self.incident.resource {
            Resource::Oom => period.all().exits[Outcome::Oom as usize] > 0,
            _ => self.last_over_ns > began_ns,
        };
        if is_part {
            self.evidence.add_sufferers(period);
        }
        if is_part && is_young {
            self.evidence.add_suspects(period);
        }
        // A request is closed a little after its last process has ended.
        if is_young && began_ns < self.last_over_ns + 5 * SECOND_NS {
            self.evidence.add_examples(period);
        }
    }

    /// `place` tells it from the others that begin in the same interval.
    fn bring_up_to_date(&mut self, period: &Period, end_ns: u64, place: usize) {
        let Self { incident, evidence, before, onset_ns, .. } = self;
        let to_unix = |ns: u64| (period.span.until_ns + ns).saturating_sub(end_ns);
        if incident.id == 0 {
            incident.id = period.span.until_ns + place as u64;
            incident.span.since_ns = to_unix(*onset_ns);
        }
        // By its own length, since the wall clock may be set while it lasts.
        let (since_ns, len_ns) =
            (incident.span.since_ns, self.last_over_ns.saturating_sub(*onset_ns));
        incident.span = Span { since_ns, until_ns: since_ns + len_ns };
        let own_limit = incident.own_limit.clone();
        let case = Case { evidence, before, onset_ns: *onset_ns, own_limit: own_limit.as_ref() };
        (incident.before_ns, incident.culprits) = (case.before_ns(), case.culprits());
        incident.victims = case.victims(&incident.culprits);
    }
}
