//! The heaviest values of each `[[field]]` over the last few minutes, in bounded memory.
//!
//! This is the Misra-Gries summary: when a table is full, the median weight is taken off every
//! value. A listed weight is thus a lower bound, short by at most 2 / `CAPACITY` of the total.

use crate::model::{
    FieldRanking, Identity, Labels, Limit, Name, Ranked, RankedCommand, Ranking, SECOND_NS,
    Service, Totals,
};
use foldhash::{HashMap, HashSet};
use std::{
    cmp::Reverse,
    collections::{BTreeMap, VecDeque},
    hash::Hash,
    sync::Arc,
};

const CAPACITY: usize = 1024;
const SLICE_NS: u64 = 60 * SECOND_NS;
const SLICES: u64 = 5;
/// The commands that are listed behind a value.
const COMMANDS_LISTED: usize = 5;

/// Takes the median weight off every entry, drops those left with none, and returns the median.
pub fn keep_heavier_half<K>(weights: &mut HashMap<K, u64>) -> u64 {
    let mut sorted: Vec<u64> = weights.values().copied().collect();
    let median = *sorted.select_nth_unstable(weights.len() / 2).1;
    weights.retain(|_, weight| {
        *weight = weight.saturating_sub(median);
        *weight > 0
    });
    median
}

#[derive(Default)]
struct Summary<K = Name> {
    weights: HashMap<K, u64>,
    total: u64,
    max_error: u64,
}

impl<K: Clone + Eq + Hash> Summary<K> {
    fn add(&mut self, value: &K, weight: u64) {
        if weight == 0 {
            return;
        }
        self.total += weight;
        *self.weights.entry(value.clone()).or_default() += weight;
        if !Limit::FieldValues.allows(self.weights.len() < CAPACITY) {
            self.max_error += keep_heavier_half(&mut self.weights);
        }
    }
}

/// The services in which each field has had a value. Only their usage can be said to lack one.
#[derive(Default)]
pub struct Users(HashMap<Name, HashSet<Service>>);

impl Users {
    pub fn note(&mut self, identity: &Identity) {
        let service = &identity.labels.service;
        for field in identity.fields.keys() {
            let services = self.0.entry(field.clone()).or_default();
            if !services.contains(service) {
                // Those that are still there are back with their next value.
                if !Limit::FieldValues.allows(services.len() < CAPACITY) {
                    services.clear();
                }
                services.insert(service.clone());
            }
        }
    }
}

/// Usage with no value, in any service: one may have its first value later.
#[derive(Default)]
struct Remainder {
    cpu_ns: Summary<Service>,
    io_bytes: Summary<Service>,
    cpu_ns_by_command: Summary<Arc<Labels>>,
}

#[derive(Default)]
struct Slice {
    began_ns: u64,
    remainder: Remainder,
    cpu_ns: Summary,
    io_bytes: Summary,
    cpu_ns_by_command: Summary<(Name, Arc<Labels>)>,
}

impl Slice {
    fn is_old(&self, now_ns: u64) -> bool {
        now_ns >= self.began_ns + SLICES * SLICE_NS
    }
}

#[derive(Default)]
pub struct Rankings(BTreeMap<Name, VecDeque<Slice>>);

impl Rankings {
    /// `fields` are all those of the config.
    pub fn credit(&mut self, fields: &[Name], identity: &Identity, credit: &Totals, now_ns: u64) {
        let (labels, cpu_ns, io_bytes) = (&identity.labels, credit.cpu_ns(), credit.io_bytes());
        for field in fields {
            let slices = self.0.entry(field.clone()).or_default();
            if slices.back().is_none_or(|slice| now_ns >= slice.began_ns + SLICE_NS) {
                slices.retain(|slice| !slice.is_old(now_ns));
                slices.push_back(Slice { began_ns: now_ns, ..Slice::default() });
            }
            let Some(slice) = slices.back_mut() else { continue };
            if let Some(value) = identity.fields.get(field) {
                slice.cpu_ns.add(value, cpu_ns);
                slice.io_bytes.add(value, io_bytes);
                slice.cpu_ns_by_command.add(&(value.clone(), labels.clone()), cpu_ns);
            } else {
                slice.remainder.cpu_ns.add(&labels.service, cpu_ns);
                slice.remainder.io_bytes.add(&labels.service, io_bytes);
                slice.remainder.cpu_ns_by_command.add(labels, cpu_ns);
            }
        }
    }

    /// With the `listed` heaviest values by each measure.
    pub fn report(&self, field: &Name, users: &Users, listed: usize, now_ns: u64) -> FieldRanking {
        let slices = self.0.get(field).into_iter().flatten().filter(|slice| !slice.is_old(now_ns));
        let mut cpu_ns = merge(slices.clone().map(|slice| &slice.cpu_ns), listed);
        let mut io_bytes = merge(slices.clone().map(|slice| &slice.io_bytes), listed);
        add_commands(&mut cpu_ns, slices.clone());

        let is_user = |service: &Service| users.0.get(field).is_some_and(|it| it.contains(service));
        let of_users = |summary: &Summary<Service>| -> u64 {
            summary.weights.iter().filter(|(service, _)| is_user(service)).map(|it| it.1).sum()
        };
        let mut commands = HashMap::default();
        for Slice { remainder, .. } in slices.clone() {
            cpu_ns.no_value.weight += of_users(&remainder.cpu_ns);
            io_bytes.no_value.weight += of_users(&remainder.io_bytes);
            let weights = remainder.cpu_ns_by_command.weights.iter();
            for (labels, weight) in weights.filter(|(labels, _)| is_user(&labels.service)) {
                *commands.entry(labels).or_default() += weight;
            }
        }
        cpu_ns.no_value.commands = heaviest_commands(commands);
        FieldRanking {
            name: field.clone(),
            window_ns: slices.clone().next().map_or(0, |it| now_ns.saturating_sub(it.began_ns)),
            cpu_ns,
            io_bytes,
        }
    }
}

fn add_commands<'a>(ranking: &mut Ranking, slices: impl Iterator<Item = &'a Slice>) {
    let listed = ranking.values.iter().map(|ranked| (ranked.value.clone(), HashMap::default()));
    let mut by_value: HashMap<Name, HashMap<&Arc<Labels>, u64>> = listed.collect();
    for ((value, labels), weight) in slices.flat_map(|slice| &slice.cpu_ns_by_command.weights) {
        if let Some(commands) = by_value.get_mut(value) {
            *commands.entry(labels).or_default() += weight;
        }
    }
    for ranked in &mut ranking.values {
        ranked.commands = heaviest_commands(by_value.remove(&ranked.value).unwrap_or_default());
    }
}

fn heaviest_commands(weights: HashMap<&Arc<Labels>, u64>) -> Vec<RankedCommand> {
    let mut commands = Vec::from_iter(weights);
    commands.sort_unstable_by_key(|(labels, weight)| (Reverse(*weight), *labels));
    let heaviest = commands.into_iter().take(COMMANDS_LISTED);
    heaviest.map(|(labels, weight)| RankedCommand { labels: labels.clone(), weight }).collect()
}

fn merge<'a>(summaries: impl Iterator<Item = &'a Summary>, listed: usize) -> Ranking {
    let mut ranking = Ranking::default();
    let mut weights = HashMap::<&Name, u64>::default();
    for summary in summaries {
        ranking.total += summary.total;
        ranking.max_error += summary.max_error;
        for (value, weight) in &summary.weights {
            *weights.entry(value).or_default() += weight;
        }
    }
    let ranked = weights.into_iter().map(|(value, weight)| Ranked {
        value: value.clone(),
        weight,
        commands: Vec::new(),
    });
    ranking.values = ranked.collect();
    let heaviest_first =
        |a: &Ranked, b: &Ranked| b.weight.cmp(&a.weight).then(a.value.cmp(&b.value));
    if ranking.values.len() > listed {
        ranking.values.select_nth_unstable_by(listed, heaviest_first);
        ranking.values.truncate(listed);
    }
    ranking.values.sort_unstable_by(heaviest_first);
    ranking
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_heavy_value_among_many_ranks_first_within_the_stated_error() {
        let (mut rankings, field) = (Rankings::default(), Name::from("repo"));
        let mut credit = |value: &str, user_ns, now_ns| {
            let fields = [(field.clone(), value.into())].into();
            let identity = Identity { fields, ..Identity::default() };
            rankings.credit(
                std::slice::from_ref(&field),
                &identity,
                &Totals { user_ns, ..Totals::default() },
                now_ns,
            );
        };
        for other in 0..100_000 {
            credit(&other.to_string(), 700, other * 2_000_000);
            credit("hot", 300, other * 2_000_000);
        }
        let ranking = rankings.report(&field, &Users::default(), 100, 200 * SECOND_NS).cpu_ns;
        let first = &ranking.values[0];
        assert_eq!((&*first.value, ranking.total), ("hot", 100_000_000));
        assert!((first.weight..=first.weight + ranking.max_error).contains(&30_000_000));
        assert_eq!(first.commands[0].weight, first.weight);
        assert!(ranking.max_error <= 2 * ranking.total / CAPACITY as u64);
        assert!(rankings.0[&field].iter().all(|slice| slice.cpu_ns.weights.len() < CAPACITY));
        assert!(
            rankings
                .report(&field, &Users::default(), 100, 600 * SECOND_NS)
                .cpu_ns
                .values
                .is_empty()
        );
    }
}
