//! Reads of kernel and user memory. A read that faults gives zeros.

use aya_ebpf::helpers::generated as helpers;
use core::{mem::MaybeUninit, ptr};
use observer_common::{ABSENT, FIELDS_LEN, Field, Key, SETTINGS_LEN, Setting};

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
pub fn read_into<T: Plain>(target: &mut T, address: u64) {
    // SAFETY: the helper checks the source, and writes exactly the bytes of `target`.
    unsafe {
        helpers::bpf_probe_read_kernel(
            ptr::from_mut(target).cast(),
            size_of::<T>() as u32,
            address as *const _,
        );
    }
}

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

/// The address of a `task_struct`.
#[derive(Clone, Copy, PartialEq)]
pub struct Task(pub u64);

impl Task {
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: takes no arguments and cannot fail.
        Self(unsafe { helpers::bpf_get_current_task() })
    }

    #[inline(always)]
    pub fn get<T: Plain>(self, field: Field) -> T {
        read(self.0, field)
    }

    #[inline(always)]
    pub fn leader(self) -> Self {
        Self(self.get(Field::TaskLeader))
    }

    #[inline(always)]
    pub fn is_leader(self) -> bool {
        self.get::<i32>(Field::TaskExitSignal) >= 0
    }

    #[inline(always)]
    pub fn signal(self) -> u64 {
        self.get(Field::TaskSignal)
    }

    /// The key of the process that this task leads. A thread that execs takes over the leader's
    /// pid and start time, so the key lasts.
    #[inline(always)]
    pub fn key(self) -> Key {
        Key { start_ns: self.get(Field::TaskStart), pid: self.get(Field::TaskTgid), pad: 0 }
    }

    /// Whether its counters have been, or are being, folded into its `signal_struct`.
    #[inline(always)]
    pub fn is_dead(self) -> bool {
        const EXIT_DEAD: u32 = 0x10;
        self.get::<u32>(Field::TaskExitState) == EXIT_DEAD
    }

    #[inline(always)]
    pub fn is_exiting(self) -> bool {
        const PF_EXITING: u32 = 4;
        self.get::<u32>(Field::TaskFlags) & PF_EXITING != 0
    }

    /// Whether it is in state `D`. An idle kernel thread sleeps uninterruptibly too, but is not.
    #[inline(always)]
    pub fn is_blocked(self) -> bool {
        const TASK_UNINTERRUPTIBLE: u32 = 2;
        const TASK_NOLOAD: u32 = 0x400;
        let state: u32 = self.get(Field::TaskState);
        state & (TASK_UNINTERRUPTIBLE | TASK_NOLOAD) == TASK_UNINTERRUPTIBLE
    }

    #[inline(always)]
    pub fn is_kernel_thread(self) -> bool {
        const PF_KTHREAD: u32 = 0x0020_0000;
        self.get::<u32>(Field::TaskFlags) & PF_KTHREAD != 0
    }
}
