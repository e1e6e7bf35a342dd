//! The task iterator: a reading of every running process, whenever the daemon asks.

use crate::{
    command::adopt,
    kernel::{Task, read, read_at},
    process::{begin_reading, conclude, track},
    report::{lose, mark_reported},
    scratch::Hook,
    usage,
};
use aya_ebpf::helpers::generated::bpf_seq_write;
use core::ffi::c_void;
use observer_common::{Field, Loss, YOUNG_NS, flag, kind};

/// The kernel's `bpf_iter__task`.
#[repr(C)]
pub struct Context {
    meta: *const Meta,
    task: u64,
}

/// The start of the kernel's `bpf_iter_meta`.
#[repr(C)]
struct Meta {
    output: *mut c_void,
}

impl Context {
    /// If the output is full, the kernel discards this task's records and calls again for it.
    #[inline(always)]
    fn write<T>(&self, record: &T) {
        // SAFETY: the kernel gives a valid `meta`, and the helper reads only `record`.
        unsafe {
            let bytes = core::ptr::from_ref(record).cast();
            bpf_seq_write((*self.meta).output.cast(), bytes, size_of::<T>() as u32);
        }
    }
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
pub extern "C" fn sweep(ctx: &Context) -> i32 {
    // Through a helper, so that the verifier sees a number that a global function may take.
    let task = Task(read_at(&raw const ctx.task as u64));
    if task.0 != 0 {
        visit(ctx, task);
    }
    0
}

#[inline(always)]
fn visit(ctx: &Context, task: Task) -> Option<()> {
    // A task that is not dead yet cannot be freed until this returns, so no entry made here can
    // come after the free hook.
    if task.is_dead() {
        return None;
    }
    let leader = task.leader();
    let entry = track(Hook::Sweep, leader)?;
    let signal = task.signal();

    // In this order, a thread that ends meanwhile is missed, never counted twice.
    let row = &mut Hook::Sweep.scratch()?.row;
    row.kind = kind::THREAD;
    row.key = entry.reading.key;
    row.is_alive = u8::from(task.get::<u32>(Field::TaskExitState) == 0);
    row.is_blocked = u8::from(task.is_blocked());
    let stats = usage::of_ended_threads(&mut row.ended, signal);
    usage::of_thread(&mut row.own, task, stats);
    if task.is_dead() {
        return None;
    }
    ctx.write(row);
    if task != leader {
        return None;
    }

    let exec_id = task.get(Field::TaskExecId);
    let now = crate::kernel::now_ns();
    if entry.exec_id != exec_id {
        // The id changes a moment before the exec hook runs, so give the hook time.
        if entry.suspect_ns == 0 {
            entry.suspect_ns = now;
        } else if now.saturating_sub(entry.suspect_ns) > YOUNG_NS / 2 {
            lose(Loss::ExecMissed);
            adopt(entry, exec_id);
            entry.reading.flags |= flag::EXECED;
            entry.suspect_ns = 0;
        }
    }
    entry.swept_ns = now;
    mark_reported(entry, now);

    let reading = begin_reading(Hook::Sweep, kind::ALIVE, entry, task)?;
    // A leader that left before its threads has no `mm`: ask the next thread in the list.
    let mut holder = task;
    if task.get::<u64>(Field::TaskMm) == 0 && read::<u32>(signal, Field::SignalThreads) > 1 {
        let next: u64 = task.get(Field::TaskThreadNode);
        holder = Task(next.wrapping_sub(crate::kernel::offset(Field::TaskThreadNode)));
    }
    usage::memory(reading, entry, holder, signal);
    if task.get::<u32>(Field::TaskExitState) != 0 && read::<u32>(signal, Field::SignalThreads) == 1
    {
        reading.flags |= flag::ZOMBIE;
        if reading.exit_ns == 0 {
            conclude(reading, entry, task, signal);
        }
    }
    ctx.write(reading);
    Some(())
}
