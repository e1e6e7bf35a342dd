//! Reads a cgroup's limits on CPU and memory, from whichever hierarchy has each controller.

use crate::{
    model::Quotas,
    source::{Paths, number_after, read_text},
};
use std::path::{Path, PathBuf};

/// v1 writes "no limit" as the largest multiple of the page size.
const V1_UNLIMITED: u64 = 1 << 62;

/// The tree that has one controller's files.
pub struct Hierarchy {
    pub root: PathBuf,
    is_v1: bool,
}

fn text(folder: &Path, file: &str) -> Option<String> {
    read_text(&folder.join(file), 16 << 10).ok()
}

/// `None` for v2's `max` and v1's `-1` too.
fn number(folder: &Path, file: &str) -> Option<u64> {
    text(folder, file)?.trim().parse().ok()
}

impl Hierarchy {
    /// A controller that is mounted as v1 is missing from v2.
    pub fn of(controller: &str, paths: &Paths) -> Option<Self> {
        let v1 = paths.cgroupfs.join(controller);
        // Only v1 has this file, and a v2 cgroup may well be named `cpu`.
        if v1.join("tasks").is_file() {
            return Some(Self { root: v1, is_v1: true });
        }
        Some(Self { root: paths.unified().ok()?, is_v1: false })
    }

    pub fn throttled_ns(&self, folder: &Path) -> Option<u64> {
        let (key, unit_ns) =
            if self.is_v1 { ("throttled_time ", 1) } else { ("throttled_usec ", 1000) };
        Some(number_after(&text(folder, "cpu.stat")?, key)?.saturating_mul(unit_ns))
    }

    pub fn cpu_limit_cores(&self, folder: &Path) -> Option<f64> {
        let (quota, period): (u64, u64) = if self.is_v1 {
            (number(folder, "cpu.cfs_quota_us")?, number(folder, "cpu.cfs_period_us")?)
        } else {
            let text = text(folder, "cpu.max")?;
            let (quota, period) = text.trim().split_once(' ')?;
            (quota.parse().ok()?, period.parse().ok()?)
        };
        (period > 0).then(|| quota as f64 / period as f64)
    }

    /// Fills in only what concerns memory.
    pub fn memory(&self, folder: &Path) -> Quotas {
        let (memory_bytes, memory_limit_bytes, idle_cache_key) = if self.is_v1 {
            let limit = number(folder, "memory.limit_in_bytes").filter(|it| *it < V1_UNLIMITED);
            (number(folder, "memory.usage_in_bytes"), limit, "total_inactive_file ")
        } else {
            let limit = number(folder, "memory.max").or_else(|| number(folder, "memory.high"));
            (number(folder, "memory.current"), limit, "inactive_file ")
        };
        // Any service that reads or writes files fills its limit with cache, at no harm.
        let memory_worst_ratio = memory_bytes.zip(memory_limit_bytes).and_then(|(used, limit)| {
            let idle_cache = number_after(&text(folder, "memory.stat")?, idle_cache_key)?;
            Some(used.saturating_sub(idle_cache) as f64 / limit.max(1) as f64)
        });
        Quotas { memory_bytes, memory_limit_bytes, memory_worst_ratio, ..Quotas::default() }
    }
}
