//! Keeps the entry of each process in the scope, and takes readings from it.

use crate::{
    cgroup::{self, INSIDE, OUTSIDE},
    command::{adopt, adopted_context},
    kernel::{Task, now_ns, read, read_into, setting},
    maps::{self, NO_EXIST, PROCESSES},
    report::lose,
    scratch::Hook,
    words,
};
use observer_common::{Entry, Field, Loss, Origin, Reading, Setting, YOUNG_NS, flag};

/// The entry of the process that `leader` leads, if it is in the scope.
///
/// Any hook may be the first to meet a process, so any makes the entry. If the map is full, the
/// entry is made anew in the scratch space each time.
#[inline(always)]
pub fn track(hook: Hook, leader: Task) -> Option<&'static mut Entry> {
    let key = leader.key();
    let Some(entry) = maps::entry(&key) else {
        if admit(hook, leader.0) == OUTSIDE {
            return None;
        }
        return maps::entry(&key).or_else(|| Some(&mut hook.scratch()?.entry));
    };
    (entry.outside == 0 && follow(hook, entry, leader)).then_some(entry)
}

/// Brings the cgroups of `entry` up to date, and says whether they are in the scope.
#[inline(always)]
pub fn follow(hook: Hook, entry: &mut Entry, leader: Task) -> bool {
    let css_set = leader.get(Field::TaskCgroups);
    if css_set == entry.css_set {
        return true;
    }
    let found = cgroup::locate(hook, css_set);
    let Some(scratch) = hook.scratch() else { return false };
    if found == OUTSIDE {
        return false;
    }
    words::copy(&mut entry.reading.origin.cgroups, &scratch.cgroups);
    entry.css_set = if found == INSIDE { css_set } else { 0 };
    true
}

/// Makes an entry, in the scratch space and if possible in the map, for a process that has none.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn admit(hook: Hook, leader: u64) -> u32 {
    let (Some(scratch), Some(state)) = (hook.scratch(), maps::state()) else { return OUTSIDE };
    let leader = Task(leader);
    let entry = &mut scratch.entry;
    words::clear(entry);

    let parent = Task(leader.get(Field::TaskParent)).leader();
    let parent_key = parent.key();
    let parent_entry = maps::entry(&parent_key).filter(|parent| parent.outside == 0);
    if let Some(parent) = &parent_entry {
        entry.css_set = parent.css_set;
        words::copy(&mut entry.reading.origin.cgroups, &parent.reading.origin.cgroups);
    }
    let with_parent = entry.css_set == leader.get::<u64>(Field::TaskCgroups);
    if !follow(hook, entry, leader) {
        return OUTSIDE;
    }

    let now = now_ns();
    entry.swept_ns = now;
    entry.reading.key = leader.key();
    entry.reading.ppid = parent_key.pid;
    entry.reading.origin.kernel_thread = u32::from(leader.is_kernel_thread());
    let start_ns = entry.reading.key.start_ns;
    let young = now.saturating_sub(start_ns) < YOUNG_NS;
    let predates = start_ns < setting(Setting::StartedNs);
    // A sweep can meet a process that is being moved into the scope before the move's own hook.
    let arriving =
        hook == Hook::Move || hook == Hook::Sweep && !with_parent && state.map_full_ns < start_ns;
    if predates {
        entry.reading.entered_ns = setting(Setting::StartedNs);
    } else if setting(Setting::Scoped) != 0 && arriving && !young {
        entry.reading.entered_ns = now;
    }

    let exec_id = leader.get(Field::TaskExecId);
    let parent_exec_id = parent.get(Field::TaskExecId);
    entry.reading.origin.parent_context = match &parent_entry {
        Some(parent) => parent.reading.origin.context,
        None => adopted_context(&parent_key, parent_exec_id),
    };
    let inherits = !predates && entry.reading.origin.kernel_thread == 0;
    match parent_entry {
        // If it has exec'd since, the ids differ and the next hook that can will catch up.
        Some(parent) if inherits && (hook != Hook::Sweep || parent.exec_id == exec_id) => {
            entry.reading.origin.context = parent.reading.origin.context;
            entry.reading.flags = parent.reading.flags & flag::TAGGED;
            entry.exec_id = parent.exec_id;
        }
        _ => {
            adopt(entry, exec_id);
            if !young || predates {
                entry.reading.flags |= flag::EXECED;
            }
        }
    }
    if hook != Hook::Fork && hook != Hook::Free {
        entry.inherited_peak_pages = read(leader.signal(), Field::SignalMaxRss);
    }

    let key = entry.reading.key;
    if hook != Hook::Free
        && PROCESSES.insert(key, &*entry, NO_EXIST).is_err()
        && maps::entry(&key).is_none()
    {
        state.map_full_ns = now;
        lose(Loss::ProcessMapFull);
    }
    entry.transient = 1;
    INSIDE
}

/// Reads the parts of an origin that a process can change at will.
#[inline(always)]
pub fn identify(origin: &mut Origin, leader: Task) {
    read_into(&mut origin.comm, leader.0 + crate::kernel::offset(Field::TaskComm));
    origin.uid = read(leader.get(Field::TaskCred), Field::CredEuid);
}

/// Starts a reading of `kind` in the scratch space. The caller adds the usage.
#[inline(always)]
pub fn begin_reading(
    hook: Hook,
    kind: u8,
    entry: &Entry,
    leader: Task,
) -> Option<&'static mut Reading> {
    let reading = &mut hook.scratch()?.reading;
    words::copy(reading, &entry.reading);
    reading.kind = kind;
    reading.time_ns = now_ns();
    identify(&mut reading.origin, leader);
    Some(reading)
}

/// Records how a process ended. `task` is its leader, or its last thread.
#[inline(always)]
pub fn conclude(reading: &mut Reading, entry: &Entry, task: Task, signal: u64) {
    const SIGNAL_GROUP_EXIT: u32 = 4;
    let status: u32 = if read::<u32>(signal, Field::SignalFlags) & SIGNAL_GROUP_EXIT != 0 {
        read(signal, Field::SignalExitCode)
    } else {
        task.get(Field::TaskExitCode)
    };
    reading.status = status as u16;
    reading.exit_ns = reading.time_ns;
    if read::<u64>(signal, Field::SignalOomMm) != 0 {
        reading.flags |= flag::OOM;
    }
    // The kernel turns most fatal signals into a SIGKILL for each thread, which the signal hook
    // ignores. Count the one real signal here, unless it was delivered as itself.
    let fatal = u16::from(reading.fatal_signal());
    if fatal != 0 && fatal != entry.default_signal {
        reading.signals += 1;
    }
}
