//! Prepare time: from the creation of a pod's or container's cgroup to each container's first exec.

use crate::{
    config::Config,
    model::{ContainerStart, Fetches, Histogram, Limit, PrepareRow, ServiceTable},
};
use foldhash::{HashMap, fast::FixedState};
use std::{hash::BuildHasher, sync::Arc};

/// Pods and containers that are remembered.
const CAPACITY: usize = 8192;
const MAX_CONTAINERS_IN_POD: usize = 64;

/// A pod, or a container outside one.
struct Group {
    created_ns: u64,
    /// Hashes of the names of its containers that have started.
    started: Vec<u64>,
}

#[derive(Default)]
pub struct Prepare {
    config: Arc<Config>,
    groups: HashMap<String, Group>,
    histograms: ServiceTable<Option<Histogram>>,
}

impl Prepare {
    pub fn configure(&mut self, config: Arc<Config>) {
        self.config = config;
    }

    /// Whether any exec could be a container's first.
    pub fn is_timing(&self) -> bool {
        !self.groups.is_empty()
    }

    /// `group` is as in [`ContainerStart`].
    pub fn note_created(&mut self, group: &str, time_ns: u64) {
        if self.config.histogram.prepare.is_none() {
            return;
        }
        if !Limit::PrepareTable.allows(self.groups.len() < CAPACITY) {
            let mut times: Vec<u64> = self.groups.values().map(|group| group.created_ns).collect();
            let median = *times.select_nth_unstable(CAPACITY / 2).1;
            self.groups.retain(|_, group| group.created_ns > median);
        }
        let new = Group { created_ns: time_ns, started: Vec::new() };
        self.groups.entry(group.to_owned()).or_insert(new);
    }

    /// Observes an exec at `exec_ns`, unless its container has started before.
    pub fn note_start(&mut self, start: &ContainerStart, exec_ns: u64, now_ns: u64) {
        let Some(group) = self.groups.get_mut(&start.group) else { return };
        let name = FixedState::default().hash_one(&start.container);
        if group.started.contains(&name)
            || !Limit::PrepareTable.allows(group.started.len() < MAX_CONTAINERS_IN_POD)
        {
            return;
        }
        group.started.push(name);
        if let (Some(service), Some(settings)) = (&start.service, &self.config.histogram.prepare) {
            let histogram = self.histograms.touch(service, self.config.series.max, now_ns);
            let elapsed_ns = exec_ns.saturating_sub(group.created_ns);
            Histogram::observe(histogram, &settings.buckets.0, elapsed_ns);
        }
    }

    pub fn expire(&mut self, fetches: &Fetches, now_ns: u64) {
        self.histograms.expire(self.config.series.limits().expire_after_ns, fetches, now_ns);
    }

    pub fn report(&self) -> Vec<PrepareRow> {
        let rows = self.histograms.0.iter().filter_map(|(service, slot)| {
            let bounds = &self.config.histogram.prepare.as_ref()?.buckets.0;
            let durations = slot.value.as_ref()?.under(bounds.clone());
            Some(PrepareRow { service: service.clone(), born_ns: slot.born_ns, durations })
        });
        rows.collect()
    }
}
