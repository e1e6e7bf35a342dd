//! Reads the kernel's counters. Children's usage (`cutime` and the like) is never included.

use crate::{
    delays,
    kernel::{offset, read_at},
    report::lose,
    scratch::Hook,
    task::{Object, Task},
    words,
};
use observer_common::{Field, Loss, Reading, Usage};

/// All the threads of a process that has been reaped.
#[inline(always)]
pub fn of_reaped<const TYPED: bool>(usage: &mut Usage, leader: Task<TYPED>, signal: Object<TYPED>) {
    usage.runtime_ns = signal.get(Field::SignalRuntime);
    rest_of_dead_threads(usage, signal);
    if !delays::of_ended_threads(usage, signal) {
        delays::of_thread(usage, leader, false);
    }
}

/// The threads of a process that have ended. [`of_thread`] takes the result.
#[inline(always)]
pub fn of_ended_threads<const TYPED: bool>(usage: &mut Usage, signal: Object<TYPED>) -> bool {
    usage.runtime_ns = signal.get(Field::SignalRuntime);
    // Most processes have none.
    if usage.runtime_ns == 0 {
        words::clear(usage);
    } else {
        rest_of_dead_threads(usage, signal);
    }
    delays::of_ended_threads(usage, signal)
}

#[inline(always)]
fn rest_of_dead_threads<const TYPED: bool>(usage: &mut Usage, signal: Object<TYPED>) {
    usage.user_ticks_ns = signal.get(Field::SignalUtime);
    usage.system_ticks_ns = signal.get(Field::SignalStime);
    usage.minor_faults = signal.get(Field::SignalMinorFaults);
    usage.major_faults = signal.get(Field::SignalMajorFaults);
    usage.voluntary_switches = signal.get(Field::SignalVoluntary);
    usage.involuntary_switches = signal.get(Field::SignalInvoluntary);
    usage.read_blocks = signal.get(Field::SignalReadBlocks);
    usage.written_blocks = signal.get(Field::SignalWrittenBlocks);
}

#[inline(always)]
pub fn of_thread<const TYPED: bool>(usage: &mut Usage, task: Task<TYPED>, has_stats: bool) {
    usage.runtime_ns = task.get(Field::TaskRuntime);
    usage.user_ticks_ns = task.get(Field::TaskUtime);
    usage.system_ticks_ns = task.get(Field::TaskStime);
    usage.minor_faults = task.get(Field::TaskMinorFaults);
    usage.major_faults = task.get(Field::TaskMajorFaults);
    usage.voluntary_switches = task.get(Field::TaskVoluntary);
    usage.involuntary_switches = task.get(Field::TaskInvoluntary);
    usage.read_blocks = task.get_optional(Field::TaskReadBytes) >> 9;
    usage.written_blocks = task.get_optional(Field::TaskWrittenBytes) >> 9;
    delays::of_thread(usage, task, has_stats);
}

/// The walk covers up to the cube of this many threads.
const ROUNDS: u32 = 64;

/// Sums all of a process's threads into the reading in the scratch space.
///
/// The ended threads come first, so one that ends meanwhile is missed, never counted twice.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn sum_threads(hook: Hook, signal: u64) -> u32 {
    let Some(scratch) = hook.scratch() else { return 0 };
    let has_stats = of_ended_threads(&mut scratch.reading.usage, Object::at(signal)).into();
    let head = signal + offset(Field::SignalThreadHead);
    let last = walk(read_at(head), head, |node| add_many_threads(hook, node, head, has_stats));
    if last != head && last != 0 {
        lose(Loss::ThreadsTruncated);
    }
    0
}

#[inline(always)]
fn walk(mut node: u64, head: u64, step: impl Fn(u64) -> u64) -> u64 {
    for _ in 0..ROUNDS {
        if node == head || node == 0 {
            break;
        }
        node = step(node);
    }
    node
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn add_many_threads(hook: Hook, node: u64, head: u64, has_stats: u32) -> u64 {
    walk(node, head, |node| add_threads(hook, node, head, has_stats))
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn add_threads(hook: Hook, node: u64, head: u64, has_stats: u32) -> u64 {
    walk(node, head, |node| add_thread(hook, node, has_stats))
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn add_thread(hook: Hook, node: u64, has_stats: u32) -> u64 {
    let Some(scratch) = hook.scratch() else { return 0 };
    let task = Task::at(node.wrapping_sub(offset(Field::TaskThreadNode)));
    of_thread(&mut scratch.row.own, task, has_stats != 0);
    if !task.is_dead() {
        scratch.reading.usage.add(&scratch.row.own);
    }
    read_at(node)
}

/// Fills in the memory of a process from `task`, whose `mm` may already be gone.
#[inline(always)]
pub fn memory<const TYPED: bool>(
    reading: &mut Reading,
    inherited_peak_pages: u64,
    task: Task<TYPED>,
) {
    // `maxrss` survives exec, and a vforked child's first exec puts its parent's size there.
    let recorded: u64 = task.signal().get(Field::SignalMaxRss);
    if recorded > inherited_peak_pages {
        reading.peak_pages = reading.peak_pages.max(recorded);
    }
    let mm = task.mm();
    // A kernel thread only borrows an address space.
    if mm.is_null() || reading.origin.kernel_thread != 0 {
        return;
    }
    reading.resident_pages = mm.resident_pages();
    reading.peak_pages = reading.peak_pages.max(reading.resident_pages).max(mm.get(Field::MmPeak));
}
