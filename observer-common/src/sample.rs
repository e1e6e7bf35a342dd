//! What the sampler puts in its ring. A sample's chunks come first, from the same CPU and with the
//! same time, and the [`Sample`] closes them.

use crate::{Key, Origin};

/// Bytes of a user stack that are copied, from the innermost frame out.
pub const STACK_MAX: usize = 256 << 10;
/// Bytes of a stack in one chunk. It divides every page size, so a chunk is whole or missing.
pub const CHUNK_MAX: usize = 2048;
/// The default of `kernel.perf_event_max_stack`.
pub const KERNEL_FRAMES_MAX: usize = 127;
/// Words of `pt_regs` up to the last that an unwinder needs, on the larger architecture.
pub const REGISTERS_MAX: usize = 33;

/// The first byte of every record in the sample ring.
pub mod part {
    /// A [`Sample`](super::Sample), then the addresses of its kernel frames.
    pub const SAMPLE: u8 = 1;
    /// A [`Chunk`](super::Chunk), then bytes of the user stack.
    pub const STACK: u8 = 2;
    /// A [`Chunk`](super::Chunk), then frames in an interpreter's own format, innermost first.
    pub const INTERPRETED: u8 = 3;
    /// An [`Exec`](super::Exec).
    pub const EXEC: u8 = 4;
    /// Names that later frames of an interpreter refer to, in its own format.
    pub const DEFINITION: u8 = 5;
}

record! { 24,
    /// Tells one exec's address space from another's. A fork keeps it.
    #[derive(PartialEq, Eq, Hash, Default)]
    pub struct Image {
        pub start_code: u64,
        pub end_code: u64,
        pub start_stack: u64,
    }
}

record! { 24,
    pub struct Chunk {
        pub kind: u8,
        pub pad: u8,
        pub len: u16,
        pub cpu: u32,
        pub time_ns: u64,
        pub address: u64,
    }
}

record! { 16,
    /// What an interpreter's probe found, besides the frames.
    #[derive(Default)]
    pub struct Interpreted {
        /// An address in the native frame of the interpreter's innermost loop.
        pub boundary: u64,
        /// What the daemon registered the process as; 0 if the thread runs no interpreter.
        pub runtime: u32,
        /// The outermost frame was reached.
        pub whole: u8,
        /// The thread is collecting garbage.
        pub collecting: u8,
        pub pad: u16,
    }
}

record! { 40,
    /// The goroutine that a thread runs or works for; all zeros if there is none.
    #[derive(Default)]
    pub struct Goroutine {
        /// The bounds of its stack.
        pub low: u64,
        pub high: u64,
        /// Where it last left that for the thread's own; `sp` is 0 if that is not known.
        pub sp: u64,
        pub pc: u64,
        /// Its link register then, on arm64.
        pub link: u64,
    }
}

impl Goroutine {
    #[inline(always)]
    pub fn holds(&self, address: u64) -> bool {
        (self.low..self.high).contains(&address)
    }
}

record! { 448,
    pub struct Sample {
        pub kind: u8,
        /// As in [`Reading::flags`](crate::Reading::flags).
        pub flags: u8,
        /// How many ticks it stands for.
        pub ticks: u16,
        pub cpu: u32,
        pub time_ns: u64,
        pub key: Key,
        pub origin: Origin,
        /// All zeros when the task has no user stack: a kernel thread, or in exec or exit.
        pub image: Image,
        /// A hash that tells its executable from others.
        pub program: u64,
        pub interpreted: Interpreted,
        pub goroutine: Goroutine,
        /// The start of its user-mode `pt_regs`.
        pub registers: [u64; REGISTERS_MAX],
    }
}

record! { 96,
    /// The origin that a process has just got by an exec.
    pub struct Exec {
        pub kind: u8,
        pub pad: [u8; 7],
        pub time_ns: u64,
        pub key: Key,
        pub origin: Origin,
    }
}

/// Values of [`Sampling::reads`]: at which ticks the sampler may read the process's memory.
pub mod reads {
    pub const NEVER: u64 = 0;
    pub const IN_USER_MODE: u64 = 1;
    pub const ALWAYS: u64 = 2;
}

record! { 24,
    /// The one value of the `SAMPLING` map, which only the daemon writes.
    pub struct Sampling {
        /// Differs between sessions, so that each finds every program new.
        pub session: u64,
        /// Each CPU takes one tick in this many.
        pub stride: u64,
        pub reads: u64,
    }
}

/// Quick, and not secure.
#[inline(always)]
pub fn hash_words(seed: u64, words: &[u64]) -> u64 {
    let mix = |hash: u64, word: &u64| (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    words.iter().fold(seed, |hash, word| mix(hash, word).rotate_left(29))
}
