//! Copies the allow-listed variables of the current process, and no others.

use crate::{
    kernel::{capped, read, read_user_string},
    maps::ENV_NAMES,
    report::lose,
    scratch::{Draft, draft},
};
use aya_ebpf::maps::lpm_trie;
use observer_common::{ARGS_MAX, ENV_MAX, ENV_NAME_MAX, ENV_VARIABLE_MAX, Field, Loss};

/// The search takes up to the square of this many steps, each a variable or a chunk of a long one.
const ROUNDS: u32 = 96;

const DONE: u32 = 0;
const MORE: u32 = 1;

/// Appends the variables to the draft in `slot`.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn capture_environment(slot: u32, mm: u64) -> u32 {
    let Some(Draft { scan, .. }) = draft(slot) else { return DONE };
    scan.address = read(mm, Field::MmEnvStart);
    scan.end = read(mm, Field::MmEnvEnd);
    scan.continued = 0;
    scan.prefix_bits = ENV_NAME_MAX as u32 * 8;
    if repeat(|| scan_some(slot)) == MORE {
        lose(Loss::EnvironmentTruncated);
    }
    DONE
}

#[inline(always)]
fn repeat(step: impl Fn() -> u32) -> u32 {
    for _ in 0..ROUNDS {
        if step() == DONE {
            return DONE;
        }
    }
    MORE
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn scan_some(slot: u32) -> u32 {
    repeat(|| scan_one(slot))
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn scan_one(slot: u32) -> u32 {
    let Some(Draft { scan, stored, .. }) = draft(slot) else { return DONE };
    let address = scan.address;
    if address >= scan.end {
        return DONE;
    }
    let len = read_user_string(&mut scan.chunk, address);
    if len == 0 {
        return DONE;
    }
    let continued = scan.continued != 0;
    // A full chunk ends in a NUL that may not be the variable's own, so read that byte again.
    let full = len == ENV_VARIABLE_MAX;
    scan.continued = u32::from(full);
    scan.address += len as u64 - u64::from(full);

    // SAFETY: `prefix_bits` and the start of `chunk` are adjacent, and laid out as a key is.
    let key =
        unsafe { &*(&raw const scan.prefix_bits).cast::<lpm_trie::Key<[u8; ENV_NAME_MAX]>>() };
    if continued || ENV_NAMES.get(key).is_none() {
        return MORE;
    }
    let command = &mut stored.command;
    if usize::from(command.env_len) >= ENV_MAX {
        lose(Loss::EnvironmentTruncated);
        return DONE;
    }
    let at = usize::from(command.args_len) + usize::from(command.env_len);
    let at = capped(at, ARGS_MAX + ENV_MAX - 1);
    command.env_len +=
        read_user_string(&mut stored.text[at..at + ENV_VARIABLE_MAX], address) as u16;
    MORE
}
