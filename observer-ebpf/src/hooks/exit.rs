//! `sched_process_exit`: when and how a process ended. Its usage here is only a lower bound.

use crate::{
    command,
    kernel::{Task, read},
    process::{begin_reading, conclude, track},
    report::send_reading,
    scratch::Hook,
    second_look, usage, words,
};
use aya_ebpf::{macros::raw_tracepoint, programs::RawTracePointContext};
use observer_common::{Field, kind};

#[raw_tracepoint]
pub fn sched_process_exit(ctx: RawTracePointContext) -> i32 {
    exit(Task(ctx.arg(0)));
    0
}

#[inline(always)]
fn exit(task: Task) -> Option<()> {
    let signal = task.signal();
    if read::<u32>(signal, Field::SignalLive) != 0 {
        return None;
    }
    let leader = task.leader();
    let entry = track(Hook::Exit, leader)?;
    // Several threads can each find that none is left alive.
    if entry.reading.exit_ns != 0 {
        return None;
    }
    command::catch_up(Hook::Exit, entry, leader);
    let reading = begin_reading(Hook::Exit, kind::EXIT, entry, leader)?;
    usage::sum_threads(Hook::Exit, signal);
    usage::memory(reading, entry, task, signal);
    conclude(reading, entry, task, signal);
    words::copy(&mut entry.reading, reading);
    entry.exit_unsent = u8::from(!send_reading(reading, entry, false));
    second_look::take_turn(entry, leader)
}
