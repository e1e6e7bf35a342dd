//! Clocks. Accounting uses only the monotonic one, as the probes do, so a clock step changes nothing.

use crate::model::SECOND_NS;
use rustix::time::{ClockId, clock_gettime};

fn read(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    time.tv_sec.max(0) as u64 * SECOND_NS + time.tv_nsec as u64
}

pub fn now_ns() -> u64 {
    read(ClockId::Monotonic)
}

/// The CPU time of the calling thread.
pub fn thread_cpu_ns() -> u64 {
    read(ClockId::ThreadCPUTime)
}

/// What the wall clock, as it is set now, read at a monotonic time.
pub fn unix_ns(monotonic_ns: u64) -> u64 {
    (read(ClockId::Realtime) + monotonic_ns).saturating_sub(now_ns())
}

/// How long the host has been suspended, which procfs counts and the probes do not.
pub fn suspended_ns() -> u64 {
    read(ClockId::Boottime).saturating_sub(now_ns())
}
