//! What accounting reads: the probes, procfs, cgroup files and container runtimes' state.

pub mod capabilities;
pub mod cgroups;
pub mod clock;
mod cmdlines;
pub mod containers;
pub mod cpus;
pub mod delays;
mod details;
pub mod file_worker;
pub mod files;
pub mod machine;
pub mod memory;
mod paths;
pub mod probe;
pub mod procfs;
mod read;
pub mod resource_limits;
mod sources;
pub mod started;
pub mod users;

pub use paths::{Paths, cgroups_under, folder_of};
pub use read::{number_after, read_text, read_up_to};
pub use sources::Sources;
