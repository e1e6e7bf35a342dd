//! Gives a process a new context when it execs, and tells the daemon what that context means.

use crate::{
    environment, files,
    kernel::{Task, capped, now_ns, read, read_user, setting},
    maps::{COMMANDS, NO_EXIST},
    process,
    report::{self, lose},
    scratch::Hook,
    words,
};
use observer_common::{
    ARGS_HEAD_MAX, ARGS_MAX, ARGS_TAIL_MAX, Command, Entry, Field, Key, Loss, Origin, Setting,
    StoredCommand, TEXT_BLOCK as BLOCK, TEXT_MAX, flag, kind,
};

#[inline(always)]
fn mix(hash: u64, word: u64) -> u64 {
    let hash = (hash ^ word).wrapping_mul(setting(Setting::Seed) | 1);
    (hash ^ hash >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29)
}

#[inline(always)]
fn mix_bytes<const N: usize>(hash: u64, bytes: &[u8; N]) -> u64 {
    // SAFETY: every caller passes a word-aligned part of a record, a whole number of words long.
    let words = unsafe { core::slice::from_raw_parts(bytes.as_ptr().cast::<u64>(), N / 8) };
    words.iter().fold(hash, |hash, word| mix(hash, *word))
}

/// The context of a process whose exec no probe saw. Any hook can work it out, with no entry.
#[inline(always)]
pub fn adopted_context(key: &Key, exec_id: u64) -> u64 {
    mix(mix(mix(0, key.start_ns), u64::from(key.pid)), exec_id)
}

/// Falls back on procfs, or on `comm`, for a command line that is out of reach.
#[inline(always)]
pub fn adopt(entry: &mut Entry, exec_id: u64) {
    entry.exec_id = exec_id;
    entry.reading.origin.context = adopted_context(&entry.reading.key, exec_id);
    entry.reading.flags |= flag::ADOPTED;
}

/// Makes up for an exec of the current process that was not seen: the kernel skips a hook that is
/// already running, preempted, on this CPU.
#[inline(always)]
pub fn catch_up(hook: Hook, entry: &mut Entry, leader: Task) {
    if entry.exec_id != leader.get::<u64>(Field::TaskExecId) {
        capture(hook, entry, leader);
    }
}

/// Makes the command line of the current process the context of `entry`.
#[inline(always)]
pub fn capture(hook: Hook, entry: &mut Entry, leader: Task) {
    let Some(scratch) = hook.scratch() else { return };
    let command = &mut scratch.stored.command;
    words::copy(&mut command.origin, &entry.reading.origin);
    process::identify(&mut command.origin, leader);
    command.previous_context = entry.reading.origin.context;
    command.replaces = u8::from(entry.reading.has(flag::EXECED));
    command.at_exec = u16::from(hook == Hook::Exec);
    command.pid = entry.reading.key.pid;

    let exec_id = leader.get(Field::TaskExecId);
    let context = publish(hook);
    if context == 0 {
        lose(Loss::ExecMissed);
        adopt(entry, exec_id);
    } else {
        entry.reading.origin.context = context;
        entry.reading.flags &= !flag::ADOPTED;
        entry.exec_id = exec_id;
    }
    entry.reading.flags |= flag::EXECED;
    if command.env_len != 0 {
        entry.reading.flags |= flag::TAGGED;
    }
    entry.suspect_ns = 0;
    entry.inherited_peak_pages = read(leader.signal(), Field::SignalMaxRss);
}

/// Completes the command in the scratch space and sends it. Returns its context, or 0 if the
/// command line cannot be read.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn publish(hook: Hook) -> u64 {
    let Some(scratch) = hook.scratch() else { return 0 };
    let command = &mut scratch.stored.command;
    (command.env_len, command.executable_len, command.cwd_len, command.argc) = (0, 0, 0, 0);
    let mm: u64 = Task::current().get(Field::TaskMm);
    let start: u64 = read(mm, Field::MmArgStart);
    let whole_len = read::<u64>(mm, Field::MmArgEnd).wrapping_sub(start) as usize;
    let args_len = capped(whole_len, ARGS_MAX);
    if mm == 0 || !read_user(&mut scratch.stored.text[..args_len], start) {
        return 0;
    }
    if whole_len > ARGS_MAX {
        keep_end(&mut scratch.stored, mm);
    }
    scratch.stored.command.args_len = args_len as u16;
    environment::capture(hook, scratch, mm);
    files::capture_executable(hook, mm);
    files::capture_cwd(hook);

    let context = hash_command(hook);
    let stored = &mut scratch.stored;
    let command = &mut stored.command;
    command.kind = kind::COMMAND;
    command.time_ns = now_ns();
    command.origin.context = context;
    let len = size_of::<Command>() + text_len(command);
    // SAFETY: `text_len` is capped at the size of the text that follows the header.
    let record = unsafe { core::slice::from_raw_parts((&raw const *stored).cast::<u8>(), len) };
    if report::send(record, false)
        || COMMANDS.get_ptr(context).is_some()
        || COMMANDS.insert(context, &*stored, NO_EXIST).is_ok()
    {
        return context;
    }
    lose(Loss::CommandMapFull);
    // A context that nothing defines is named by `comm`, and still has its ancestry.
    hash_origin(stored.command.previous_context, &stored.command.origin)
}

/// Puts the end of a long command line after its start.
#[inline(always)]
fn keep_end(stored: &mut StoredCommand, mm: u64) {
    lose(Loss::ArgumentsTruncated);
    let tail = read::<u64>(mm, Field::MmArgEnd).wrapping_sub(ARGS_TAIL_MAX as u64);
    read_user(&mut stored.text[ARGS_HEAD_MAX..ARGS_MAX], tail);
    // A program's stack starts with the number of its arguments.
    let mut argc = [0; 4];
    read_user(&mut argc, read(mm, Field::MmStartStack));
    stored.command.argc = u32::from_ne_bytes(argc).max(1);
}

#[inline(always)]
pub fn text_len(command: &Command) -> usize {
    let of_files = usize::from(command.executable_len) + usize::from(command.cwd_len);
    capped(usize::from(command.args_len) + usize::from(command.env_len) + of_files, TEXT_MAX)
}

#[inline(always)]
fn hash_origin(previous_context: u64, origin: &Origin) -> u64 {
    let hash = mix(mix(0, previous_context), u64::from(origin.uid));
    mix_bytes(origin.cgroups.iter().fold(hash, |hash, id| mix(hash, *id)), &origin.comm)
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hash_command(hook: Hook) -> u64 {
    let Some(scratch) = hook.scratch() else { return 0 };
    let command = &scratch.stored.command;
    let len = text_len(command);
    let shape = u64::from(command.cwd_len) << 48
        | u64::from(command.args_len) << 32
        | u64::from(command.env_len) << 16
        | u64::from(command.replaces) << 1
        | u64::from(command.pid == 1);
    let mut hash = mix(hash_origin(command.previous_context, &command.origin), shape);
    hash = mix(hash, u64::from(command.argc));

    // The last block must not hold the tail of an earlier command.
    let at = capped(len, TEXT_MAX - BLOCK);
    if let Some(tail) = scratch.stored.text[at..].first_chunk_mut::<BLOCK>() {
        crate::kernel::read_into(tail, 0);
    }
    for block in 0..TEXT_MAX / BLOCK {
        if block * BLOCK >= len {
            break;
        }
        hash = hash_block(hook, hash, block);
    }
    hash
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hash_block(hook: Hook, hash: u64, block: usize) -> u64 {
    let Some(scratch) = hook.scratch() else { return 0 };
    let at = capped(block, TEXT_MAX / BLOCK - 1) * BLOCK;
    scratch.stored.text[at..].first_chunk::<BLOCK>().map_or(hash, |bytes| mix_bytes(hash, bytes))
}
