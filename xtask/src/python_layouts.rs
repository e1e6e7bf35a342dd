//! Writes the profiler's table of Python's offsets, from the headers of conda-forge's builds.

use crate::{
    profiling_tools::{PYTHON_MINORS, conda_python},
    tools,
};
use anyhow::{Context, Result};
use std::collections::BTreeMap;
use xshell::{Shell, cmd};

const TABLE: &str = "observer/src/profile/runtimes/python/layouts.tsv";
const PREAMBLE: &str = "\
# Written by `cargo xtask python-layouts`. observer-common/src/python.rs explains the rows.
# @N stands for the word at offset N of the binary's _PyRuntime.";

pub fn write(sh: &Shell) -> Result<()> {
    tools::apt_install(sh, &["gcc", "libc6-dev"])?;
    let work = sh.create_temp_dir()?;
    let (program, mut rows) = (work.path().join("layout"), BTreeMap::new());
    for (at, minor) in PYTHON_MINORS.enumerate() {
        let headers =
            conda_python(sh, &format!("3.{minor}"))?.join(format!("include/python3.{minor}"));
        let changed =
            || format!("Python 3.{minor} has changed in a way that the profiler must be taught");
        cmd!(sh, "gcc -w -I{headers} -I{headers}/internal xtask/src/python_layouts.c -o {program}")
            .run()
            .with_context(changed)?;
        let printed = sh.cmd(&program).read().with_context(changed)?;
        for (name, value) in printed.lines().filter_map(|line| line.split_once(' ')) {
            let zeros = || vec!["0".to_owned(); PYTHON_MINORS.count()];
            rows.entry(name.to_owned()).or_insert_with(zeros)[at] = value.to_owned();
        }
    }
    let rows: String =
        rows.iter().map(|(name, it)| format!("{name}\t{}\n", it.join("\t"))).collect();
    Ok(sh.write_file(TABLE, format!("{PREAMBLE}\n{rows}"))?)
}
