//! The image, the manifest and the chart under a real kubelet: `cargo xtask test kubernetes`.

mod cluster;
mod daemon_set;
mod manifest;
mod options;
mod upgrade;
