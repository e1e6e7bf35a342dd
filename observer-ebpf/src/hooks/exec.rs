//! `sched_process_exec`: closes the share of the old command, and captures the new one.

use crate::{
    command,
    process::{begin_reading, identify, track},
    report::send_reading,
    scratch::Hook,
    task::Task,
    usage::sum_threads,
};
use aya_ebpf::{
    macros::{btf_tracepoint, raw_tracepoint},
    programs::{BtfTracePointContext, RawTracePointContext},
};
use observer_common::{Field, flag, kind};

#[btf_tracepoint]
pub fn exec_typed(ctx: BtfTracePointContext) -> i32 {
    exec(Task::typed(ctx.arg(0)));
    0
}

#[raw_tracepoint]
pub fn exec_untyped(ctx: RawTracePointContext) -> i32 {
    exec(Task::at(ctx.arg(0)));
    0
}

#[inline(always)]
fn exec<const TYPED: bool>(task: Task<TYPED>) -> Option<()> {
    let entry = track(Hook::Exec, task)?;
    // What a process used before its first exec belongs to the command that it execs.
    if entry.reading.has(flag::EXECED) {
        core::hint::cold_path();
        let reading = begin_reading(Hook::Exec, kind::HANDOVER, entry, task)?;
        reading.origin.comm = entry.reading.origin.comm;
        sum_threads(Hook::Exec, task.signal().address());
        // Exec has just recorded the old program's peak.
        let peak_pages = task.signal().get(Field::SignalMaxRss);
        if peak_pages > entry.inherited_peak_pages {
            reading.peak_pages = peak_pages;
        }
        send_reading(reading, entry, false);
    }
    let announced = entry.reported != 0;
    command::capture(Hook::Exec, entry, task, task.mm());
    identify(&mut entry.reading.origin, task);
    // Keep the daemon's picture of a process that it knows, or must know, up to date.
    if announced || entry.reading.has(flag::TAGGED) {
        send_reading(begin_reading(Hook::Exec, kind::ALIVE, entry, task)?, entry, false);
    }
    Some(())
}
