//! Clocks. Accounting uses only the monotonic one, as the probes do, so a clock step changes nothing.

use crate::model::SECOND_NS;
use rustix::time::{ClockId, clock_gettime};
use std::{fs, sync::LazyLock};

/// What a time namespace adds to this process's monotonic clock. It adds nothing to the probes'.
static OFFSET_NS: LazyLock<i64> = LazyLock::new(|| own_offset_ns("monotonic"));

/// What it adds to the time since boot, but before Linux 5.11 not to the start times in procfs.
static OFFSET_NOT_IN_PROCFS_NS: LazyLock<i64> = LazyLock::new(|| {
    let is_old = rustix::system::uname().release().to_bytes().starts_with(b"5.10.");
    if is_old { own_offset_ns("boottime") } else { 0 }
});

fn own_offset_ns(clock: &str) -> i64 {
    // The file is about the namespace that children would get.
    let [own, of_children] =
        ["time", "time_for_children"].map(|it| fs::read_link(format!("/proc/self/ns/{it}")).ok());
    let offsets = fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
    offset_ns(&offsets, clock).filter(|_| own == of_children).unwrap_or(0)
}

fn offset_ns(offsets: &str, clock: &str) -> Option<i64> {
    let words = offsets.split_whitespace().skip_while(|word| *word != clock);
    let mut numbers = words.skip(1).map(|word| word.parse::<i64>().ok());
    numbers.next()??.checked_mul(SECOND_NS as i64)?.checked_add(numbers.next()??)
}

fn read(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    time.tv_sec.max(0) as u64 * SECOND_NS + time.tv_nsec as u64
}

/// The host's monotonic time.
pub fn now_ns() -> u64 {
    read(ClockId::Monotonic).saturating_add_signed(-*OFFSET_NS)
}

/// The CPU time of the calling thread.
pub fn thread_cpu_ns() -> u64 {
    read(ClockId::ThreadCPUTime)
}

/// What the wall clock, as it is set now, read at a monotonic time.
pub fn unix_ns(monotonic_ns: u64) -> u64 {
    (read(ClockId::Realtime) + monotonic_ns).saturating_sub(now_ns())
}

/// The same for the clock of procfs, which goes on while the host is suspended.
pub fn since_boot_ns(monotonic_ns: u64) -> u64 {
    let boot_ns = read(ClockId::Boottime).saturating_add_signed(-*OFFSET_NOT_IN_PROCFS_NS);
    (boot_ns + monotonic_ns).saturating_sub(now_ns())
}
