//! Remembers what the heavier commands have used, so that a rise can be told from a habit.

use crate::model::{CommandRow, Labels, Period, Resource, SECOND_NS};
use foldhash::HashMap;
use std::{cmp::Reverse, sync::Arc};

/// Of each interval, by each resource.
const HEAVIEST: usize = 128;
/// Every interval is kept for this long, and then ever fewer.
const DETAILED_NS: u64 = 100 * SECOND_NS;
const MAX_AGE_NS: u64 = 24 * 3600 * SECOND_NS;

/// What a command used of CPU time, memory and block I/O, in the order of [`Resource`].
#[derive(Clone, Copy, Default)]
pub struct Use([u64; 3]);

impl Use {
    pub fn of(row: &CommandRow) -> Self {
        // A process that has ended, or been killed, is no longer resident.
        let ended_bytes = row.max_rss_bytes.filter(|_| row.totals.exit_count() > 0);
        let memory_bytes = row.resident_bytes.max(ended_bytes.unwrap_or(0));
        Self([row.totals.cpu_ns(), memory_bytes, row.totals.io_bytes()])
    }

    pub fn amount(self, resource: Resource) -> u64 {
        self.0[if resource.is_memory() { Resource::Memory } else { resource } as usize]
    }
}

/// What is remembered of an interval.
pub struct Moment {
    pub until_ns: u64,
    pub elapsed_ns: u64,
    pub uses: HashMap<Arc<Labels>, Use>,
}

impl Moment {
    pub fn amount(&self, labels: &Labels, resource: Resource) -> u64 {
        self.uses.get(labels).map_or(0, |it| it.amount(resource))
    }
}

#[derive(Default)]
pub struct Baseline {
    /// Oldest first.
    moments: Vec<Arc<Moment>>,
}

impl Baseline {
    pub fn add(&mut self, period: &Period, until_ns: u64) {
        let mut rows: Vec<_> = period.commands.iter().map(|it| (&it.labels, Use::of(it))).collect();
        let mut uses = HashMap::default();
        for resource in [Resource::Cpu, Resource::Memory, Resource::Io] {
            rows.sort_unstable_by_key(|(_, it)| Reverse(it.amount(resource)));
            let heaviest = rows.iter().take(HEAVIEST).filter(|(_, it)| it.amount(resource) > 0);
            uses.extend(heaviest.map(|(labels, it)| (Arc::clone(labels), *it)));
        }
        self.moments.push(Arc::new(Moment { until_ns, elapsed_ns: period.elapsed_ns, uses }));

        let mut last_kept_ns = None;
        self.moments.retain(|moment| {
            let age_ns = until_ns - moment.until_ns;
            let is_spaced = last_kept_ns.is_none_or(|ns| moment.until_ns - ns >= age_ns / 5);
            let is_kept = age_ns < DETAILED_NS || is_spaced && age_ns < MAX_AGE_NS;
            last_kept_ns = if is_kept { Some(moment.until_ns) } else { last_kept_ns };
            is_kept
        });
    }

    /// Those that had ended by then.
    pub fn until(&self, time_ns: u64) -> Vec<Arc<Moment>> {
        ended_by(&self.moments, time_ns).to_vec()
    }
}

pub fn ended_by(moments: &[Arc<Moment>], time_ns: u64) -> &[Arc<Moment>] {
    &moments[..moments.partition_point(|moment| moment.until_ns <= time_ns)]
}
