//! `cargo xtask bench` and `cargo xtask soak`: the measurements in docs/performance.md.

use crate::{
    cargo,
    guest::{Cgroups, Kernel, Machine, Payload},
    tools,
};
use anyhow::Result;
use clap::ValueEnum;
use std::process::Stdio;
use xshell::{Shell, cmd};

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Part {
    /// Probe time, daemon CPU and memory in a storm of `true`
    Storm,
    /// CPU with 1,000 idle processes, beside process-exporter
    Idle,
    /// Start to ready
    Start,
    /// Scrapes with many label sets, processes or cgroups, and with ten times as many
    Scale,
    /// CPU, memory and disk for history, and the time to read 14 days of it
    History,
    /// History beside atop's, of the same storm in a guest
    Atop,
    /// Reported CPU by lifetime, beside process-exporter; redraws docs/accuracy.svg
    Accuracy,
}

#[derive(clap::Args)]
pub struct Args {
    /// What to measure [default: all of it, in about half an hour]
    parts: Vec<Part>,
}

#[derive(clap::Args)]
pub struct SoakArgs {
    #[arg(default_value_t = 1_000_000)]
    processes: u64,
}

pub fn run(sh: &Shell, args: &Args) -> Result<()> {
    let exporter = tools::cached(sh, "process-exporter", |folder| {
        tools::unpack_deb(sh, "prometheus-process-exporter", folder)
    })?;
    let exporter = exporter.join("usr/bin/prometheus-process-exporter");
    tools::apt_install(sh, &["sqlite3"])?;
    let mut command = build(sh)?;
    command.insert(0, format!("OBSERVER_PROCESS_EXPORTER={}", exporter.display()));
    let parts = if args.parts.is_empty() { Part::value_variants() } else { &args.parts };
    for part in parts {
        let name = format!("{part:?}").to_lowercase();
        println!("\n=== {name}");
        if *part == Part::Atop {
            beside_atop(sh)?;
            continue;
        }
        let plot = (*part == Part::Accuracy).then_some("docs/accuracy.svg");
        tools::as_root(sh).args(&command).arg(name).args(plot).quiet().run()?;
    }
    Ok(())
}

fn beside_atop(sh: &Shell) -> Result<()> {
    let mut payload = Payload::new(sh, "atop")?;
    let unpacked = tools::cached(sh, "atop", |folder| {
        ["atop", "sqlite3", "libsqlite3-0", "libreadline8"]
            .iter()
            .try_for_each(|package| tools::unpack_deb(sh, package, folder))
    })?;
    let unpacked = payload.add("unpacked", &unpacked)?;
    let observer = cargo::observer(sh)?;
    let bench = payload.add("bin/bench", &observer.with_file_name("bench"))?;
    payload.export("OBSERVER_BIN", &payload.add("bin/observer", &observer)?);
    payload.export("OBSERVER_TEST_GUEST", "1");
    let script = format!(
        "export PATH=$PATH:{unpacked}/usr/bin LD_LIBRARY_PATH=$(echo {unpacked}/{{usr/,}}lib/*-gnu | tr ' ' :)
        {bench} atop"
    );
    Machine::new(Kernel::Linux6_12, Cgroups::V2)
        .prepare(sh, payload, &script)?
        .run(Stdio::inherit())
}

pub fn soak(sh: &Shell, args: &SoakArgs) -> Result<()> {
    let command = build(sh)?;
    Ok(tools::as_root(sh)
        .args(command)
        .args(["soak", &args.processes.to_string()])
        .quiet()
        .run()?)
}

/// The words after `env` that start the `bench` program.
fn build(sh: &Shell) -> Result<Vec<String>> {
    let observer = cargo::observer(sh)?;
    cmd!(sh, "cargo build --release --package observer-tests --bin bench --bin workload").run()?;
    Ok(vec![
        format!("OBSERVER_BIN={}", observer.display()),
        format!("OBSERVER_WORKLOAD={}", observer.with_file_name("workload").display()),
        observer.with_file_name("bench").display().to_string(),
    ])
}
