//! Reads the kernel's counters. Children's usage (`cutime` and the like) is never included.

use crate::{
    delays::{self, Stats},
    kernel::{Task, offset, read, read_at, read_optional},
    scratch::Hook,
    words,
};
use observer_common::{Entry, Field, Reading, Usage};

/// All the threads of a process that has been reaped.
#[inline(always)]
pub fn of_reaped(usage: &mut Usage, leader: Task, signal: u64) {
    usage.runtime_ns = read(signal, Field::SignalRuntime);
    rest_of_dead_threads(usage, signal);
    let stats = delays::of_ended_threads(usage, signal);
    if stats.0 == 0 {
        delays::of_thread(usage, leader, stats);
    }
}

/// The threads of a process that have ended. [`of_thread`] takes the result.
#[inline(always)]
pub fn of_ended_threads(usage: &mut Usage, signal: u64) -> Stats {
    usage.runtime_ns = read(signal, Field::SignalRuntime);
    // Most processes have none, and each read is a call.
    if usage.runtime_ns == 0 {
        words::clear(usage);
    } else {
        rest_of_dead_threads(usage, signal);
    }
    delays::of_ended_threads(usage, signal)
}

#[inline(always)]
fn rest_of_dead_threads(usage: &mut Usage, signal: u64) {
    usage.user_ticks_ns = read(signal, Field::SignalUtime);
    usage.system_ticks_ns = read(signal, Field::SignalStime);
    usage.minor_faults = read(signal, Field::SignalMinorFaults);
    usage.major_faults = read(signal, Field::SignalMajorFaults);
    usage.voluntary_switches = read(signal, Field::SignalVoluntary);
    usage.involuntary_switches = read(signal, Field::SignalInvoluntary);
    usage.read_blocks = read(signal, Field::SignalReadBlocks);
    usage.written_blocks = read(signal, Field::SignalWrittenBlocks);
}

#[inline(always)]
pub fn of_thread(usage: &mut Usage, task: Task, stats: Stats) {
    usage.runtime_ns = task.get(Field::TaskRuntime);
    usage.user_ticks_ns = task.get(Field::TaskUtime);
    usage.system_ticks_ns = task.get(Field::TaskStime);
    usage.minor_faults = task.get(Field::TaskMinorFaults);
    usage.major_faults = task.get(Field::TaskMajorFaults);
    usage.voluntary_switches = task.get(Field::TaskVoluntary);
    usage.involuntary_switches = task.get(Field::TaskInvoluntary);
    usage.read_blocks = read_optional(task.0, Field::TaskReadBytes) >> 9;
    usage.written_blocks = read_optional(task.0, Field::TaskWrittenBytes) >> 9;
    delays::of_thread(usage, task, stats);
}

/// The walk covers up to the square of this many threads.
const ROUNDS: u32 = 128;

/// Sums all of a process's threads into the reading in the scratch space.
///
/// The ended threads come first, so one that ends meanwhile is missed, never counted twice.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn sum_threads(hook: Hook, signal: u64) -> u32 {
    let Some(scratch) = hook.scratch() else { return 0 };
    let stats = of_ended_threads(&mut scratch.reading.usage, signal);
    let head = signal + offset(Field::SignalThreadHead);
    walk(read_at(head), head, |node| add_threads(hook, node, head, stats.0));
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
pub extern "C" fn add_threads(hook: Hook, node: u64, head: u64, stats: u64) -> u64 {
    walk(node, head, |node| add_thread(hook, node, stats))
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn add_thread(hook: Hook, node: u64, stats: u64) -> u64 {
    let Some(scratch) = hook.scratch() else { return 0 };
    let task = Task(node.wrapping_sub(offset(Field::TaskThreadNode)));
    of_thread(&mut scratch.row.own, task, Stats(stats));
    if !task.is_dead() {
        scratch.reading.usage.add(&scratch.row.own);
    }
    read_at(node)
}

/// Fills in the memory of a process from `task`, whose `mm` may already be gone.
#[inline(always)]
pub fn memory(reading: &mut Reading, entry: &Entry, task: Task, signal: u64) {
    // `maxrss` survives exec, and a vforked child's first exec puts its parent's size there.
    let recorded: u64 = read(signal, Field::SignalMaxRss);
    if recorded > entry.inherited_peak_pages {
        reading.peak_pages = reading.peak_pages.max(recorded);
    }
    let mm: u64 = task.get(Field::TaskMm);
    // A kernel thread only borrows an address space.
    if mm == 0 || reading.origin.kernel_thread != 0 {
        return;
    }
    // Per-CPU batching can leave a small counter below zero.
    let pages = |field| (read_optional(mm, field) as i64).max(0) as u64;
    reading.resident_pages =
        pages(Field::MmFilePages) + pages(Field::MmAnonPages) + pages(Field::MmSharedPages);
    reading.peak_pages =
        reading.peak_pages.max(reading.resident_pages).max(read(mm, Field::MmPeak));
}
