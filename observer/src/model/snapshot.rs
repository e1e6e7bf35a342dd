//! The state of the observer at one moment. Metrics, `/api/v1/snapshot` and `top` are made from it.

use super::{
    counters::{Totals, Waits},
    details::Details,
    histogram::Histogram,
    labels::{Labels, Name, Service},
    limits::Hits,
    pressure::PressureReport,
    process::ProcessRow,
    profiling::ProfileCounts,
    quotas::ServiceQuotas,
};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, sync::Arc};

/// `Handle::snapshot` makes it, and nothing changes it afterwards. Every reader gets the same
/// figures. Times are on the host's monotonic clock.
#[derive(Debug, Default)]
pub struct Snapshot {
    /// [`Self::VERSION`] of the observer that made it.
    pub version: u32,
    pub host: Host,
    /// Changes when the daemon restarts.
    pub started_ns: u64,
    /// The wall clock at `accounts.time_ns`.
    pub unix_time_ns: u64,
    /// Whether `--cgroup` limits the view.
    pub scoped: bool,
    pub waits: Waits,
    pub accounts: Accounts,
    pub host_cpu: Option<HostCpu>,
    pub pressure: PressureReport,
    pub quotas: Vec<ServiceQuotas>,
    pub health: Health,
    pub profiling: ProfileCounts,
    pub limit_hits: Hits,
    /// How many have begun, by `Resource`. `None` unless it watches for them.
    pub incidents: Option<[u64; 4]>,
}

impl Snapshot {
    /// Rises only when a figure changes its meaning, and not when one is added.
    pub const VERSION: u32 = 1;
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Host {
    pub name: Name,
    /// Changes at each boot, which is when the monotonic clock restarts.
    pub boot_id: Name,
}

/// What the ledger holds.
#[derive(Debug, Default, PartialEq)]
pub struct Accounts {
    pub time_ns: u64,
    /// `[series] max`.
    pub series_limit: usize,
    /// In the order of their labels.
    pub commands: Vec<CommandRow>,
    /// The running processes that have used the most CPU time, heaviest first.
    pub processes: Vec<ProcessRow>,
    /// The latest processes to finish, oldest first.
    pub exits: Vec<ProcessRow>,
    pub fields: Vec<FieldRanking>,
    pub prepare: Vec<PrepareRow>,
}

#[derive(Clone, Debug, Default)]
pub struct Health {
    /// Detail that was lost, by reason.
    pub losses: BTreeMap<Name, u64>,
    /// Whether each source works.
    pub collectors: BTreeMap<Name, bool>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct CommandRow {
    pub labels: Arc<Labels>,
    /// When this label set appeared. One that expires and returns starts from 0.
    pub born_ns: u64,
    pub totals: Totals,
    pub running: u64,
    pub threads: u64,
    pub blocked_threads: u64,
    pub resident_bytes: u64,
    /// Of those of its running processes that `[details]` selects, once they have been read.
    pub details: Option<Details>,
    /// The other services that own cgroups in which it has run. Their pressure and quotas are its.
    pub runs_in: Vec<Name>,
    pub max_rss_bytes: Option<u64>,
    pub durations: Option<Histogram>,
}

/// How long a service's containers took to start.
#[derive(Debug, PartialEq)]
pub struct PrepareRow {
    pub service: Service,
    pub born_ns: u64,
    pub durations: Histogram,
}

/// The heaviest values of one `[[field]]`. Its JSON keys are released.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FieldRanking {
    pub name: Name,
    pub window_ns: u64,
    pub cpu_ns: Ranking,
    pub io_bytes: Ranking,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ranking {
    /// Of all that has a value.
    pub total: u64,
    /// No value's true weight exceeds its listed one by more than this.
    pub max_error: u64,
    /// Heaviest first.
    pub values: Vec<Ranked>,
    /// What had no value, in the services that have had one. Its own `value` is empty.
    pub no_value: Ranked,
}

impl Ranking {
    /// What shares are shares of.
    pub fn whole(&self) -> u64 {
        self.total.saturating_add(self.no_value.weight)
    }

    /// The values, and then any remainder.
    pub fn rows(&self) -> impl Iterator<Item = &Ranked> {
        self.values.iter().chain(Some(&self.no_value).filter(|rest| rest.weight > 0))
    }
}

/// A field's value, or the lack of one, as people are shown it.
pub fn shown_value(value: &str) -> &str {
    if value.is_empty() { "(no value)" } else { value }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ranked {
    pub value: Name,
    pub weight: u64,
    /// In a ranking by CPU time, the heaviest commands behind the value.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub commands: Vec<RankedCommand>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RankedCommand {
    #[serde(flatten)]
    pub labels: Arc<Labels>,
    pub weight: u64,
}

/// Sums over all CPUs. Its JSON keys are released.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HostCpu {
    pub cpus: u32,
    pub busy_ns: u64,
    pub total_ns: u64,
}
