//! The on-CPU profiler.
//!
//! ```text
//! daemon:  routes, recording, background ── Profiler ── supervisor
//!                                  └─▶ history, push        │ socket
//! helper:  sampler ─▶ unwind ─▶ runtimes ─▶ names ─▶ labeller ─▶ Profile ─▶ source_lines ─▶ output
//! ```
//!
//! All that reads other users' files and memory runs in a helper process with a memory limit.
//! Captures share one helper, which exists only while it is needed.

mod background;
mod binaries;
mod budget;
mod daemon;
mod helper;
mod labeller;
mod mapping;
mod model;
mod names;
pub mod output;
mod procs;
mod profiler;
mod push;
mod recording;
mod routes;
mod runtimes;
mod sampler;
mod session;
mod source_lines;
mod stacks;
mod stored;
mod unwind;

pub use daemon::Daemon;
pub use helper::run as run_helper;
pub use model::Profile;
pub use profiler::{Capture, Finished, Profiler, Settings};
pub use routes::router;
pub use sampler::{Clocks, Reads, ring_size};
#[cfg(any(test, fuzzing))]
pub use {
    binaries::fuzz::{parse_binary, parse_dwarf, parse_go_tables, parse_machine_code},
    mapping::Mapping,
    names::parse_perf_map_line,
    runtimes::{detect as detect_interpreter, parse_python_code, parse_ruby_heap},
    sampler::{parse_journal, parse_samples},
};
