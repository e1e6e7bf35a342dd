//! The on-CPU profiler.
//!
//! ```text
//! daemon:  routes, recording ── Profiler ── supervisor
//!                                               │ socket
//! helper:  sampler ─▶ unwind ─▶ runtimes ─▶ names ─▶ labeller ─▶ Profile ─▶ output
//! ```
//!
//! All that reads other users' files and memory runs in a helper process with a memory limit.
//! Captures share one helper, which exists only while it is needed.

mod allowance;
mod binaries;
mod budget;
mod daemon;
mod filter;
mod helper;
mod labeller;
mod mapping;
mod model;
mod names;
pub mod output;
mod procs;
mod profiler;
mod recording;
mod routes;
mod runtimes;
mod sampler;
mod session;
mod stacks;
mod unwind;

pub use daemon::Daemon;
pub use filter::Filter;
pub use helper::run as run_helper;
pub use profiler::{Capture, Finished, Profiler, Settings};
pub use routes::router;
pub use sampler::{Reads, ring_size};
#[cfg(any(test, fuzzing))]
pub use {
    binaries::fuzz::parse_binary,
    mapping::Mapping,
    names::parse_perf_map_line,
    runtimes::{detect as detect_interpreter, parse_ruby_heap},
    sampler::{parse_journal, parse_samples},
};
