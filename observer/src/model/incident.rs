//! A time in which something waited too long or was killed for memory, with who is to blame.
//!
//! History stores these types as JSON, so their keys are released.

use super::{
    counters::Totals,
    labels::{Labels, Name, Service},
    period::Span,
};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, sync::Arc};

/// What there was too little of. The first three are in the order of a `Pressure`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Resource {
    #[default]
    Cpu,
    Memory,
    Io,
    Oom,
}

impl Resource {
    pub const ALL: [Self; 4] = [Self::Cpu, Self::Memory, Self::Io, Self::Oom];

    pub fn name(self) -> &'static str {
        ["cpu", "memory", "io", "oom"][self as usize]
    }

    /// Whether its use is an amount that is held, and not a rate.
    pub fn is_memory(self) -> bool {
        matches!(self, Self::Memory | Self::Oom)
    }
}

/// For CPU, memory and I/O: the share of the time in which some task stalled.
pub type StallShares = [Option<f64>; 3];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Incident {
    /// The same in each version of it that is stored as it goes on.
    pub id: u64,
    pub resource: Resource,
    /// It ends when pressure was last over the threshold, or at the last kill.
    pub span: Span,
    /// It could still go on when this was recorded.
    pub is_open: bool,
    /// The service that ran into its own limit, if that is all there is to it.
    pub own_limit: Option<Service>,
    /// The highest share of a second for which the host or a service stalled.
    pub peak_share: f64,
    /// How much of the time before it was on record.
    pub before_ns: u64,
    /// Likeliest first; empty if nothing stands out.
    pub culprits: Vec<Culprit>,
    pub victims: Vec<Victim>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Culprit {
    pub labels: Arc<Labels>,
    /// Its use of the resource: in cores, in bytes a second of block I/O, or in resident bytes.
    pub before: f64,
    pub during: f64,
    /// In the part of the incident that was weighed.
    pub totals: Totals,
    pub max_rss_bytes: Option<u64>,
    /// Its heaviest, if any was kept.
    pub process: Option<CulpritProcess>,
    /// The heaviest first, in both.
    pub values: Vec<CulpritValue>,
    pub requests: Vec<CulpritRequest>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CulpritProcess {
    pub pid: u32,
    pub ppid: u32,
    pub parent_cmd: Name,
    pub user: Name,
    pub fields: BTreeMap<Name, Name>,
    pub correlation_id: Name,
}

/// A value of a field, with the culprit's CPU time under it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CulpritValue {
    pub field: Name,
    pub value: Name,
    pub cpu_ns: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CulpritRequest {
    pub correlation_id: Name,
    /// Labels and fields.
    pub values: BTreeMap<Name, Name>,
    pub cpu_ns: u64,
    pub io_bytes: u64,
    pub peak_bytes: u64,
}

/// What befell a service in the whole of an incident.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Victim {
    pub service: Service,
    /// For the incident's resource, by the pressure of its average cgroup.
    pub stalled_ns: u64,
    /// These three are summed over its threads.
    pub cpu_ns: u64,
    pub cpu_wait_ns: u64,
    pub io_wait_ns: u64,
    pub throttled_ns: u64,
    pub oom_kills: u64,
    pub cpu_limit_cores: Option<f64>,
    pub memory_limit_bytes: Option<u64>,
}

impl Victim {
    /// By its pressure or by its threads, whichever is longer.
    pub fn waited_ns(&self, resource: Resource) -> u64 {
        self.stalled_ns.max(match resource {
            Resource::Cpu => self.cpu_wait_ns,
            Resource::Io => self.io_wait_ns,
            Resource::Memory | Resource::Oom => 0,
        })
    }
}
