//! What is shipped: a Debian package, an OCI image and a Helm chart, from the files in `deploy`.

pub mod chart;
pub mod deb;
pub mod image;

use crate::{architecture::Architecture, tools::target_dir};
use anyhow::Result;
use std::path::PathBuf;
use xshell::Shell;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Where finished packages go.
fn dist(sh: &Shell) -> Result<PathBuf> {
    Ok(sh.create_dir(target_dir().join("dist"))?)
}

#[derive(clap::Args)]
pub struct Args {
    #[arg(default_values = ["amd64", "arm64"])]
    architectures: Vec<Architecture>,
}

impl Args {
    /// Prints the path of each.
    pub fn build(
        &self,
        sh: &Shell,
        build: fn(&Shell, Architecture) -> Result<PathBuf>,
    ) -> Result<()> {
        self.architectures
            .iter()
            .try_for_each(|it| build(sh, *it).map(|path| println!("{}", path.display())))
    }
}
