//! What a service's cgroups allow it, and how much of that it uses.

use super::labels::Service;
use serde::{Deserialize, Serialize};

/// Each is absent where there is no such limit, or it cannot be read. Its JSON keys are released.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Quotas {
    /// Summed over CPUs, since the observer started.
    pub throttled_ns: Option<u64>,
    pub cpu_limit_cores: Option<f64>,
    /// With the page cache.
    pub memory_bytes: Option<u64>,
    pub memory_limit_bytes: Option<u64>,
    /// The share of its limit that the fullest cgroup uses, less the cache that is easy to drop.
    pub memory_worst_ratio: Option<f64>,
}

impl Quotas {
    /// Of two sets of cgroups together. If one of them has no limit, the whole has none.
    pub fn plus(self, other: Self) -> Self {
        let both = |a: Option<u64>, b: Option<u64>| Some(a?.saturating_add(b?));
        let ratios = self.memory_worst_ratio.into_iter().chain(other.memory_worst_ratio);
        let throttled = self.throttled_ns.into_iter().chain(other.throttled_ns);
        Self {
            throttled_ns: throttled.reduce(u64::saturating_add),
            cpu_limit_cores: self.cpu_limit_cores.zip(other.cpu_limit_cores).map(|(a, b)| a + b),
            memory_bytes: both(self.memory_bytes, other.memory_bytes),
            memory_limit_bytes: both(self.memory_limit_bytes, other.memory_limit_bytes),
            memory_worst_ratio: ratios.reduce(f64::max),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct ServiceQuotas {
    pub service: Service,
    /// When its count of throttled time began.
    pub born_ns: u64,
    pub quotas: Quotas,
}
