//! Each exit reads the CPU time of the one before it on the same CPU, which has been torn down
//! since. That stands in for a free hook that comes late or never.

use crate::{
    maps::{self, borrow},
    task::Task,
    words,
};
use aya_ebpf::{macros::map, maps::PerCpuArray};
use observer_common::{Entry, Field, Key};

#[derive(Clone, Copy)]
#[repr(C)]
struct Exited {
    key: Key,
    leader: Task,
}

#[map]
static LAST_EXIT: PerCpuArray<Exited> = PerCpuArray::with_max_entries(1, 0);

/// Looks at the last process to exit on this CPU, and lets that of `next` take its place.
#[inline(always)]
pub fn take_turn(next: &mut Entry, leader: Task) -> Option<()> {
    let last = borrow(LAST_EXIT.get_ptr_mut(0))?;
    if let Some(entry) = maps::entry(&last.key)
        && let Some(runtime_ns) = runtime_ns(last)
    {
        entry.later_runtime_ns = runtime_ns;
    }
    // A look that raced with a free hook may have landed in the memory that `next` then got.
    next.later_runtime_ns = 0;
    words::copy(last, &Exited { key: next.reading.key, leader });
    Some(())
}

#[inline(always)]
fn runtime_ns(&Exited { key, leader }: &Exited) -> Option<u64> {
    // In this order, a leader that is reaped meanwhile is missed, never counted twice.
    let ended_ns: u64 = leader.signal().get(Field::SignalRuntime);
    let own_ns: u64 = leader.get(Field::TaskRuntime);
    let sum_ns = if leader.is_dead() { ended_ns } else { ended_ns.wrapping_add(own_ns) };
    // Nothing holds the task, so check afterwards that it was not freed, nor reused by a fork.
    let is_intact = leader.get::<u32>(Field::TaskReferences) != 0
        && leader.is_exiting()
        && leader.get::<u64>(Field::TaskStart) == key.start_ns;
    is_intact.then_some(sum_ns)
}
