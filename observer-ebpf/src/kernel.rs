//! Reads of kernel and user memory. A read that faults gives zeros.

use aya_ebpf::helpers::generated as helpers;
use core::{mem::MaybeUninit, ptr};
use observer_common::{ABSENT, FIELDS_LEN, Field, SETTINGS_LEN, Setting};

#[unsafe(no_mangle)]
static LAYOUT: [u32; FIELDS_LEN] = [0; FIELDS_LEN];

#[unsafe(no_mangle)]
static SETTINGS: [u64; SETTINGS_LEN] = [0; SETTINGS_LEN];

#[inline(always)]
pub fn offset(field: Field) -> u64 {
    // SAFETY: a static is valid to read. Volatile, because the loader replaces its value.
    u64::from(unsafe { ptr::read_volatile(&LAYOUT[field as usize]) })
}

#[inline(always)]
pub fn setting(setting: Setting) -> u64 {
    // SAFETY: as in `offset`.
    unsafe { ptr::read_volatile(&SETTINGS[setting as usize]) }
}

/// Types for which any bytes are a value.
pub trait Plain: Copy {}
impl Plain for u32 {}
impl Plain for i32 {}
impl Plain for u64 {}
impl Plain for i64 {}
impl<const N: usize> Plain for [u8; N] {}

#[inline(always)]
pub fn read_at<T: Plain>(address: u64) -> T {
    let mut value = MaybeUninit::<T>::uninit();
    // SAFETY: the helper checks the source, and fills `value` even when it fails.
    unsafe {
        helpers::bpf_probe_read_kernel(
            value.as_mut_ptr().cast(),
            size_of::<T>() as u32,
            address as *const _,
        );
        value.assume_init()
    }
}

/// Reads `field` of the struct at `base`.
#[inline(always)]
pub fn read<T: Plain>(base: u64, field: Field) -> T {
    read_at(base.wrapping_add(offset(field)))
}

/// Reads a field that some kernels lack, where it is 0.
#[inline(always)]
pub fn read_optional(base: u64, field: Field) -> u64 {
    if offset(field) == u64::from(ABSENT) { 0 } else { read(base, field) }
}

/// Copies a kernel string and returns its length with the NUL, or 0.
#[inline(always)]
pub fn read_string(target: &mut [u8], address: u64) -> usize {
    // SAFETY: the helper checks the source, and stays within `target`.
    let len = unsafe {
        helpers::bpf_probe_read_kernel_str(
            target.as_mut_ptr().cast(),
            target.len() as u32,
            address as *const _,
        )
    };
    len.max(0) as usize
}

/// Copies a string of the current process and returns its length with the NUL, or 0.
#[inline(always)]
pub fn read_user_string(target: &mut [u8], address: u64) -> usize {
    // SAFETY: the helper checks the source, and stays within `target`.
    let len = unsafe {
        helpers::bpf_probe_read_user_str(
            target.as_mut_ptr().cast(),
            target.len() as u32,
            address as *const _,
        )
    };
    len.max(0) as usize
}

/// Copies memory of the current process, and says whether it was there.
#[inline(always)]
pub fn read_user(target: &mut [u8], address: u64) -> bool {
    // SAFETY: the helper checks the source, and stays within `target`.
    unsafe {
        helpers::bpf_probe_read_user(
            target.as_mut_ptr().cast(),
            target.len() as u32,
            address as *const _,
        ) == 0
    }
}

#[inline(always)]
pub fn now_ns() -> u64 {
    // SAFETY: takes no arguments and cannot fail.
    unsafe { helpers::bpf_ktime_get_ns() }
}

/// Adds to a counter that other CPUs write too.
#[inline(always)]
pub fn add_shared(counter: &mut u64, amount: u64) {
    // SAFETY: `counter` is an aligned word in a map. Rust has no atomics on this target.
    unsafe {
        core::arch::asm!("lock *(u64 *)({0} + 0) += {1}", in(reg) counter, in(reg) amount);
    }
}

/// `value`, capped at `max` in a way that the verifier can follow: left to itself, the compiler
/// may check one copy of a number and use another.
#[inline(always)]
pub fn capped(mut value: usize, max: usize) -> usize {
    // SAFETY: touches only the two registers, and establishes what it asserts.
    unsafe {
        core::arch::asm!("if {0} <= {1} goto +1", "{0} = {1}", inout(reg) value, in(reg) max);
        core::hint::assert_unchecked(value <= max);
    }
    value
}

/// The first `N` bytes of a record.
#[inline(always)]
pub fn start_of<T, const N: usize>(record: &T) -> &[u8; N] {
    const { assert!(N <= size_of::<T>()) };
    // SAFETY: a record holds only integers, and is long enough.
    unsafe { &*ptr::from_ref(record).cast() }
}

#[inline(always)]
pub fn cpu() -> u32 {
    // SAFETY: takes no arguments and cannot fail.
    unsafe { helpers::bpf_get_smp_processor_id() }
}
