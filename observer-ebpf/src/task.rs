//! Tasks, and the kernel's structs that they lead to.
//!
//! Each has two forms. If the verifier knows a pointer's type, it is `TYPED`, and a field is one
//! load, so that the CPU can wait for many cache misses at once. Any other address takes a helper
//! call for each field. Only a hook's own arguments are typed, and what is reached from them; a
//! global function gets numbers.

use crate::kernel::{Plain, offset, read_at};
use aya_ebpf::helpers::generated as helpers;
use core::ops::Deref;
use observer_common::{ABSENT, Field, Key};

/// The address of a struct, or 0, where every field reads as 0.
#[derive(Clone, Copy, PartialEq)]
pub struct Object<const TYPED: bool>(u64);

impl<const TYPED: bool> Object<TYPED> {
    #[inline(always)]
    fn load<T: Plain + Default>(self, offset: u64) -> T {
        if !TYPED {
            read_at(self.0.wrapping_add(offset))
        } else if self.is_null() {
            T::default()
        } else {
            // SAFETY: the verifier checks the load against the struct's type, and guards it.
            unsafe { (self.0.wrapping_add(offset) as *const T).read_volatile() }
        }
    }

    /// A field that is a number.
    #[inline(always)]
    pub fn get<T: Plain + Default>(self, field: Field) -> T {
        self.load(offset(field))
    }

    /// A field that some kernels lack, where it is 0.
    #[inline(always)]
    pub fn get_optional(self, field: Field) -> u64 {
        if offset(field) == u64::from(ABSENT) { 0 } else { self.get(field) }
    }

    /// A field that points to a struct.
    #[inline(always)]
    pub fn follow(self, field: Field) -> Self {
        Self(self.get(field))
    }

    #[inline(always)]
    pub fn follow_optional(self, field: Field) -> Self {
        Self(self.get_optional(field))
    }

    /// Has the CPU fetch a number, so that it need not wait for it later.
    #[inline(always)]
    pub fn prefetch(self, field: Field) -> Self {
        if TYPED && offset(field) != u64::from(ABSENT) {
            self.get::<u32>(field);
        }
        self
    }

    /// The resident pages of an `mm`.
    #[inline(always)]
    pub fn resident_pages(self) -> u64 {
        // Before Linux 6.2 the counters are an array, whose type the verifier cannot follow.
        let is_array = offset(Field::MmAnonPages).wrapping_sub(offset(Field::MmFilePages)) == 8;
        if is_array { Object::at(self.address()).sum_pages() } else { self.sum_pages() }
    }

    #[inline(always)]
    fn sum_pages(self) -> u64 {
        // Per-CPU batching can leave a small counter below zero.
        let pages = |field| (self.get_optional(field) as i64).max(0) as u64;
        pages(Field::MmFilePages) + pages(Field::MmAnonPages) + pages(Field::MmSharedPages)
    }

    #[inline(always)]
    pub fn is_null(self) -> bool {
        self.0 == 0
    }

    #[inline(always)]
    pub fn address(self) -> u64 {
        let mut address = self.0;
        if TYPED {
            // SAFETY: this changes no bit, but the verifier takes the result for a plain number.
            unsafe { core::arch::asm!("{0} = le64 {0}", inout(reg) address, options(pure, nomem)) };
        }
        address
    }
}

impl Object<true> {
    #[inline(always)]
    pub fn typed(argument: u64) -> Self {
        Self(argument)
    }
}

impl Object<false> {
    #[inline(always)]
    pub fn at(address: u64) -> Self {
        Self(address)
    }
}

/// A `task_struct`.
#[derive(Clone, Copy, PartialEq)]
pub struct Task<const TYPED: bool = false>(Object<TYPED>);

impl<const TYPED: bool> Deref for Task<TYPED> {
    type Target = Object<TYPED>;

    #[inline(always)]
    fn deref(&self) -> &Object<TYPED> {
        &self.0
    }
}

impl Task<true> {
    #[inline(always)]
    pub fn typed(argument: u64) -> Self {
        Self(Object(argument))
    }

    /// Needs Linux 5.11.
    #[inline(always)]
    pub fn current_typed() -> Self {
        // SAFETY: takes no arguments and cannot fail.
        Self::typed(unsafe { helpers::bpf_get_current_task_btf() } as u64)
    }
}

impl Task {
    #[inline(always)]
    pub fn at(address: u64) -> Self {
        Self(Object(address))
    }

    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: takes no arguments and cannot fail.
        Self::at(unsafe { helpers::bpf_get_current_task() })
    }
}

impl<const TYPED: bool> Task<TYPED> {
    #[inline(always)]
    pub fn leader(self) -> Self {
        Self(self.follow(Field::TaskLeader))
    }

    /// The leader of its parent.
    #[inline(always)]
    pub fn parent(self) -> Self {
        Self(self.follow(Field::TaskParent)).leader()
    }

    #[inline(always)]
    pub fn is_leader(self) -> bool {
        self.get::<i32>(Field::TaskExitSignal) >= 0
    }

    #[inline(always)]
    pub fn signal(self) -> Object<TYPED> {
        self.follow(Field::TaskSignal)
    }

    #[inline(always)]
    pub fn mm(self) -> Object<TYPED> {
        self.follow(Field::TaskMm)
    }

    #[inline(always)]
    pub fn css_set(self) -> u64 {
        self.follow(Field::TaskCgroups).address()
    }

    #[inline(always)]
    pub fn comm(self) -> [u64; 2] {
        [self.get(Field::TaskComm), self.load(offset(Field::TaskComm) + 8)]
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
