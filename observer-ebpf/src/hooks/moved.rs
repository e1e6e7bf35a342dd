//! `cgroup_attach_task`: a process enters the scope, leaves it, or changes cgroup within it.

use crate::{
    command, maps,
    process::{begin_reading, follow, track},
    report::{park, send, send_reading},
    scratch::Hook,
    task::Task,
    usage::sum_threads,
};
use aya_ebpf::{macros::raw_tracepoint, programs::RawTracePointContext};
use observer_common::{Entry, YOUNG_NS, flag, kind};

#[raw_tracepoint]
pub fn cgroup_attach_task(ctx: RawTracePointContext) -> i32 {
    let leader = Task::at(ctx.arg(2)).leader();
    match maps::entry(&leader.key()) {
        Some(entry) if entry.outside == 0 => depart(entry, leader),
        Some(entry) => come_back(entry, leader),
        // The mover holds the task, so its free hook may have run already.
        None if leader.is_dead() => None,
        None => arrive(leader),
    };
    0
}

#[inline(always)]
fn depart(entry: &mut Entry, leader: Task) -> Option<()> {
    // Taken first, while the entry still names the old cgroup.
    let reading = begin_reading(Hook::Move, kind::HANDOVER, entry, leader)?;
    sum_threads(Hook::Move, leader.signal().address());
    if !follow(Hook::Move, entry, leader) {
        reading.kind = kind::LEFT;
        // The entry stays, so that a process that comes back is not credited from its birth again.
        entry.outside = 1;
        entry.css_set = 0;
        if !send(reading, false) {
            park(reading, entry);
        }
        return None;
    }
    // A process that is moved as it starts belongs wholly to where it was put.
    if reading.time_ns.saturating_sub(reading.key.start_ns) >= YOUNG_NS {
        send_reading(reading, entry, false);
    }
    Some(())
}

#[inline(always)]
fn come_back(entry: &mut Entry, leader: Task) -> Option<()> {
    // The daemon has yet to collect a parked entry; its next sweep then meets the process afresh.
    if entry.parked != 0 || !follow(Hook::Move, entry, leader) {
        return None;
    }
    entry.reading.entered_ns = crate::kernel::now_ns();
    entry.outside = 0;
    announce(entry, leader)
}

#[inline(always)]
fn arrive(leader: Task) -> Option<()> {
    let entry = track(Hook::Move, leader)?;
    if Task::current().leader() == leader {
        // It moved itself, so its command line is within reach. That is not an exec.
        let execed = entry.reading.flags & flag::EXECED;
        entry.reading.origin.context = entry.reading.origin.parent_context;
        entry.reading.flags &= !flag::EXECED;
        command::capture(Hook::Move, entry, leader, Task::current().mm());
        entry.reading.flags = entry.reading.flags & !flag::EXECED | execed;
    }
    announce(entry, leader)
}

/// Sends the baseline of a process that entered late, or has its command line read while it lives.
#[inline(always)]
fn announce(entry: &mut Entry, leader: Task) -> Option<()> {
    let adopted = entry.reading.has(flag::ADOPTED);
    if adopted || entry.reading.entered_ns != 0 {
        let reading = begin_reading(Hook::Move, kind::ALIVE, entry, leader)?;
        sum_threads(Hook::Move, leader.signal().address());
        send_reading(reading, entry, adopted);
    }
    Some(())
}
