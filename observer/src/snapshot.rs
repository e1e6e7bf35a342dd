//! The state of the observer at one moment: what `/metrics` renders and `/api/v1/snapshot` serves.

use crate::model::{Histogram, Labels, Name, Process, Service, Totals};
use serde::{Deserialize, Serialize};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{collections::BTreeMap, sync::Arc};

/// Every key has a default, so that a `top` and a daemon of different releases work together.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Snapshot {
    #[serde(skip)]
    pub profiling: Arc<Profiling>,
    /// On the host's monotonic clock, as all times here are.
    pub time_ns: u64,
    /// Changes when the daemon restarts.
    pub started_ns: u64,
    pub unix_time_ns: u64,
    /// Counters that began at this time or later are new to the reader, and are shown as 0.
    #[serde(skip)]
    pub new_after_ns: u64,
    /// Whether `--cgroup` limits the view.
    pub scoped: bool,
    pub series_limit: usize,
    pub commands: Vec<CommandRow>,
    /// The running processes that have used the most CPU.
    pub processes: Vec<ProcessRow>,
    /// The latest processes to finish, oldest first.
    pub exits: Vec<ProcessRow>,
    pub fields: Vec<FieldRanking>,
    pub host_cpu: Option<HostCpu>,
    pub pressure: PressureReport,
    /// Detail that was lost, by reason.
    pub losses: BTreeMap<Name, u64>,
    /// Whether each source works.
    pub collectors: BTreeMap<Name, bool>,
    #[serde(skip)]
    pub prepare: Vec<(Service, Histogram)>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CommandRow {
    #[serde(flatten)]
    pub labels: Arc<Labels>,
    /// When this label set appeared; one that expires and returns starts from 0.
    pub born_ns: u64,
    pub totals: Totals,
    pub running: u64,
    pub resident_bytes: u64,
    pub max_rss_bytes: Option<u64>,
    #[serde(skip)]
    pub durations: Option<Histogram>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProcessRow {
    #[serde(flatten)]
    pub labels: Arc<Labels>,
    #[serde(flatten)]
    pub process: Process,
}

/// The heaviest values of one `[[field]]`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FieldRanking {
    pub name: Name,
    pub window_ns: u64,
    pub cpu_ns: Ranking,
    pub io_bytes: Ranking,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Ranking {
    pub total: u64,
    /// No value's true weight exceeds its listed one by more than this.
    pub max_error: u64,
    /// Heaviest first.
    pub values: Vec<Ranked>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ranked {
    pub value: Name,
    pub weight: u64,
}

/// Sums over all CPUs.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct HostCpu {
    pub cpus: u32,
    pub busy_ns: u64,
    pub total_ns: u64,
}

pub const RESOURCES: [&str; 4] = ["cpu", "memory", "io", "irq"];

/// PSI's `some` and `full`, each absent where the kernel does not report it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Stall {
    pub waiting_us: Option<u64>,
    pub stalled_us: Option<u64>,
}

/// By [`RESOURCES`].
pub type Pressure = [Stall; 4];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PressureReport {
    pub host: Pressure,
    pub services: Vec<ServicePressure>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ServicePressure {
    #[serde(flatten)]
    pub service: Service,
    pub cgroups: u64,
    pub pressure: Pressure,
}

/// The profiler's counters. Its helper process has a set too, and passes on each rise.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Profiling {
    /// Samples, by what became of their stacks.
    pub whole: AtomicU64,
    pub truncated: AtomicU64,
    pub lost: AtomicU64,
    /// Samples of an interpreter that got only native frames, by why.
    pub unknown_version: AtomicU64,
    pub unreadable: AtomicU64,
    /// Captures that could not start, or that ended with their helper.
    pub failures: AtomicU64,
    /// Helper processes that were lost, by why.
    pub crashed: AtomicU64,
    pub hung: AtomicU64,
    pub out_of_memory: AtomicU64,
}

impl Profiling {
    fn samples(&self) -> [&AtomicU64; 5] {
        [&self.whole, &self.truncated, &self.lost, &self.unknown_version, &self.unreadable]
    }

    /// Moves the counts of samples over from `other`.
    pub fn take_samples(&self, other: &Self) {
        for (to, from) in self.samples().into_iter().zip(other.samples()) {
            to.fetch_add(from.swap(0, Relaxed), Relaxed);
        }
    }
}
