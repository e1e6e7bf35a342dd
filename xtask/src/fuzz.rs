//! `cargo xtask fuzz`: runs libFuzzer over `observer/src/fuzz`, on stable Rust.

use crate::tools::{self, target_dir};
use anyhow::{Context, Result};
use xshell::{Shell, cmd};

/// Only our own crate is instrumented: the libraries have fuzzers of their own.
const COVERAGE: [&str; 7] = [
    "-Copt-level=1",
    "-Cdebug-assertions",
    "-Cpasses=sancov-module",
    "-Cllvm-args=-sanitizer-coverage-level=4",
    "-Cllvm-args=-sanitizer-coverage-inline-8bit-counters",
    "-Cllvm-args=-sanitizer-coverage-pc-table",
    "-Cllvm-args=-sanitizer-coverage-trace-compares",
];

#[derive(clap::Args)]
pub struct Args {
    /// How long to fuzz for
    #[arg(default_value_t = 300)]
    seconds: u32,
}

pub fn run(sh: &Shell, args: &Args) -> Result<()> {
    if !tools::on_path("c++") {
        tools::apt_install(sh, &["g++"])?;
    }
    cmd!(sh, "cargo rustc --package observer --bin observer --features fuzz -- --cfg=fuzzing")
        .args(COVERAGE)
        .run()?;
    let (fuzzer, corpus) =
        (target_dir().join("debug/observer"), sh.create_dir(target_dir().join("corpus"))?);
    let limit = format!("-max_total_time={}", args.seconds);
    cmd!(sh, "{fuzzer} {limit} -timeout=10 -max_len=1024 -verbosity=0 -print_final_stats=1")
        .arg("-artifact_prefix=observer/data/fuzz/")
        .args([corpus.as_os_str(), "observer/data/fuzz".as_ref()])
        .run()
        .context("the input is now in observer/data/fuzz, where the unit tests replay it")
}
