//! Bounds the rate at which hostile files are parsed.

use crate::model::SECOND_NS;

/// The bytes that may be parsed at once, and then each second.
pub type Rate = (u64, u64);

/// A token bucket of bytes.
#[derive(Default)]
pub struct Allowance {
    pub spent: u64,
    at_ns: u64,
}

impl Allowance {
    pub fn left(&mut self, (burst, per_second): Rate, time_ns: u64) -> u64 {
        let seconds = time_ns.saturating_sub(self.at_ns) / SECOND_NS;
        self.spent = self.spent.saturating_sub(seconds * per_second);
        self.at_ns += seconds * SECOND_NS;
        burst.saturating_sub(self.spent)
    }

    /// Spends `bytes` if that many are left.
    pub fn take(&mut self, bytes: u64, rate: Rate, time_ns: u64) -> bool {
        let is_enough = bytes <= self.left(rate, time_ns);
        self.spent += if is_enough { bytes } else { 0 };
        is_enough
    }
}
