//! A thread's registers, by their DWARF numbers. All that differs between architectures is here.

use observer_common::REGISTERS_MAX;

#[cfg(target_arch = "x86_64")]
mod arch {
    /// The word of `pt_regs` that holds each register. The last is the program counter.
    pub const SAVED_AT: [usize; 17] = [10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16];
    pub const FP: u16 = 6;
    pub const SP: u16 = 7;
    pub const RETURN: u16 = 16;
    pub const CODE_ADDRESS_MASK: u64 = u64::MAX;
    /// Where a call leaves its return address.
    pub const RETURN_IS_PUSHED: bool = true;

    /// Our numbers for the registers of 32-bit code, by its own.
    pub const OF_32_BIT: [u16; 9] = [0, 2, 1, 3, SP, FP, 4, 5, RETURN];
    /// From the end of a signal handler's frame to these saved registers: `ucontext_t`.
    pub const IN_SIGNAL_CONTEXT: [(u16, i64); 3] = [(FP, 120), (SP, 160), (RETURN, 168)];

    /// By its code segment.
    pub fn is_32_bit(saved: &[u64]) -> bool {
        saved[17] as u16 == 0x23
    }

    /// Whether these are the registers of a task that `clone` has just made. It has a stack with
    /// nothing on it, so glibc gives the next instructions no unwind rules.
    pub fn is_newborn(saved: &[u64]) -> bool {
        let (result, call) = (saved[10], saved[15] as i64);
        result == 0 && [libc::SYS_clone, libc::SYS_clone3].contains(&call)
    }
}

#[cfg(target_arch = "aarch64")]
mod arch {
    pub const SAVED_AT: [usize; 33] = {
        let (mut words, mut register) = ([0; 33], 0);
        while register < 33 {
            words[register] = register;
            register += 1;
        }
        words
    };
    pub const FP: u16 = 29;
    pub const SP: u16 = 31;
    pub const RETURN: u16 = 30;
    /// Pointer authentication signs return addresses in the bits above.
    pub const CODE_ADDRESS_MASK: u64 = (1 << 48) - 1;
    pub const RETURN_IS_PUSHED: bool = false;

    pub const OF_32_BIT: [u16; 0] = [];
    /// A `siginfo_t` comes first here.
    pub const IN_SIGNAL_CONTEXT: [(u16, i64); 4] =
        [(FP, 544), (RETURN, 552), (SP, 560), (super::PC, 568)];

    pub fn is_32_bit(_: &[u64]) -> bool {
        false
    }

    pub fn is_newborn(_: &[u64]) -> bool {
        false
    }
}

pub use arch::{FP, IN_SIGNAL_CONTEXT, OF_32_BIT, RETURN, RETURN_IS_PUSHED, SP, is_newborn};

pub const COUNT: usize = arch::SAVED_AT.len();
pub const PC: u16 = COUNT as u16 - 1;

#[derive(Clone, Copy)]
pub struct Registers {
    values: [u64; COUNT],
    /// Bytes in an address.
    pub word_len: u8,
}

impl Registers {
    pub fn from_saved(saved: &[u64; REGISTERS_MAX]) -> Self {
        let word_len = if arch::is_32_bit(saved) { 4 } else { 8 };
        Self { values: arch::SAVED_AT.map(|word| saved[word]), word_len }
    }

    pub fn get(&self, register: u16) -> Option<u64> {
        self.values.get(usize::from(register)).copied()
    }

    pub fn set(&mut self, register: u16, value: u64) {
        if let Some(slot) = self.values.get_mut(usize::from(register)) {
            *slot = value;
        }
    }

    pub fn pc(&self) -> u64 {
        self.values[COUNT - 1]
    }

    pub fn sp(&self) -> u64 {
        self.values[usize::from(SP)]
    }

    pub fn fp(&self) -> u64 {
        self.values[usize::from(FP)]
    }

    /// Where a function that has called no other will return to, unless calls push that.
    pub fn link(&self) -> Option<u64> {
        (!RETURN_IS_PUSHED).then(|| self.values[usize::from(RETURN)] & arch::CODE_ADDRESS_MASK)
    }

    /// Goes on at `address` with the stack at `sp`, as a return would.
    pub fn returned(mut self, address: u64, sp: u64) -> Self {
        self.values[COUNT - 1] = address & arch::CODE_ADDRESS_MASK;
        self.set(SP, sp);
        self
    }
}
