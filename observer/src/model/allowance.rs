//! Bounds the rate of costly work, such as parsing hostile files.

use super::time::SECOND_NS;

/// How much may be spent at once, and then each second.
pub type Rate = (u64, u64);

/// A token bucket.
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

    /// Spends `amount` if that much is left.
    pub fn take(&mut self, amount: u64, rate: Rate, time_ns: u64) -> bool {
        let is_enough = amount <= self.left(rate, time_ns);
        self.spent += if is_enough { amount } else { 0 };
        is_enough
    }
}
