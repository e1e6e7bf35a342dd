//! Names containers and pods from the files that their runtimes keep: no API and no socket.

mod docker;
mod files;
mod kubernetes;
mod lookups;
mod podman;
mod state_file;

pub use files::RuntimeFiles;
pub use lookups::{Lookups, look_up};

#[cfg(test)]
mod tests;
