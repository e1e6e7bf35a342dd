//! Keeps the entry of each process in the scope, and takes readings from it.

use crate::{
    cgroup::{self, INSIDE, OUTSIDE},
    command::{adopt, adopted_context},
    kernel::{now_ns, setting},
    maps::{self, NO_EXIST, PROCESSES},
    report::lose,
    scratch::Hook,
    task::Task,
    words,
};
use core::{hint::cold_path, mem::MaybeUninit};
use observer_common::{Entry, Field, Key, Loss, Origin, Reading, Setting, YOUNG_NS, flag};

/// The entry of the process that `leader` leads, if it is in the scope.
///
/// Any hook may be the first to meet a process, so any makes the entry. If the map is full, the
/// entry is made anew in the scratch space each time.
#[inline(always)]
pub fn track<const TYPED: bool>(hook: Hook, leader: Task<TYPED>) -> Option<&'static mut Entry> {
    let key = leader.key();
    let Some(entry) = maps::entry(&key) else {
        cold_path();
        if admit(hook, leader.address()) == OUTSIDE {
            return None;
        }
        return maps::entry(&key).or_else(|| Some(&mut hook.scratch()?.entry));
    };
    (entry.outside == 0 && follow(hook, entry, leader)).then_some(entry)
}

/// Brings the cgroups of `entry` up to date, and says whether they are in the scope.
#[inline(always)]
pub fn follow<const TYPED: bool>(hook: Hook, entry: &mut Entry, leader: Task<TYPED>) -> bool {
    let css_set = leader.css_set();
    if css_set == entry.css_set {
        return true;
    }
    cold_path();
    let found = cgroup::locate(hook, css_set);
    let Some(scratch) = hook.scratch() else { return false };
    if found == OUTSIDE {
        return false;
    }
    words::copy(&mut entry.reading.origin.cgroups, &scratch.cgroups);
    entry.css_set = if found == INSIDE { css_set } else { 0 };
    true
}

/// Does what [`admit`] does for a new fork in its parent's cgroups, and says whether it fit in the
/// map. The entry is made on the stack, which unlike the scratch space is still in the CPU's cache.
#[inline(never)]
pub fn admit_fork(parent: &Entry, key: &Key) -> bool {
    let mut entry = MaybeUninit::<Entry>::uninit();
    let entry = words::zeroed(&mut entry);
    (entry.css_set, entry.exec_id, entry.swept_ns) = (parent.css_set, parent.exec_id, key.start_ns);
    let (reading, origin) = (&mut entry.reading, &parent.reading.origin);
    (reading.key, reading.ppid) = (*key, parent.reading.key.pid);
    (reading.origin.context, reading.origin.parent_context) = (origin.context, origin.context);
    words::copy(&mut reading.origin.cgroups, &origin.cgroups);
    PROCESSES.insert(key, &*entry, NO_EXIST).is_ok()
}

/// Makes an entry, in the scratch space and if possible in the map, for a process that has none.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn admit(hook: Hook, leader: u64) -> u32 {
    let (Some(scratch), Some(state)) = (hook.scratch(), maps::state()) else { return OUTSIDE };
    let leader = Task::at(leader);
    let entry = &mut scratch.entry;
    words::clear(entry);

    let parent = leader.parent();
    let parent_key = parent.key();
    let parent_entry = maps::entry(&parent_key).filter(|parent| parent.outside == 0);
    if let Some(parent) = &parent_entry {
        entry.css_set = parent.css_set;
        words::copy(&mut entry.reading.origin.cgroups, &parent.reading.origin.cgroups);
    }
    let with_parent = entry.css_set == leader.css_set();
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
        entry.inherited_peak_pages = leader.signal().get(Field::SignalMaxRss);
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
pub fn identify<const TYPED: bool>(origin: &mut Origin, leader: Task<TYPED>) {
    // SAFETY: `comm` is two words long, and follows whole words in a record.
    unsafe { origin.comm.as_mut_ptr().cast::<[u64; 2]>().write(leader.comm()) };
    origin.uid = leader.follow(Field::TaskCred).get(Field::CredEuid);
}

/// Starts a reading of `kind` in the scratch space. The caller adds the usage.
#[inline(always)]
pub fn begin_reading<const TYPED: bool>(
    hook: Hook,
    kind: u8,
    entry: &Entry,
    leader: Task<TYPED>,
) -> Option<&'static mut Reading> {
    let reading = &mut hook.scratch()?.reading;
    words::copy(reading, &entry.reading);
    renew(reading, kind, leader);
    Some(reading)
}

/// Makes an earlier reading one of now, all but its usage.
#[inline(always)]
pub fn renew<const TYPED: bool>(reading: &mut Reading, kind: u8, leader: Task<TYPED>) {
    (reading.kind, reading.time_ns) = (kind, now_ns());
    // Its labels are those of its last moment alive.
    if reading.exit_ns == 0 {
        identify(&mut reading.origin, leader);
    }
}

/// Records how a process ended. `task` is its leader, or its last thread.
#[inline(always)]
pub fn conclude<const TYPED: bool>(reading: &mut Reading, default_signal: u16, task: Task<TYPED>) {
    const SIGNAL_GROUP_EXIT: u32 = 4;
    let signal = task.signal();
    let status: u32 = if signal.get::<u32>(Field::SignalFlags) & SIGNAL_GROUP_EXIT != 0 {
        signal.get(Field::SignalExitCode)
    } else {
        task.get(Field::TaskExitCode)
    };
    reading.status = status as u16;
    if !signal.follow(Field::SignalOomMm).is_null() {
        reading.flags |= flag::OOM;
    }
    // The kernel turns most fatal signals into a SIGKILL for each thread, which the signal hook
    // ignores. Count the one real signal here, unless it was delivered as itself.
    let fatal = u16::from(reading.fatal_signal());
    if fatal != 0 && fatal != default_signal {
        reading.signals += 1;
    }
    // SAFETY: a reference is valid to write. Volatile, so that a sweep sees the rest first.
    unsafe { core::ptr::write_volatile(&mut reading.exit_ns, reading.time_ns) };
}
