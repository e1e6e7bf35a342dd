//! `signal_deliver`: counts signals, which Linux leaves out of `rusage`.

use crate::{
    kernel::{Task, add_shared, read},
    maps,
};
use aya_ebpf::{macros::raw_tracepoint, programs::RawTracePointContext};
use observer_common::Field;

const SIGKILL: u32 = 9;
const SIG_DFL: u64 = 0;

#[raw_tracepoint]
pub fn signal_deliver(ctx: RawTracePointContext) -> i32 {
    let signal = ctx.arg::<u64>(0) as u32;
    // Every thread gets a SIGKILL when its process ends, for any reason: see `conclude`.
    if signal != SIGKILL
        && let Some(entry) = maps::entry(&Task::current().leader().key())
    {
        add_shared(&mut entry.reading.signals, 1);
        if read::<u64>(ctx.arg(2), Field::ActionHandler) == SIG_DFL {
            entry.default_signal = signal as u16;
        }
    }
    0
}
