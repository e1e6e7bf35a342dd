//! Why a service waits, or makes others wait.

use serde::{Deserialize, Serialize};

/// The gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    CpuHog,
    DiskHog,
    MemoryLimit,
    Throttled,
    Starved,
    /// It queues for a CPU, but only behind its own threads or services like it.
    Crowded,
    MemoryWait,
    DiskWait,
}

impl Cause {
    pub fn is_culprit(self) -> bool {
        matches!(self, Self::CpuHog | Self::DiskHog)
    }

    /// Culprits are in capitals.
    pub fn describe(self) -> &'static str {
        match self {
            Self::CpuHog => "CPU HOG",
            Self::DiskHog => "DISK HOG",
            Self::MemoryLimit => "memory limit",
            Self::Throttled => "throttled",
            Self::Starved => "starved",
            Self::Crowded => "crowded",
            Self::MemoryWait => "memory wait",
            Self::DiskWait => "disk wait",
        }
    }
}
