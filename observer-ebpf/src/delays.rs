//! Reads how long threads have waited for a CPU and for block I/O.
//!
//! The kernel keeps these apart from the other counters. A thread that has or had siblings adds its
//! delays to `signal->stats` early in its exit, long before it is dead. The delays of a process that
//! never had a second thread stay in its task, and `signal->stats` stays null.

use crate::task::{Object, Task};
use observer_common::{Field, Usage};

/// Returns whether the process has `signal->stats`.
#[inline(always)]
pub fn of_ended_threads<const TYPED: bool>(usage: &mut Usage, signal: Object<TYPED>) -> bool {
    let stats = signal.follow_optional(Field::SignalStats);
    if stats.is_null() {
        (usage.cpu_wait_ns, usage.io_wait_ns) = (0, 0);
        return false;
    }
    usage.cpu_wait_ns = stats.get_optional(Field::StatsRunDelay);
    usage.io_wait_ns = stats.get_optional(Field::StatsBlockIoDelay);
    true
}

/// Gives 0 for a thread that `signal->stats`, which must have been read first, may already include.
#[inline(always)]
pub fn of_thread<const TYPED: bool>(usage: &mut Usage, task: Task<TYPED>, has_stats: bool) {
    if has_stats && task.is_exiting() {
        (usage.cpu_wait_ns, usage.io_wait_ns) = (0, 0);
        return;
    }
    usage.cpu_wait_ns = task.get_optional(Field::TaskRunDelay);
    let delays = task.follow_optional(Field::TaskDelays);
    usage.io_wait_ns = if delays.is_null() { 0 } else { delays.get_optional(Field::DelaysBlockIo) };
}
