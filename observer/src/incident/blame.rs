//! Weighs an incident's evidence against the time before it.

use super::{
    baseline::{Moment, ended_by},
    evidence::Evidence,
};
use crate::model::{Culprit, Labels, Resource, SECOND_NS, Service, Victim, seconds};
use foldhash::HashMap;
use std::{cmp::Reverse, sync::Arc};

const MAX_CULPRITS: usize = 5;
const MAX_VALUES: usize = 5;
const MAX_VICTIMS: usize = 10;
/// Only the heaviest users can have risen by much.
const MAX_CANDIDATES: usize = 64;

/// A rate is compared with that of so long a time before.
const BASELINE_NS: u64 = 60 * SECOND_NS;
/// Pressure is noticed about this long after its cause has begun.
const NOTICE_NS: u64 = 2 * SECOND_NS;
/// A cause may be older still: the kernel counts a write as it is buffered, and flushes it 30 s later.
const LEAD_UP_NS: u64 = 30 * SECOND_NS;
/// A command that has been at work for less than this is not yet a steady user.
const STEADY_NS: u64 = 5 * SECOND_NS;
/// Memory that has grown within this time is looked for first, and then a slow leak.
const SUDDEN_NS: u64 = 600 * SECOND_NS;

/// The least rises that stand out.
const LEAST_CORES: f64 = 0.1;
const LEAST_BYTES_PER_SECOND: f64 = 256.0 * 1024.0;
const LEAST_BYTES: f64 = 8.0 * 1024.0 * 1024.0;

pub struct Case<'a> {
    pub evidence: &'a Evidence,
    /// The intervals before those of `evidence`, oldest first.
    pub before: &'a [Arc<Moment>],
    pub onset_ns: u64,
    /// Only what runs under this service's limit is a suspect.
    pub own_limit: Option<&'a Service>,
}

#[derive(Clone)]
struct Rise {
    labels: Arc<Labels>,
    before: f64,
    during: f64,
}

impl Rise {
    fn size(&self) -> f64 {
        self.during - self.before
    }
}

fn elapsed_ns(moments: &[Arc<Moment>]) -> u64 {
    moments.iter().map(|moment| moment.elapsed_ns).sum()
}

/// In which of these times a command set to work, as judged by its amounts and its rate `now`.
fn first_at_work(uses: &[(f64, u64)], now: f64) -> Option<usize> {
    uses.iter().position(|(amount, ns)| amount / seconds(*ns) >= now / 10.0)
}

/// The rate of a command that used these amounts in these times, from when it set to work.
fn habit(uses: &[(f64, u64)], now: f64) -> f64 {
    let length_ns = |uses: &[(f64, u64)]| uses.iter().map(|(_, ns)| ns).sum::<u64>();
    let rate = |part: &[(f64, u64)]| {
        let over_ns = length_ns(part).max(length_ns(uses).min(STEADY_NS)).max(1);
        part.iter().map(|(amount, _)| amount).sum::<f64>() / seconds(over_ns)
    };
    match first_at_work(uses, now) {
        // It may have been at work for only the end of its first interval.
        Some(first) => rate(&uses[first..]).max(rate(&uses[first + 1..])),
        None => rate(uses),
    }
}

impl Case<'_> {
    /// How far back the record goes.
    pub fn before_ns(&self) -> u64 {
        let began_ns = |first: &Arc<Moment>| first.until_ns.saturating_sub(first.elapsed_ns);
        self.before.first().map_or(0, |first| self.onset_ns.saturating_sub(began_ns(first)))
    }

    pub fn culprits(&self) -> Vec<Culprit> {
        let (first, second) = if self.evidence.resource.is_memory() {
            (self.growth(SUDDEN_NS), self.growth(u64::MAX))
        } else {
            (self.rates(0), self.rates(LEAD_UP_NS.min(self.before_ns() / 2)))
        };
        // A writer may have filled its buffers in the moment before anything stalled.
        let buffered = (self.evidence.resource == Resource::Io).then(|| self.rates(NOTICE_NS));
        let tries = [(buffered.as_ref(), 0.1), (Some(&first), 0.1), (Some(&second), 0.02)];
        let mut found =
            tries.into_iter().filter_map(|(it, share)| Some(self.standing_out(it?, share)));
        let mut rises = found.find(|rises| !rises.is_empty()).unwrap_or_default();
        // Its limit may have been lowered, or it has always been too low.
        if rises.is_empty() && self.own_limit.is_some() {
            rises.extend(first.first().cloned());
        }
        rises.into_iter().map(|rise| self.culprit(rise)).collect()
    }

    /// Heaviest first, with their use in the evidence and in `lead_up`.
    fn candidates(&self, lead_up: &[Arc<Moment>]) -> Vec<(Arc<Labels>, u64)> {
        let suspects = self.evidence.suspects.iter();
        let suspects = suspects.filter(|(labels, suspect)| {
            self.own_limit.is_none_or(|owner| suspect.is_under(labels, owner))
        });
        let mut amounts: HashMap<_, _> = suspects.map(|(labels, it)| (labels, it.amount)).collect();
        for (labels, used) in lead_up.iter().flat_map(|moment| &moment.uses) {
            if self.own_limit.is_none() || amounts.contains_key(labels) {
                *amounts.entry(labels).or_default() += used.amount(self.evidence.resource);
            }
        }
        let mut amounts: Vec<_> = amounts.into_iter().filter(|(_, amount)| *amount > 0).collect();
        amounts.sort_unstable_by_key(|(labels, amount)| (Reverse(*amount), *labels));
        amounts.into_iter().take(MAX_CANDIDATES).map(|(it, amount)| (it.clone(), amount)).collect()
    }

    /// For CPU time or I/O. The last `lead_up_ns` before the incident count as part of it.
    fn rates(&self, lead_up_ns: u64) -> Vec<Rise> {
        let resource = self.evidence.resource;
        let unit = if resource == Resource::Cpu { 1e9 } else { 1.0 };
        let end_ns = self.onset_ns.saturating_sub(lead_up_ns.max(NOTICE_NS));
        let (earlier, later) = self.before.split_at(ended_by(self.before, end_ns).len());
        let too_old = ended_by(earlier, end_ns.saturating_sub(BASELINE_NS)).len();
        let baseline = &earlier[too_old.min(earlier.len().saturating_sub(1))..];
        // `mixed` is the interval in which the cause may have begun.
        let (lead_up, mixed) = (if lead_up_ns == 0 { &[] } else { later }, later.first());

        let rise_of = |(labels, amount): (Arc<Labels>, u64)| {
            let weighed_ns = self.evidence.weighed_ns + elapsed_ns(lead_up);
            let during = amount as f64 / unit / seconds(weighed_ns.max(1));
            let used = |moment: &Arc<Moment>| moment.amount(&labels, resource) as f64 / unit;
            let unmixed = mixed.map(|moment| {
                let doubtful_ns = (moment.until_ns - end_ns).min(moment.elapsed_ns);
                let rest = used(moment) - during * seconds(doubtful_ns);
                (rest.max(0.0), moment.elapsed_ns - doubtful_ns)
            });
            let uses = baseline.iter().map(|it| (used(it), it.elapsed_ns));
            let mut uses: Vec<_> = uses.filter(|(_, ns)| *ns > 0).collect();
            // A lead-up is no part of the baseline, unless that has no whole interval of its work.
            let has_just_begun =
                first_at_work(&uses, during).is_some_and(|at| at + 1 == uses.len());
            uses.extend(unmixed.filter(|(_, ns)| *ns > 0 && (lead_up_ns == 0 || has_just_begun)));
            Rise { before: habit(&uses, during), during, labels }
        };
        let mut rises: Vec<Rise> = self.candidates(lead_up).into_iter().map(rise_of).collect();
        // With no time to compare with, nothing has risen.
        let began_in_time = |it: &Arc<Moment>| it.until_ns.saturating_sub(it.elapsed_ns) < end_ns;
        if baseline.is_empty() && !(lead_up_ns == 0 && mixed.is_some_and(began_in_time)) {
            rises.iter_mut().for_each(|rise| rise.before = rise.during);
        }
        rises
    }

    /// For memory: against the least that each has had in the later half of its life, as far as
    /// that is within `window_ns`. In the first half, even a steady user grows to its size.
    fn growth(&self, window_ns: u64) -> Vec<Rise> {
        let too_old = ended_by(self.before, self.onset_ns.saturating_sub(window_ns)).len();
        let moments = &self.before[too_old..];
        let rise_of = |(labels, bytes): (Arc<Labels>, u64)| {
            let held = |moment: &Arc<Moment>| moment.amount(&labels, Resource::Memory);
            let life = &moments[moments.iter().position(|it| held(it) > 0).unwrap_or(0)..];
            let middle_ns = life.first().map_or(0, |first| first.until_ns.midpoint(self.onset_ns));
            let later_half = &life[ended_by(life, middle_ns).len().saturating_sub(1)..];
            let least_bytes = later_half.iter().map(held).min().unwrap_or(0);
            Rise { before: least_bytes as f64, during: bytes as f64, labels }
        };
        self.candidates(&[]).into_iter().map(rise_of).collect()
    }

    /// Largest first. A rise in memory or I/O must be `least_share` of the heaviest user's use.
    fn standing_out(&self, rises: &[Rise], least_share: f64) -> Vec<Rise> {
        if self.before.is_empty() {
            return Vec::new();
        }
        let of_the_heaviest = rises.first().map_or(0.0, |heaviest| heaviest.during) * least_share;
        let least = |rise: &Rise| match self.evidence.resource {
            Resource::Cpu => LEAST_CORES.max(rise.during / 4.0),
            Resource::Io => LEAST_BYTES_PER_SECOND.max(rise.during / 4.0).max(of_the_heaviest),
            Resource::Memory | Resource::Oom => LEAST_BYTES.max(of_the_heaviest),
        };
        let mut rises: Vec<Rise> =
            rises.iter().filter(|it| it.size() >= least(it)).cloned().collect();
        rises.sort_by(|a, b| b.size().total_cmp(&a.size()));
        let largest = rises.first().map_or(0.0, Rise::size);
        rises.into_iter().take(MAX_CULPRITS).filter(|rise| rise.size() >= largest / 5.0).collect()
    }

    fn culprit(&self, Rise { labels, before, during }: Rise) -> Culprit {
        let suspect = self.evidence.suspects.get(&labels).cloned().unwrap_or_default();
        Culprit {
            labels,
            before,
            during,
            totals: suspect.totals,
            max_rss_bytes: suspect.max_rss_bytes,
            process: suspect.process.map(|(_, process)| process),
            values: suspect.values.into_iter().take(MAX_VALUES).collect(),
            requests: suspect.requests,
        }
    }

    /// The longest wait first, but last the services of the culprits, which wait for themselves, and
    /// the sum of those that have no row of their own.
    pub fn victims(&self, culprits: &[Culprit]) -> Vec<Victim> {
        let Self { evidence, own_limit, .. } = self;
        let shares_the_cause = |it: &&Victim| {
            Some(&it.service) == *own_limit || evidence.limit_on(&it.service).as_ref() == *own_limit
        };
        let mut victims: Vec<&Victim> = evidence.victims(0.05).collect();
        let culprits = culprits.iter().map(|culprit| culprit.labels.service.clone());
        let last = Vec::from_iter(culprits.chain([Labels::other().service]));
        victims.sort_by_key(|it| {
            let harm = (it.oom_kills, it.waited_ns(evidence.resource));
            (last.contains(&it.service), Reverse(harm), &it.service)
        });
        victims.into_iter().filter(shares_the_cause).take(MAX_VICTIMS).cloned().collect()
    }
}
