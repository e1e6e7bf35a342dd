//! Finds incidents, and who is to blame for each. `docs/incidents.md` has the rules. Like the
//! ledger, it touches no file or clock: times are arguments, on the monotonic clock.
//!
//! ```text
//! Stalls, each second ──▶ detector ◀── Period, each interval ──▶ baseline
//!                            └─▶ evidence ──▶ blame ──▶ Incident ──▶ words
//! ```

mod baseline;
mod blame;
mod detector;
mod evidence;
#[cfg(test)]
mod tests;
pub mod words;

pub use detector::{Detector, Stalls};
