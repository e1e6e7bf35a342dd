//! Readings of a process, and its entry in the kernel's process map.

/// Fork-to-exec and fork-to-move delays under this count as "at once".
pub const YOUNG_NS: u64 = 1_000_000_000;

record! { 16,
    /// Names one process for all time: pids are reused, start times are not.
    #[derive(PartialEq, Eq, Hash, Default)]
    pub struct Key {
        pub start_ns: u64,
        pub pid: u32,
        pub pad: u32,
    }
}

/// Makes [`Usage`], so that `merge` cannot miss a counter.
macro_rules! usage {
    ($($(#[$doc:meta])* $counter:ident,)*) => {
        record! { 8 * [$(stringify!($counter)),*].len(),
            /// The kernel's cumulative counters for a thread or a whole process.
            #[derive(PartialEq, Eq, Default)]
            pub struct Usage {
                $($(#[$doc])* pub $counter: u64,)*
            }
        }

        impl Usage {
            /// Applies `merge` to each counter and its twin in `other`.
            #[inline(always)]
            pub fn merge(&mut self, other: &Self, merge: impl Fn(&mut u64, u64)) {
                $(merge(&mut self.$counter, other.$counter);)*
            }
        }
    };
}

usage! {
    /// Exact CPU time.
    runtime_ns,
    /// Tick samples: good only as the ratio by which to split `runtime_ns`.
    user_ticks_ns,
    system_ticks_ns,
    minor_faults,
    major_faults,
    voluntary_switches,
    involuntary_switches,
    /// In units of 512 bytes.
    read_blocks,
    written_blocks,
    /// Runnable, but not on a CPU.
    cpu_wait_ns,
    /// Blocked on block I/O. It stays 0 unless delay accounting was on at the fork.
    io_wait_ns,
}

impl Usage {
    #[inline(always)]
    pub fn add(&mut self, other: &Self) {
        self.merge(other, |sum, more| *sum = sum.wrapping_add(more));
    }
}

record! { 64,
    /// Everything that the daemon needs to label a process.
    #[derive(PartialEq, Eq, Hash, Default)]
    pub struct Origin {
        /// The command that it runs, with its ancestry: see [`Command`](crate::Command).
        pub context: u64,
        /// The context of its parent at the fork.
        pub parent_context: u64,
        /// Its cgroup in v2 and in the v1 pids and memory hierarchies; 0 for none.
        pub cgroups: [u64; 3],
        /// The name of last resort, for a context that nothing defines.
        pub comm: [u8; 16],
        pub uid: u32,
        pub kernel_thread: u32,
    }
}

/// Bits of [`Reading::flags`].
pub mod flag {
    /// It has exec'd, so its name is its own.
    pub const EXECED: u8 = 1;
    /// No probe saw its exec: the daemon must define its context from procfs.
    pub const ADOPTED: u8 = 2;
    /// It or an ancestor had an allow-listed variable, so it may be part of a request.
    pub const TAGGED: u8 = 4;
    /// The OOM killer chose it.
    pub const OOM: u8 = 8;
    /// It has ended and waits to be reaped; its usage is complete.
    pub const ZOMBIE: u8 = 16;
}

record! { 144 + size_of::<Usage>(),
    /// The state of a process at one moment. Counters are lower bounds on their final values.
    #[derive(Default)]
    pub struct Reading {
        pub kind: u8,
        pub flags: u8,
        /// As `wait4` reports it; meaningful once `exit_ns` is set.
        pub status: u16,
        pub ppid: u32,
        pub key: Key,
        pub origin: Origin,
        pub usage: Usage,
        pub signals: u64,
        pub time_ns: u64,
        /// 0 while it runs.
        pub exit_ns: u64,
        /// When it came under observation, or 0 if it is to be credited from its birth.
        pub entered_ns: u64,
        pub resident_pages: u64,
        /// Its own peak in its present command; 0 if unknown.
        pub peak_pages: u64,
        /// The daemon counts these two from a sweep's rows. In any other reading they are 0.
        pub threads: u32,
        pub blocked_threads: u32,
    }
}

record! { 24 + 2 * size_of::<Usage>(),
    /// One thread in a sweep. The leader's row is followed by the process's [`Reading`].
    #[derive(Default)]
    pub struct ThreadRow {
        pub kind: u8,
        /// It has not ended. A leader that has stays in the list until the last thread does.
        pub is_alive: u8,
        /// It is in uninterruptible sleep.
        pub is_blocked: u8,
        pub pad: [u8; 5],
        pub key: Key,
        /// The threads that had ended just before this one was read.
        pub ended: Usage,
        pub own: Usage,
    }
}

record! { 56 + size_of::<Reading>(),
    /// A value of the process map.
    pub struct Entry {
        /// The facts that readings start from; also the exit reading, and a parked last one.
        pub reading: Reading,
        /// The `css_set` that `origin.cgroups` was read from.
        pub css_set: u64,
        /// The `self_exec_id` that `origin.context` belongs to. Another value means a missed exec.
        pub exec_id: u64,
        /// `signal->maxrss` at the last exec: that peak belongs to the program before.
        pub inherited_peak_pages: u64,
        pub swept_ns: u64,
        /// When a sweep first saw an exec that no probe had reported.
        pub suspect_ns: u64,
        /// Its CPU time at a second look, after its exit reading; 0 if there was none.
        pub later_runtime_ns: u64,
        // Whole bytes, not bits: different CPUs write them.
        /// The daemon has had a reading, so the rest must reach it under the same key.
        pub reported: u8,
        /// It has left the scope.
        pub outside: u8,
        /// `reading` is its last one, and did not fit in the ring.
        pub parked: u8,
        /// The map was full: this entry lasts for one hook only.
        pub transient: u8,
        /// `reading` is its exit reading, which did not fit in the ring, and no free hook has run.
        pub exit_unsent: u8,
        pub pad: u8,
        /// The last signal that was delivered to its default action.
        pub default_signal: u16,
    }
}

/// How a process ended.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Outcome {
    Success,
    Error,
    Signal,
    Oom,
}

impl Reading {
    #[inline(always)]
    pub fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    /// The signal that ended it, or 0.
    #[inline(always)]
    pub fn fatal_signal(&self) -> u8 {
        (self.status & 0x7f) as u8
    }

    #[inline(always)]
    pub fn outcome(&self) -> Outcome {
        match self.fatal_signal() {
            0 if self.status == 0 => Outcome::Success,
            0 => Outcome::Error,
            9 if self.has(flag::OOM) => Outcome::Oom,
            _ => Outcome::Signal,
        }
    }
}

record! { 56 + size_of::<Usage>(),
    /// The sum of the processes of one [`Origin`] that began and ended while the ring was full.
    #[derive(Default, PartialEq, Eq)]
    pub struct Overflow {
        /// Here `user_ticks_ns` and `system_ticks_ns` hold the split of `runtime_ns` itself.
        pub usage: Usage,
        pub signals: u64,
        pub real_ns: u64,
        pub peak_pages: u64,
        /// By [`Outcome`].
        pub exits: [u64; 4],
    }
}
