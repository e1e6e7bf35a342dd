//! The profiler's helper process, and how the daemon starts it, talks to it and watches it.

mod child;
mod link;
mod protocol;
mod spawn;
mod supervisor;

pub use child::run;
pub use link::{Helper, Progress};
pub use protocol::{Reply, Request, Setup};
pub use supervisor::start;
