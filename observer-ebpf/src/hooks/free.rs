//! `sched_process_free`: the final totals, teardown included. This runs in softirq, some time
//! after the process was reaped, so the current task is unrelated.

use crate::{
    command::adopt,
    maps::{self, PROCESSES},
    process::{conclude, renew, track},
    report::{add_to_overflow, park_own, send},
    scratch::Hook,
    task::Task,
    usage, words,
};
use aya_ebpf::{
    macros::{btf_tracepoint, raw_tracepoint},
    programs::{BtfTracePointContext, RawTracePointContext},
};
use observer_common::{Entry, Field, flag, kind};

#[btf_tracepoint]
pub fn free_typed(ctx: BtfTracePointContext) -> i32 {
    free(Task::typed(ctx.arg(0)));
    0
}

#[raw_tracepoint]
pub fn free_untyped(ctx: RawTracePointContext) -> i32 {
    free(Task::at(ctx.arg(0)));
    0
}

#[inline(always)]
fn free<const TYPED: bool>(task: Task<TYPED>) {
    if !task.is_leader() {
        return;
    }
    let entry = match track(Hook::Free, task) {
        Some(entry) => {
            finish(entry, task);
            Some(entry)
        }
        // It may have left the scope.
        None => maps::entry(&task.key()),
    };
    if let Some(entry) = entry.filter(|entry| entry.parked == 0) {
        // If this fails, the daemon finds the entry stale and removes it.
        let _ = PROCESSES.remove(entry.reading.key);
    }
}

#[inline(always)]
fn finish<const TYPED: bool>(entry: &mut Entry, task: Task<TYPED>) -> Option<()> {
    // SAFETY: a reference is valid to write. Volatile, so that the daemon stops taking the reading
    // before that changes.
    unsafe { core::ptr::write_volatile(&mut entry.exit_unsent, 0) };
    let exec_id = task.get(Field::TaskExecId);
    if entry.exec_id != exec_id {
        adopt(entry, exec_id);
        entry.reading.flags |= flag::EXECED;
    }
    let reading = &mut entry.reading;
    usage::of_reaped(&mut reading.usage, task, task.signal());
    renew(reading, kind::FINAL, task);
    if reading.exit_ns == 0 {
        conclude(reading, entry.default_signal, task);
    }
    // With no entry, there is no telling whose peak the kernel has recorded.
    if entry.transient == 0 {
        usage::memory(reading, entry.inherited_peak_pages, task);
    }
    if send(reading, false) {
        return None;
    }
    let reported = match entry.transient {
        0 => entry.reported != 0,
        _ => maps::state()?.transient_reported_ns >= reading.key.start_ns,
    };
    if !reported && reading.entered_ns == 0 {
        words::copy(&mut Hook::Free.scratch()?.reading, reading);
        add_to_overflow(Hook::Free);
    } else {
        park_own(entry);
    }
    Some(())
}
