//! How the helper's memory is shared out.
//!
//! The shares add up to more than the whole, since they are seldom all full at once. If they are,
//! an allocation fails and the helper ends.

use serde::{Deserialize, Serialize};

/// The bytes that the helper may allocate.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Budget(pub usize);

impl Budget {
    /// The unwind tables and symbols of all binaries.
    pub fn binaries(self) -> usize {
        self.0 / 16 * 5
    }

    /// What is read of one binary and its debug files, and what is kept of it.
    pub fn one_binary(self) -> usize {
        self.0 / 4
    }

    /// The stacks of all the profiles that are being taken.
    pub fn stacks(self) -> usize {
        self.0 / 16 * 3
    }

    /// Writing one profile in one format.
    pub fn rendering(self) -> usize {
        self.0 / 16 * 3
    }

    /// Each of: mappings, perf maps, a runtime's names, samples that wait for an exec, and those
    /// that wait for a name.
    pub fn cache(self) -> usize {
        self.0 / 16
    }
}
