//! Carries events from the sources to the core, and the core's questions back.
//!
//! One thread does that, and owns the probes. It reads their ring and maps, but no file: workers
//! do, so that nothing slow can hold up the ring. Other threads reach it through a [`Handle`].

mod core;
mod event_loop;
mod handle;
mod mailbox;
mod start;

pub use handle::Handle;
pub use mailbox::{Freshness, Interval, Reload};
pub use start::{Options, start};
