//! Settings that the daemon gives the probes, and the counters that it reads back.

/// Indexes of the `SETTINGS` array, which is fixed at load.
#[derive(Clone, Copy)]
pub enum Setting {
    /// Processes born before this get a baseline and no credit for their past.
    StartedNs,
    /// Keys the context hash, so that nobody can craft a collision.
    Seed,
    /// Whether `--cgroup` was given.
    Scoped,
    /// Wake the daemon once this many bytes wait in the ring.
    WakeBytes,
    /// The size of each pool of working spaces.
    PoolSlots,
    /// Where a task's kernel stack has its user registers; 0 if there is a helper for that.
    RegistersInStack,
    /// From one word of thread-local storage to the next, going away from the thread pointer.
    StorageStep,
}

pub const SETTINGS_LEN: usize = Setting::StorageStep as usize + 1;

/// Indexes of the `ORDERS` map, which the daemon changes while the probes run.
#[derive(Clone, Copy)]
pub enum Order {
    /// Bits of [`wanted`].
    Wanted,
    /// Rises before the daemon forgets commands. Within a round, one need be sent only once.
    Round,
}

/// What the config has a use for, besides command lines.
pub mod wanted {
    pub const ENVIRONMENT: u32 = 1;
    pub const CWD: u32 = 2;
}

/// Detail that a probe had to give up.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Loss {
    RingFull,
    ProcessMapFull,
    CommandMapFull,
    OverflowMapFull,
    CgroupMapFull,
    CgroupPathTruncated,
    ArgumentsTruncated,
    EnvironmentTruncated,
    ExecMissed,
    ThreadsTruncated,
}

pub const LOSSES_LEN: usize = Loss::ThreadsTruncated as usize + 1;

record! { 96,
    /// The one value of the `STATE` map, which only the probes write.
    #[derive(Default)]
    pub struct State {
        /// By [`Loss`].
        pub losses: [u64; LOSSES_LEN],
        /// When the process map last refused an entry.
        pub map_full_ns: u64,
        /// When the daemon last had a reading of a process that has no entry.
        pub transient_reported_ns: u64,
    }
}
