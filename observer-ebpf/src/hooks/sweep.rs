//! The task iterator: a reading of every running process, whenever the daemon asks.

use crate::{
    command::adopt,
    kernel::{offset, read_at},
    process::{begin_reading, conclude, track},
    report::{lose, mark_reported},
    scratch::Hook,
    task::Task,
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
pub extern "C" fn sweep_typed(ctx: &Context) -> i32 {
    visit(ctx, Task::typed(ctx.task));
    0
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
pub extern "C" fn sweep_untyped(ctx: &Context) -> i32 {
    visit(ctx, Task::at(read_at(&raw const ctx.task as u64)));
    0
}

#[inline(always)]
fn visit<const TYPED: bool>(ctx: &Context, task: Task<TYPED>) -> Option<()> {
    // A task that is not dead yet cannot be freed until this returns, so no entry made here can
    // come after the free hook.
    if task.is_null() || task.is_dead() {
        return None;
    }
    let leader = task.leader();
    prefetch(task, leader);
    let entry = track(Hook::Sweep, leader)?;
    let signal = task.signal();

    // In this order, a thread that ends meanwhile is missed, never counted twice.
    let row = &mut Hook::Sweep.scratch()?.row;
    row.kind = kind::THREAD;
    row.key = entry.reading.key;
    row.is_alive = u8::from(task.get::<u32>(Field::TaskExitState) == 0);
    row.is_blocked = u8::from(task.is_blocked());
    let has_stats = usage::of_ended_threads(&mut row.ended, signal);
    usage::of_thread(&mut row.own, task, has_stats);
    if task.is_dead() {
        return None;
    }
    ctx.write(row);
    if task.address() != leader.address() {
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
    let is_alone = signal.get::<u32>(Field::SignalThreads) == 1;
    if is_alone || !task.mm().is_null() {
        usage::memory(reading, entry.inherited_peak_pages, task);
    } else {
        // A leader that left before its threads has no `mm`: ask the next thread in the list.
        let next = read_at::<u64>(task.address().wrapping_add(offset(Field::TaskThreadNode)));
        let holder = Task::at(next.wrapping_sub(offset(Field::TaskThreadNode)));
        // It may have ended just now, and then `next` is the head of the list.
        if holder.signal().address() == signal.address() {
            usage::memory(reading, entry.inherited_peak_pages, holder);
        }
    }
    if is_alone && task.get::<u32>(Field::TaskExitState) != 0 {
        reading.flags |= flag::ZOMBIE;
        if reading.exit_ns == 0 {
            conclude(reading, entry.default_signal, task);
        }
    }
    ctx.write(reading);
    Some(())
}

/// Nothing of a task that sleeps is in the CPU's cache, and waiting for it is most of the cost.
#[inline(always)]
fn prefetch<const TYPED: bool>(task: Task<TYPED>, leader: Task<TYPED>) {
    use Field::*;
    task.prefetch(TaskState).prefetch(TaskRuntime).prefetch(TaskRunDelay).prefetch(TaskUtime);
    task.prefetch(TaskMinorFaults).prefetch(TaskReadBytes);
    task.follow_optional(TaskDelays).prefetch(DelaysBlockIo);
    if task.address() == leader.address() {
        task.prefetch(TaskComm).prefetch(TaskExecId).follow(TaskCred).prefetch(CredEuid);
        task.signal().prefetch(SignalThreads).prefetch(SignalRuntime).prefetch(SignalMaxRss);
        task.mm().prefetch(MmPeak);
    }
}
