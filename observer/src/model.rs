//! Plain types that the other modules pass to each other.

use observer_common::{Key, Outcome};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, sync::Arc};

pub const SECOND_NS: u64 = 1_000_000_000;

/// Where usage goes when it cannot have a name of its own.
pub const OTHER: &str = "other";

/// By [`Outcome`].
pub const OUTCOMES: [&str; 4] = ["success", "error", "signal", "oom"];

/// Valid UTF-8 of bounded length, but still hostile: escape it for wherever it goes.
pub type Name = Arc<str>;

pub fn seconds(ns: u64) -> f64 {
    ns as f64 / SECOND_NS as f64
}

pub fn nanos(duration: std::time::Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}

/// The labels of a service.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Service {
    pub service_name: Name,
    #[serde(default, skip_serializing_if = "str::is_empty")]
    pub k8s_namespace: Name,
    #[serde(default, skip_serializing_if = "str::is_empty")]
    pub k8s_container: Name,
}

impl Service {
    pub fn named(service_name: impl Into<Name>) -> Self {
        Self { service_name: service_name.into(), ..Self::default() }
    }
}

/// The labels of a command's series.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Labels {
    #[serde(flatten)]
    pub service: Service,
    pub cmd: Name,
    pub subcmd: Name,
    /// The config's `[[label]]`s that have a value.
    #[serde(default, rename = "labels", skip_serializing_if = "BTreeMap::is_empty")]
    pub extra: BTreeMap<Name, Name>,
}

impl Labels {
    /// `cmd` and `subcmd`, as a person would say them.
    pub fn command(&self) -> String {
        if self.subcmd.is_empty() {
            self.cmd.to_string()
        } else {
            format!("{} {}", self.cmd, self.subcmd)
        }
    }
}

/// All that is known about whom a process works for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Identity {
    pub labels: Arc<Labels>,
    /// The config's `[[field]]`s that have a value.
    pub fields: BTreeMap<Name, Name>,
    pub request_id: Option<Name>,
    /// Whether `[histogram.duration]` selects it.
    pub timed: bool,
}

macro_rules! totals {
    ($($(#[$meta:meta])* $field:ident,)*) => {
        /// Counters, or a rise in them.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(default)]
        pub struct Totals {
            $($(#[$meta])* pub $field: u64,)*
            /// By [`Outcome`].
            pub exits: [u64; 4],
        }

        impl Totals {
            fn zip(&self, other: &Self, combine: impl Fn(u64, u64) -> u64) -> Self {
                Self {
                    $($field: combine(self.$field, other.$field),)*
                    exits: std::array::from_fn(|at| combine(self.exits[at], other.exits[at])),
                }
            }
        }
    };
}

totals! {
    user_ns,
    system_ns,
    /// The part of the CPU time that was credited to processes that had already ended.
    ended_cpu_ns,
    real_ns,
    /// The whole lifetimes of the processes that have ended.
    lifetime_ns,
    starts,
    minor_faults,
    major_faults,
    voluntary_switches,
    involuntary_switches,
    signals,
    read_bytes,
    written_bytes,
}

impl Totals {
    pub fn add(&mut self, more: &Self) {
        *self = self.zip(more, u64::saturating_add);
    }

    /// The rise since `earlier`; never negative.
    pub fn since(&self, earlier: &Self) -> Self {
        self.zip(earlier, u64::saturating_sub)
    }

    pub fn cpu_ns(&self) -> u64 {
        self.user_ns.saturating_add(self.system_ns)
    }

    pub fn io_bytes(&self) -> u64 {
        self.read_bytes.saturating_add(self.written_bytes)
    }

    pub fn exit_count(&self) -> u64 {
        self.failures().saturating_add(self.exits[Outcome::Success as usize])
    }

    pub fn failures(&self) -> u64 {
        self.exits[Outcome::Error as usize..].iter().fold(0, |sum, n| sum.saturating_add(*n))
    }
}

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exit {
    pub time_ns: u64,
    /// As `wait4` reports it.
    pub status: u16,
    pub oom: bool,
}

impl Exit {
    pub fn signal(&self) -> Option<u8> {
        Some((self.status & 0x7f) as u8).filter(|signal| *signal != 0)
    }

    pub fn code(&self) -> Option<u8> {
        self.signal().is_none().then_some((self.status >> 8) as u8)
    }

    pub fn failed(&self) -> bool {
        self.status != 0
    }

    /// At most eight characters.
    pub fn describe(&self) -> String {
        match (self.outcome(), self.signal()) {
            (Outcome::Success, _) => "ok".to_owned(),
            (Outcome::Oom, _) => "OOM kill".to_owned(),
            (_, Some(signal)) => signal_hook::low_level::signal_name(signal.into())
                .map_or_else(|| format!("SIG{signal}"), |name| name.chars().take(8).collect()),
            (_, None) => format!("exit {}", self.code().unwrap_or(0)),
        }
    }

    pub fn outcome(&self) -> Outcome {
        match self.signal() {
            Some(_) if self.oom => Outcome::Oom,
            Some(_) => Outcome::Signal,
            None if self.failed() => Outcome::Error,
            None => Outcome::Success,
        }
    }
}

/// One process, over its whole life so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    pub pid: u32,
    pub ppid: u32,
    pub start_ns: u64,
    pub usage: Totals,
    pub resident_bytes: u64,
    /// 0 if unknown.
    pub peak_bytes: u64,
    pub exit: Option<Exit>,
}

impl Process {
    pub fn key(&self) -> Key {
        Key { start_ns: self.start_ns, pid: self.pid, pad: 0 }
    }
}

/// A process whose usage is final.
#[derive(Clone, Debug)]
pub struct Finished {
    pub process: Process,
    pub identity: Arc<Identity>,
    pub parent_cmd: Name,
    /// NUL-separated. Show them only on request.
    pub args: Arc<[u8]>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Histogram {
    /// Upper bounds in seconds.
    pub bounds: Arc<[f64]>,
    /// Not cumulative; one more than there are bounds.
    pub counts: Vec<u64>,
    pub sum_ns: u64,
}

impl Histogram {
    pub fn new(bounds: Arc<[f64]>) -> Self {
        Self { counts: vec![0; bounds.len() + 1], bounds, sum_ns: 0 }
    }

    /// The same observations under other `bounds`. Each counts under the lowest bound that it is
    /// known not to exceed, so a bound that both have keeps its count.
    fn under(&self, bounds: Arc<[f64]>) -> Self {
        let mut other = Self { sum_ns: self.sum_ns, ..Self::new(bounds) };
        for (upper, count) in self.bounds.iter().chain([&f64::INFINITY]).zip(&self.counts) {
            other.counts[other.bounds.partition_point(|bound| bound < upper)] += count;
        }
        other
    }

    /// As a scraper is to see it: under the config's `bounds`, and empty if it is new.
    pub fn shown(&self, bounds: &Arc<[f64]>, is_new: bool) -> Self {
        if is_new { Self::new(bounds.clone()) } else { self.under(bounds.clone()) }
    }

    /// Adds a value to `slot`. It goes on counting under the bounds of earlier configs too, so that
    /// no bucket falls if a later reload brings one back.
    pub fn observe(slot: &mut Option<Self>, bounds: &Arc<[f64]>, value_ns: u64) {
        const MAX_BOUNDS: usize = 128;
        let histogram = slot.get_or_insert_with(|| Self::new(bounds.clone()));
        if !bounds.iter().all(|bound| histogram.bounds.contains(bound)) {
            let mut all = [&histogram.bounds[..], bounds].concat();
            all.sort_unstable_by(f64::total_cmp);
            all.dedup();
            *histogram =
                histogram.under(if all.len() <= MAX_BOUNDS { all.into() } else { bounds.clone() });
        }
        let at = histogram.bounds.partition_point(|bound| *bound < seconds(value_ns));
        histogram.counts[at] += 1;
        histogram.sum_ns = histogram.sum_ns.saturating_add(value_ns);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{collection, prelude::*};

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn no_bucket_falls_however_the_bounds_change(
            steps in collection::vec((collection::btree_set(1..9u8, 1..4), 0..10u64), 1..30),
        ) {
            let (mut slot, mut last) = (None, BTreeMap::new());
            for (count, (bounds, value)) in (1..).zip(steps) {
                let seconds: Arc<[f64]> = bounds.iter().copied().map(f64::from).collect();
                Histogram::observe(&mut slot, &seconds, value * SECOND_NS);
                let (shown, mut below) = (slot.as_ref().unwrap().shown(&seconds, false), 0);
                prop_assert_eq!(shown.counts.iter().sum::<u64>(), count);
                for (bound, count) in bounds.into_iter().zip(shown.counts) {
                    below += count;
                    prop_assert!(last.insert(bound, below).unwrap_or(0) <= below);
                }
            }
        }
    }
}
