//! Builds the release programs that are run, tested and shipped, and says where they are.

use crate::{architecture::Architecture, ebpf};
use anyhow::{Context, Result};
use serde_json::Value;
use std::{collections::BTreeMap, path::PathBuf};
use xshell::Shell;

/// The `observer` binary for this machine.
pub fn observer(sh: &Shell) -> Result<PathBuf> {
    observer_for(sh, Architecture::Amd64)
}

/// As `cargo build --release` builds it, but linked against an older C library.
pub fn observer_for(sh: &Shell, architecture: Architecture) -> Result<PathBuf> {
    ebpf::build_if_stale(sh)?;
    let cargo = architecture.cargo(sh, "rustc")?.args(["--release", "--package", "observer", "--"]);
    cargo.args(architecture.link_flags(sh)?).quiet().run()?;
    Ok(architecture.release_folder().join("observer"))
}

/// The executables of the `observer-tests` package, by name.
#[derive(Default)]
pub struct TestPrograms {
    pub tests: BTreeMap<String, PathBuf>,
    /// What the tests run and measure, such as `workload`.
    pub subjects: BTreeMap<String, PathBuf>,
}

impl TestPrograms {
    /// Builds the named test binaries, or all of them if none is named.
    pub fn build(sh: &Shell, architecture: Architecture, names: &[&str]) -> Result<Self> {
        let messages = (architecture.cargo(sh, "test")?)
            .args(["--release", "--package", "observer-tests", "--no-run"])
            .args(names.iter().flat_map(|name| ["--test", name]))
            .arg("--message-format=json-render-diagnostics")
            .read()?;
        let mut programs = Self::default();
        for line in messages.lines() {
            let message: Value = serde_json::from_str(line).context("reading cargo's output")?;
            let target = &message["target"];
            let (Some(name), Some(path)) =
                (target["name"].as_str(), message["executable"].as_str())
            else {
                continue;
            };
            let is_test = message["profile"]["test"] == true;
            let table = if is_test { &mut programs.tests } else { &mut programs.subjects };
            table.insert(name.to_owned(), path.into());
        }
        Ok(programs)
    }
}
