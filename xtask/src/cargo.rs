//! Builds the release programs that are run, tested and shipped, and says where they are.

use crate::{ebpf, tools::target_dir};
use anyhow::{Context, Result};
use serde_json::Value;
use std::{collections::BTreeMap, path::PathBuf};
use xshell::{Shell, cmd};

/// The `observer` binary, built as `cargo build --release` builds it.
pub fn observer(sh: &Shell) -> Result<PathBuf> {
    ebpf::build_if_stale(sh)?;
    cmd!(sh, "cargo build --release").run()?;
    Ok(target_dir().join("release/observer"))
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
    pub fn build(sh: &Shell, names: &[&str]) -> Result<Self> {
        let messages = cmd!(sh, "cargo test --release --package observer-tests --no-run")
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
