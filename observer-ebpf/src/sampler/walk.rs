//! What the walks through a process's memory share.

use super::scratch;
use crate::kernel::{capped, now_ns};
use aya_ebpf::helpers::generated as helpers;
use core::mem::MaybeUninit;

/// Interrupts are off meanwhile, and the process chooses what its memory says.
const TIME_MAX_NS: u64 = 2_000_000;

/// What one step of a loop returns. Each step is a global function, which is verified only once.
pub const DONE: u32 = 0;
pub const MORE: u32 = 1;

/// Reads words of the current process. A read that faults gives zeros.
#[inline(always)]
pub fn words<const N: usize>(address: u64) -> [u64; N] {
    let mut words = MaybeUninit::<[u64; N]>::uninit();
    // SAFETY: the helper checks the source, and fills `words` even when it fails.
    unsafe {
        helpers::bpf_probe_read_user(words.as_mut_ptr().cast(), N as u32 * 8, address as _);
        words.assume_init()
    }
}

#[inline(always)]
pub fn word(base: u64, offset: u32) -> u64 {
    words::<1>(base.wrapping_add(offset.into()))[0]
}

/// Fills the first `len` bytes of `target`, and says whether they were there.
#[inline(always)]
pub fn read_words<const N: usize>(target: &mut [u64; N], address: u64, len: usize) -> bool {
    let len = capped(len, N * 8) as u32;
    // SAFETY: the helper checks the source, and stays within `target`.
    unsafe { helpers::bpf_probe_read_user(target.as_mut_ptr().cast(), len, address as _) == 0 }
}

/// A read that faults costs as much as twenty that do not.
#[inline(always)]
pub fn may_be_pointer(word: u64) -> bool {
    word >= 1 << 16 && word & 0xffff_0000_0000_0007 == 0
}

/// Older verifiers lose the bounds of an index when it is multiplied, so this caps the product.
#[inline(always)]
pub fn item<T, const N: usize>(items: &mut [T; N], index: usize) -> &mut T {
    let offset = capped(index.min(N - 1) * size_of::<T>(), (N - 1) * size_of::<T>());
    // SAFETY: `offset` is that of one of the items.
    unsafe { &mut *items.as_mut_ptr().byte_add(offset) }
}

/// Ask after each batch, and not before the first: a virtual CPU can be paused for longer than the
/// limit, and that must not cost a short stack its frames.
#[inline(always)]
pub fn is_overdue() -> bool {
    scratch().is_none_or(|scratch| now_ns().wrapping_sub(scratch.sample.time_ns) > TIME_MAX_NS)
}
