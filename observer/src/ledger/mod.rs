//! Turns readings into totals. It touches no probe, file or clock: time is always an argument.

mod accounts;
mod details;
mod exits;
mod heaviest;
mod keeper;
mod overflow;
mod prepare;
mod processes;
mod ranking;
mod requests;
mod series;
mod shortlist;

pub use accounts::Ledger;
pub use overflow::OverflowSums;
pub use processes::{Credit, Processes, REPORT_WAIT_NS, SweepFilter};
pub use requests::Member;
