//! `sched_process_fork`: a child takes its parent's context.

use crate::{
    command,
    kernel::Task,
    process::{begin_reading, track},
    report::send_reading,
    scratch::Hook,
};
use aya_ebpf::{macros::raw_tracepoint, programs::RawTracePointContext};
use observer_common::{flag, kind};

#[raw_tracepoint]
pub fn sched_process_fork(ctx: RawTracePointContext) -> i32 {
    fork(Task(ctx.arg(0)).leader(), Task(ctx.arg(1)));
    0
}

#[inline(always)]
fn fork(parent: Task, child: Task) -> Option<()> {
    if !child.is_leader() {
        return None;
    }
    if let Some(entry) = track(Hook::Fork, parent) {
        command::catch_up(Hook::Fork, entry, parent);
    }
    let entry = track(Hook::Fork, child)?;
    // A request stays open while any of its processes lives, so the daemon must hear of these now.
    if entry.reading.has(flag::TAGGED) {
        send_reading(begin_reading(Hook::Fork, kind::ALIVE, entry, child)?, entry, false);
    }
    Some(())
}
