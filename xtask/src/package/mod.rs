//! What is shipped: a Debian package, an OCI image and a Helm chart, from the files in `deploy`.

pub mod chart;
pub mod deb;
pub mod image;

use crate::tools::target_dir;
use anyhow::Result;
use std::path::PathBuf;
use xshell::{Shell, cmd};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Where finished packages go.
fn dist(sh: &Shell) -> Result<PathBuf> {
    Ok(sh.create_dir(target_dir().join("dist"))?)
}

/// Debian and OCI agree on `amd64` and `arm64`.
fn architecture(sh: &Shell) -> Result<String> {
    Ok(cmd!(sh, "dpkg --print-architecture").read()?)
}
