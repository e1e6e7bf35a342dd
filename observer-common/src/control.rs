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
}

pub const SETTINGS_LEN: usize = Setting::WakeBytes as usize + 1;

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
}

pub const LOSSES_LEN: usize = Loss::ExecMissed as usize + 1;

record! { 88,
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
