//! The on-CPU profiler.
//!
//! ```text
//! daemon:  routes, recording ── Profiler ── supervisor
//!                                               │ socket
//! helper:  sampler ── native ── interpreters ── labeller ── session ── Profile ── output
//! ```
//!
//! All that reads other users' files and memory runs in a helper process with a memory limit.
//! Captures share one helper, which exists only while it is needed.

mod budget;
mod daemon;
mod helper;
mod interpreters;
mod labeller;
mod model;
mod native;
pub mod output;
mod procs;
mod profiler;
mod recording;
mod routes;
mod sampler;
mod session;

pub use daemon::Daemon;
pub use helper::run as run_helper;
pub use profiler::{Capture, Finished, Profiler, Settings};
pub use routes::router;
pub use sampler::Reads;
#[cfg(any(test, fuzzing))]
pub use {
    interpreters::parse_ruby_heap,
    native::fuzz::{parse_binary, parse_listing},
    sampler::{parse_journal, parse_samples},
};

use crate::model::Labels;
use serde::{Deserialize, Serialize};

/// The size of the sample ring. It is fixed when the probes load, so a daemon that may never be
/// asked for a profile keeps a smaller one than where profiles are `expected`.
pub fn ring_size(expected: bool) -> u32 {
    let cpus = sampler::online_cpus().map_or(1, |cpus| cpus.len() as u32);
    let size = (cpus << 18).next_power_of_two().clamp(8 << 20, 16 << 20);
    if expected { size } else { size / 4 }
}

/// Which samples a capture keeps. What is `None` matches all.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Filter {
    pub pid: Option<u32>,
    pub service: Option<String>,
    pub cmd: Option<String>,
    pub subcmd: Option<String>,
}

impl Filter {
    fn wants_process(&self, pid: u32) -> bool {
        self.pid.is_none_or(|wanted| wanted == pid)
    }

    fn wants(&self, labels: &Labels) -> bool {
        let is = |wanted: &Option<String>, value: &str| wanted.as_ref().is_none_or(|w| w == value);
        is(&self.service, &labels.service.service_name)
            && is(&self.cmd, &labels.cmd)
            && is(&self.subcmd, &labels.subcmd)
    }
}
