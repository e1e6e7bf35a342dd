//! Gives a process a new context when it execs, and tells the daemon what that context means.

use crate::{
    environment, files,
    kernel::{capped, now_ns, read, read_user, setting, start_of},
    maps::{COMMANDS, LONG_COMMANDS, NO_EXIST, SENT, SENT_SLOTS, borrow, is_wanted, order},
    pool, process,
    report::{self, lose},
    scratch::{DRAFTS, Draft, Hook, draft},
    task::{Object, Task},
    words,
};
use core::hint::cold_path;
use observer_common::{
    ARGS_HEAD_MAX, ARGS_MAX, ARGS_TAIL_MAX, Command, Entry, Field, Key, Loss, Order, Origin,
    SHORT_COMMAND_BYTES, Setting, StoredCommand, TEXT_BLOCK as BLOCK, TEXT_MAX, flag, kind, wanted,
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
pub fn catch_up<const TYPED: bool>(hook: Hook, entry: &mut Entry, leader: Task<TYPED>) {
    if entry.exec_id != leader.get::<u64>(Field::TaskExecId) {
        cold_path();
        capture(hook, entry, leader, Task::current().mm());
    }
}

/// Makes the command line of the current process, whose memory is `mm`, the context of `entry`.
#[inline(always)]
pub fn capture<const TYPED: bool, const MM_TYPED: bool>(
    hook: Hook,
    entry: &mut Entry,
    leader: Task<TYPED>,
    mm: Object<MM_TYPED>,
) {
    let exec_id = leader.get(Field::TaskExecId);
    entry.suspect_ns = 0;
    entry.inherited_peak_pages = leader.signal().get(Field::SignalMaxRss);
    let context = pool::with_slot(&DRAFTS, |slot| {
        let command = &mut draft(slot)?.stored.command;
        words::copy(&mut command.origin, &entry.reading.origin);
        process::identify(&mut command.origin, leader);
        command.previous_context = entry.reading.origin.context;
        command.replaces = u8::from(entry.reading.has(flag::EXECED));
        command.at_exec = u16::from(hook == Hook::Exec);
        command.pid = entry.reading.key.pid;
        let context =
            publish(slot, mm.address(), mm.get(Field::MmArgStart), mm.get(Field::MmArgEnd));
        if command.env_len != 0 {
            entry.reading.flags |= flag::TAGGED;
        }
        Some(context)
    });
    if let Some(context @ 1..) = context {
        entry.reading.origin.context = context;
        entry.reading.flags &= !flag::ADOPTED;
        entry.exec_id = exec_id;
    } else {
        cold_path();
        lose(Loss::ExecMissed);
        adopt(entry, exec_id);
    }
    entry.reading.flags |= flag::EXECED;
}

/// Completes the draft in `slot` with the arguments from `start` to `end`, and sends it if it is
/// news. Returns its context, or 0 if they cannot be read.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn publish(slot: u32, mm: u64, start: u64, end: u64) -> u64 {
    let Some(Draft { stored, .. }) = draft(slot) else { return 0 };
    let command = &mut stored.command;
    (command.env_len, command.executable_len, command.cwd_len, command.argc) = (0, 0, 0, 0);
    let whole_len = end.wrapping_sub(start) as usize;
    let args_len = capped(whole_len, ARGS_MAX);
    if mm == 0 || !read_user(&mut stored.text[..args_len], start) {
        return 0;
    }
    if whole_len > ARGS_MAX {
        cold_path();
        keep_end(stored, mm);
    }
    stored.command.args_len = args_len as u16;
    if is_wanted(wanted::ENVIRONMENT) {
        environment::capture_environment(slot, mm);
    }
    if files::may_hide_executable(stored) {
        files::capture_executable(slot, mm);
    }
    if is_wanted(wanted::CWD) {
        files::capture_cwd(slot);
    }

    let context = hash_command(slot);
    let mark = context.wrapping_add(order(Order::Round).into());
    let Some(sent) = borrow(SENT.get_ptr_mut(context as u32 % SENT_SLOTS)) else { return 0 };
    if *sent == mark {
        return context;
    }
    let command = &mut stored.command;
    command.kind = kind::COMMAND;
    command.time_ns = now_ns();
    command.origin.context = context;
    let len = size_of::<Command>() + text_len(command);
    // SAFETY: `text_len` is capped at the size of the text that follows the header.
    let record = unsafe { core::slice::from_raw_parts((&raw const *stored).cast::<u8>(), len) };
    if report::send(record, false) {
        *sent = mark;
        return context;
    }
    cold_path();
    if COMMANDS.get_ptr(context).is_some()
        || LONG_COMMANDS.get_ptr(context).is_some()
        || len <= SHORT_COMMAND_BYTES
            && COMMANDS.insert(context, start_of(stored), NO_EXIST).is_ok()
        || LONG_COMMANDS.insert(context, &*stored, NO_EXIST).is_ok()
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
pub extern "C" fn hash_command(slot: u32) -> u64 {
    let Some(Draft { stored, .. }) = draft(slot) else { return 0 };
    let command = &stored.command;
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
    if let Some(tail) = stored.text[at..].first_chunk_mut::<BLOCK>() {
        words::clear_unaligned(tail);
    }
    for block in 0..TEXT_MAX / BLOCK {
        if block * BLOCK >= len {
            break;
        }
        hash = hash_block(slot, hash, block);
    }
    hash
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hash_block(slot: u32, hash: u64, block: usize) -> u64 {
    let Some(Draft { stored, .. }) = draft(slot) else { return 0 };
    let at = capped(block, TEXT_MAX / BLOCK - 1) * BLOCK;
    stored.text[at..].first_chunk::<BLOCK>().map_or(hash, |bytes| mix_bytes(hash, bytes))
}
