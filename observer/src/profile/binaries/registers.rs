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

    pub fn is_newborn(_: &[u64]) -> bool {
        false
    }
}

pub use arch::{FP, RETURN, RETURN_IS_PUSHED, SP, is_newborn};

pub const COUNT: usize = arch::SAVED_AT.len();

#[derive(Clone, Copy)]
pub struct Registers([u64; COUNT]);

impl Registers {
    pub fn from_saved(saved: &[u64; REGISTERS_MAX]) -> Self {
        Self(arch::SAVED_AT.map(|word| saved[word]))
    }

    pub fn get(&self, register: u16) -> Option<u64> {
        self.0.get(usize::from(register)).copied()
    }

    pub fn set(&mut self, register: u16, value: u64) {
        if let Some(slot) = self.0.get_mut(usize::from(register)) {
            *slot = value;
        }
    }

    pub fn pc(&self) -> u64 {
        self.0[COUNT - 1]
    }

    pub fn sp(&self) -> u64 {
        self.0[usize::from(SP)]
    }

    pub fn fp(&self) -> u64 {
        self.0[usize::from(FP)]
    }

    /// Goes on at `address` with the stack at `sp`, as a return would.
    pub fn returned(mut self, address: u64, sp: u64) -> Self {
        self.0[COUNT - 1] = address & arch::CODE_ADDRESS_MASK;
        self.set(SP, sp);
        self
    }
}
