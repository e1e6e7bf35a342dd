//! `signal_deliver`: counts signals, which Linux leaves out of `rusage`.

use crate::{
    kernel::add_shared,
    maps,
    task::{Object, Task},
};
use aya_ebpf::{
    macros::{btf_tracepoint, raw_tracepoint},
    programs::{BtfTracePointContext, RawTracePointContext},
};
use observer_common::Field;

const SIGKILL: u32 = 9;
const SIG_DFL: u64 = 0;

#[btf_tracepoint]
pub fn signal_typed(ctx: BtfTracePointContext) -> i32 {
    deliver(ctx.arg::<u64>(0) as u32, Task::current_typed(), Object::typed(ctx.arg(2)));
    0
}

#[raw_tracepoint]
pub fn signal_untyped(ctx: RawTracePointContext) -> i32 {
    deliver(ctx.arg::<u64>(0) as u32, Task::current(), Object::at(ctx.arg(2)));
    0
}

#[inline(always)]
fn deliver<const TYPED: bool>(signal: u32, task: Task<TYPED>, action: Object<TYPED>) {
    // Every thread gets a SIGKILL when its process ends, for any reason: see `conclude`.
    if signal != SIGKILL
        && let Some(entry) = maps::entry(&task.leader().key())
    {
        add_shared(&mut entry.reading.signals, 1);
        if action.follow(Field::ActionHandler).address() == SIG_DFL {
            entry.default_signal = signal as u16;
        }
    }
}
