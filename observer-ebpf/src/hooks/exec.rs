//! `sched_process_exec`: closes the share of the old command, and captures the new one.

use crate::{
    command,
    kernel::Task,
    process::{begin_reading, identify, track},
    report::send_reading,
    scratch::Hook,
    usage::sum_threads,
};
use aya_ebpf::{macros::raw_tracepoint, programs::RawTracePointContext};
use observer_common::{Field, flag, kind};

#[raw_tracepoint]
pub fn sched_process_exec(ctx: RawTracePointContext) -> i32 {
    exec(Task(ctx.arg(0)));
    0
}

#[inline(always)]
fn exec(task: Task) -> Option<()> {
    let entry = track(Hook::Exec, task)?;
    // What a process used before its first exec belongs to the command that it execs.
    if entry.reading.has(flag::EXECED) {
        let reading = begin_reading(Hook::Exec, kind::HANDOVER, entry, task)?;
        reading.origin.comm = entry.reading.origin.comm;
        sum_threads(Hook::Exec, task.signal());
        // Exec has just recorded the old program's peak.
        let peak_pages = crate::kernel::read(task.signal(), Field::SignalMaxRss);
        if peak_pages > entry.inherited_peak_pages {
            reading.peak_pages = peak_pages;
        }
        send_reading(reading, entry, false);
    }
    let announced = entry.reported != 0;
    command::capture(Hook::Exec, entry, task);
    identify(&mut entry.reading.origin, task);
    // Keep the daemon's picture of a process that it knows, or must know, up to date.
    if announced || entry.reading.has(flag::TAGGED) {
        send_reading(begin_reading(Hook::Exec, kind::ALIVE, entry, task)?, entry, false);
    }
    Some(())
}
