//! Reads how long threads have waited for a CPU and for block I/O.
//!
//! The kernel keeps these apart from the other counters. A thread that has or had siblings adds its
//! delays to `signal->stats` early in its exit, long before it is dead. The delays of a process that
//! never had a second thread stay in its task, and `signal->stats` stays null.

use crate::kernel::{Task, read_optional};
use observer_common::{Field, Usage};

/// The address of a process's `signal->stats`, or 0.
#[derive(Clone, Copy)]
pub struct Stats(pub u64);

#[inline(always)]
pub fn of_ended_threads(usage: &mut Usage, signal: u64) -> Stats {
    let stats = read_optional(signal, Field::SignalStats);
    (usage.cpu_wait_ns, usage.io_wait_ns) = if stats == 0 {
        (0, 0)
    } else {
        (read_optional(stats, Field::StatsRunDelay), read_optional(stats, Field::StatsBlockIoDelay))
    };
    Stats(stats)
}

/// Gives 0 for a thread that `stats`, which must have been read first, may already include.
#[inline(always)]
pub fn of_thread(usage: &mut Usage, task: Task, stats: Stats) {
    if stats.0 != 0 && task.is_exiting() {
        (usage.cpu_wait_ns, usage.io_wait_ns) = (0, 0);
        return;
    }
    usage.cpu_wait_ns = read_optional(task.0, Field::TaskRunDelay);
    let delays = read_optional(task.0, Field::TaskDelays);
    usage.io_wait_ns = if delays == 0 { 0 } else { read_optional(delays, Field::DelaysBlockIo) };
}
