//! The profiler's counters.

use serde::{Deserialize, Serialize};

/// Counts since the start, or a rise in them.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct ProfileCounts {
    /// Samples, by what became of their stacks.
    pub whole: u64,
    pub truncated: u64,
    pub lost: u64,
    /// Samples of a language's runtime that got only native frames, by why.
    pub unknown_version: u64,
    pub unreadable: u64,
    /// Captures that could not start, or that ended with their helper.
    pub failures: u64,
    /// Helper processes that were lost, by why.
    pub crashed: u64,
    pub hung: u64,
    pub out_of_memory: u64,
    /// Profiles of one service each that the store has taken.
    pub pushed: u64,
}

impl ProfileCounts {
    /// Adds the counts of samples, which the helper process passes on.
    pub fn add_samples(&mut self, rise: &Self) {
        self.whole += rise.whole;
        self.truncated += rise.truncated;
        self.lost += rise.lost;
        self.unknown_version += rise.unknown_version;
        self.unreadable += rise.unreadable;
    }
}
