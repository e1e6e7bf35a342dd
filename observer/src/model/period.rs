//! What happened in a stretch of time: one interval of history, or the sum of many.

use super::{
    counters::{Totals, Waits},
    labels::{Name, Service},
    pressure::Pressure,
    process::ProcessRow,
    quotas::Quotas,
    request::RequestRow,
    snapshot::{CommandRow, FieldRanking, Host, HostCpu},
};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// On the wall clock. Its JSON keys are released.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Span {
    pub since_ns: u64,
    pub until_ns: u64,
}

impl Span {
    pub const ALL: Self = Self { since_ns: 0, until_ns: u64::MAX };

    pub fn len_ns(self) -> u64 {
        self.until_ns.saturating_sub(self.since_ns)
    }

    /// Two that only touch do not.
    pub fn overlaps(self, other: Self) -> bool {
        self.since_ns < other.until_ns && other.since_ns < self.until_ns
    }

    /// The shortest that contains both.
    pub fn join(self, other: Self) -> Self {
        Self {
            since_ns: self.since_ns.min(other.since_ns),
            until_ns: self.until_ns.max(other.until_ns),
        }
    }

    pub fn within(self, other: Self) -> Self {
        Self {
            since_ns: self.since_ns.max(other.since_ns),
            until_ns: self.until_ns.min(other.until_ns),
        }
    }
}

/// Counters are rises, and gauges are as at its end. All its times are on the wall clock.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Period {
    pub span: Span,
    /// On the monotonic clock, and without any gaps.
    pub elapsed_ns: u64,
    pub host: Host,
    pub scoped: bool,
    pub waits: Waits,
    pub host_cpu: Option<HostCpu>,
    pub host_pressure: Pressure,
    pub losses: BTreeMap<Name, u64>,
    /// Those that did anything, or have a process running.
    pub commands: Vec<CommandRow>,
    pub services: Vec<ServiceRow>,
    pub fields: Vec<FieldRanking>,
    pub kept: Kept,
}

impl Period {
    pub fn all(&self) -> Totals {
        let mut all = Totals::default();
        self.commands.iter().for_each(|row| all.add(&row.totals));
        all
    }

    /// How many processes ended, and were not kept.
    pub fn left_out(&self) -> u64 {
        self.all().exit_count().saturating_sub(self.kept.exits.len() as u64)
    }
}

/// The single processes and requests that were worth keeping.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Kept {
    /// In the order in which they ended.
    pub exits: Vec<ProcessRow>,
    /// Each with its CPU time in the period.
    pub running: Vec<(ProcessRow, u64)>,
    pub requests: Vec<RequestRow>,
}

impl Kept {
    pub fn processes_mut(&mut self) -> impl Iterator<Item = &mut ProcessRow> {
        self.exits.iter_mut().chain(self.running.iter_mut().map(|(row, _)| row))
    }
}

/// What a service's cgroups say. Its JSON keys are released.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ServiceRow {
    #[serde(flatten)]
    pub service: Service,
    pub cgroups: u64,
    pub pressure: Pressure,
    pub quotas: Quotas,
}

impl ServiceRow {
    /// Whether it has no cgroup left, and nothing has befallen it.
    pub fn is_void(&self) -> bool {
        let mut stalls = self.pressure.iter().flat_map(|it| [it.waiting_us, it.stalled_us]);
        let throttled_ns = self.quotas.throttled_ns.filter(|ns| *ns > 0);
        self.cgroups == 0
            && stalls.all(|us| us.unwrap_or(0) == 0)
            && Quotas { throttled_ns, ..self.quotas } == Quotas::default()
    }
}
