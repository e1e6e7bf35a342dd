//! Works out rates, sums and causes from snapshots and from history. Like the ledger, it touches no
//! file or clock.

mod causes;
mod course;
pub mod frame;
pub mod services;
mod total;

pub use course::CourseBuilder;
pub use frame::Frame;
pub use total::Total;
