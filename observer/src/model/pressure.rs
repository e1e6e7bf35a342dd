//! Pressure stall information (PSI).

use super::labels::Service;
use serde::{Deserialize, Serialize};

pub const RESOURCES: [&str; 4] = ["cpu", "memory", "io", "irq"];

/// PSI's `some` and `full`, each absent where the kernel does not report it. Its JSON keys are
/// released.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Stall {
    pub waiting_us: Option<u64>,
    pub stalled_us: Option<u64>,
}

/// By [`RESOURCES`].
pub type Pressure = [Stall; 4];

/// Adds the rise from `before` to `now`.
pub fn add_rise(sum: &mut Pressure, now: &Pressure, before: &Pressure) {
    let add = |sum: &mut Option<u64>, now: Option<u64>, before: Option<u64>| {
        if let Some(now) = now {
            *sum = Some(sum.unwrap_or(0).saturating_add(now.saturating_sub(before.unwrap_or(0))));
        }
    };
    for ((sum, now), before) in sum.iter_mut().zip(now).zip(before) {
        add(&mut sum.waiting_us, now.waiting_us, before.waiting_us);
        add(&mut sum.stalled_us, now.stalled_us, before.stalled_us);
    }
}

#[derive(Clone, Debug, Default)]
pub struct PressureReport {
    pub host: Pressure,
    pub services: Vec<ServicePressure>,
}

#[derive(Clone, Debug, Default)]
pub struct ServicePressure {
    pub service: Service,
    /// When this sum began.
    pub born_ns: u64,
    pub cgroups: u64,
    pub pressure: Pressure,
}

/// Says that a cgroup's pressure and quotas belong to a service.
#[derive(Clone, Debug, Default)]
pub struct CgroupOwner {
    pub service: Service,
    /// Of a cgroup in which a process was seen.
    pub path: String,
    /// The service owns this much of `path`, and all below it.
    pub owned_len: usize,
    /// For a cgroup that was made while the observer ran: when its first process was seen.
    pub new_since_ns: Option<u64>,
    /// For a plain cgroup, which any unit may fill: the name that its path gives it.
    pub by_path: Option<Service>,
}
