//! `sched_process_free`: the final totals, teardown included. This runs in softirq, some time
//! after the process was reaped, so the current task is unrelated.

use crate::{
    command::adopt,
    kernel::Task,
    maps::{self, PROCESSES},
    process::{begin_reading, conclude, track},
    report::{add_to_overflow, park, send},
    scratch::Hook,
    usage,
};
use aya_ebpf::{macros::raw_tracepoint, programs::RawTracePointContext};
use observer_common::{Entry, Field, flag, kind};

#[raw_tracepoint]
pub fn sched_process_free(ctx: RawTracePointContext) -> i32 {
    let task = Task(ctx.arg(0));
    if !task.is_leader() {
        return 0;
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
    0
}

#[inline(always)]
fn finish(entry: &mut Entry, task: Task) -> Option<()> {
    entry.exit_unsent = 0;
    let exec_id = task.get(Field::TaskExecId);
    if entry.exec_id != exec_id {
        adopt(entry, exec_id);
        entry.reading.flags |= flag::EXECED;
    }
    let reading = begin_reading(Hook::Free, kind::FINAL, entry, task)?;
    let signal = task.signal();
    usage::of_reaped(&mut reading.usage, task, signal);
    if reading.exit_ns == 0 {
        conclude(reading, entry, task, signal);
    }
    // With no entry, there is no telling whose peak the kernel has recorded.
    if entry.transient == 0 {
        usage::memory(reading, entry, task, signal);
    }
    if send(reading, false) {
        return None;
    }
    let reported = match entry.transient {
        0 => entry.reported != 0,
        _ => maps::state()?.transient_reported_ns >= reading.key.start_ns,
    };
    if !reported && reading.entered_ns == 0 {
        add_to_overflow(Hook::Free);
    } else {
        park(reading, entry);
    }
    Some(())
}
