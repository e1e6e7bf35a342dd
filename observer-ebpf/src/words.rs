//! Copies and clears records a word at a time. Plain assignment calls a loop over bytes, which
//! is slow, and which lets another CPU see half of a number.

use core::{mem::MaybeUninit, ptr};

const fn words_in<T>() -> usize {
    assert!(align_of::<T>() == 8);
    size_of::<T>() / 8
}

/// `T` must be a record: integers only, with no padding.
#[inline(always)]
pub fn copy<T: Copy>(to: &mut T, from: &T) {
    let (to, from) = (ptr::from_mut(to).cast::<u64>(), ptr::from_ref(from).cast::<u64>());
    for at in 0..const { words_in::<T>() } {
        // SAFETY: both are whole, aligned words. Volatile, or the compiler brings the call back.
        unsafe { to.add(at).write_volatile(from.add(at).read_volatile()) };
    }
}

/// `T` must be a record, as for [`copy`].
#[inline(always)]
pub fn clear<T: Copy>(record: &mut T) {
    let record = ptr::from_mut(record).cast::<u64>();
    for at in 0..const { words_in::<T>() } {
        // SAFETY: as in `copy`.
        unsafe { record.add(at).write_volatile(0) };
    }
}

/// `T` must be a record, as for [`copy`].
#[inline(always)]
pub fn zeroed<T: Copy>(record: &mut MaybeUninit<T>) -> &mut T {
    clear(record);
    // SAFETY: zeros are a record.
    unsafe { record.assume_init_mut() }
}

/// `N` must be a whole number of words.
#[inline(always)]
pub fn clear_unaligned<const N: usize>(bytes: &mut [u8; N]) {
    for word in bytes.as_chunks_mut::<8>().0 {
        // SAFETY: it writes these eight bytes. The compiler would write each by itself.
        unsafe { core::arch::asm!("*(u64 *)({0} + 0) = {1}", in(reg) word, in(reg) 0_u64) };
    }
}
