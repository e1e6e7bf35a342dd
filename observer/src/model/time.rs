//! Times are whole nanoseconds until they are shown.

pub const MILLISECOND_NS: u64 = 1_000_000;
pub const SECOND_NS: u64 = 1_000_000_000;

pub fn seconds(ns: u64) -> f64 {
    ns as f64 / SECOND_NS as f64
}

pub fn nanos(duration: std::time::Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}
