//! `sched_process_exit`: when and how a process ended. Its usage here is only a lower bound.

use crate::{
    command,
    process::{begin_reading, conclude, renew, track},
    report::{mark_reported, send},
    scratch::Hook,
    second_look,
    task::Task,
    usage, words,
};
use aya_ebpf::{
    macros::{btf_tracepoint, raw_tracepoint},
    programs::{BtfTracePointContext, RawTracePointContext},
};
use observer_common::{Field, kind};

#[btf_tracepoint]
pub fn exit_typed(ctx: BtfTracePointContext) -> i32 {
    exit(Task::typed(ctx.arg(0)));
    0
}

#[raw_tracepoint]
pub fn exit_untyped(ctx: RawTracePointContext) -> i32 {
    exit(Task::at(ctx.arg(0)));
    0
}

#[inline(always)]
fn exit<const TYPED: bool>(task: Task<TYPED>) -> Option<()> {
    let signal = task.signal();
    if signal.get::<u32>(Field::SignalLive) != 0 {
        return None;
    }
    let leader = task.leader();
    let entry = track(Hook::Exit, leader)?;
    if entry.reading.exit_ns != 0 {
        return None;
    }
    command::catch_up(Hook::Exit, entry, leader);
    // Most processes never had a second thread.
    if signal.get::<u32>(Field::SignalThreads) == 1 && signal.get::<u64>(Field::SignalRuntime) == 0
    {
        renew(&mut entry.reading, kind::EXIT, leader);
        usage::of_thread(&mut entry.reading.usage, task, false);
        usage::memory(&mut entry.reading, entry.inherited_peak_pages, task);
        conclude(&mut entry.reading, entry.default_signal, task);
    } else {
        // Several threads can each find that none is left alive, so none may sum in the entry.
        core::hint::cold_path();
        let reading = begin_reading(Hook::Exit, kind::EXIT, entry, leader)?;
        if reading.exit_ns != 0 {
            return None;
        }
        usage::sum_threads(Hook::Exit, signal.address());
        usage::memory(reading, entry.inherited_peak_pages, task);
        conclude(reading, entry.default_signal, task);
        words::copy(&mut entry.reading, reading);
    }
    let is_sent = send(&entry.reading, false);
    entry.exit_unsent = u8::from(!is_sent);
    if is_sent {
        mark_reported(entry, entry.reading.time_ns);
    }
    second_look::take_turn(entry, Task::at(leader.address()))
}
