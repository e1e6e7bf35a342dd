//! `sched_process_fork`: a child takes its parent's context.

use crate::{
    command,
    kernel::setting,
    process::{admit_fork, begin_reading, track},
    report::send_reading,
    scratch::Hook,
    task::Task,
};
use aya_ebpf::{
    macros::{btf_tracepoint, raw_tracepoint},
    programs::{BtfTracePointContext, RawTracePointContext},
};
use observer_common::{Setting, flag, kind};

#[btf_tracepoint]
pub fn fork_typed(ctx: BtfTracePointContext) -> i32 {
    fork(Task::typed(ctx.arg(0)).leader(), Task::typed(ctx.arg(1)));
    0
}

#[raw_tracepoint]
pub fn fork_untyped(ctx: RawTracePointContext) -> i32 {
    fork(Task::at(ctx.arg(0)).leader(), Task::at(ctx.arg(1)));
    0
}

#[inline(always)]
fn fork<const TYPED: bool>(parent: Task<TYPED>, child: Task<TYPED>) -> Option<()> {
    if !child.is_leader() {
        return None;
    }
    if let Some(of_parent) = track(Hook::Fork, parent) {
        command::catch_up(Hook::Fork, of_parent, parent);
        let key = child.key();
        let is_plain = of_parent.transient == 0
            && !of_parent.reading.has(flag::TAGGED)
            && of_parent.css_set == child.css_set()
            && child.parent().address() == parent.address()
            && key.start_ns >= setting(Setting::StartedNs)
            && !child.is_kernel_thread();
        if is_plain && admit_fork(of_parent, &key) {
            return None;
        }
    }
    let entry = track(Hook::Fork, child)?;
    // A request stays open while any of its processes lives, so the daemon must hear of these now.
    if entry.reading.has(flag::TAGGED) {
        send_reading(begin_reading(Hook::Fork, kind::ALIVE, entry, child)?, entry, false);
    }
    Some(())
}
