//! `cargo xtask bench` and `cargo xtask soak`: the measurements in docs/performance.md.

use crate::{
    cargo,
    guest::{Cgroups, Kernel, Machine, Payload},
    released, tools,
};
use anyhow::Result;
use clap::ValueEnum;
use std::process::Stdio;
use xshell::{Shell, cmd};

const PACKAGES: &[&str] = &["sqlite3", "git", "xz-utils"];

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Part {
    /// Probe time, daemon CPU and memory in a storm of `true`, beside the last release
    Storm,
    /// The CPU time of a sweep for each thread, beside the last release
    Sweep,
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
    /// How often a planted cause comes first, in a guest
    Incidents,
    /// CPU, memory and disk for continuous profiles
    Continuous,
    /// Reported CPU by lifetime, beside process-exporter; redraws docs/accuracy.svg
    Accuracy,
}

#[derive(clap::Args)]
pub struct Args {
    /// What to measure [default: all of it, in about 45 minutes]
    parts: Vec<Part>,
}

#[derive(clap::Args)]
pub struct SoakArgs {
    #[arg(default_value_t = 1_000_000)]
    processes: u64,
    /// In place of that, profile healthy load for so many minutes; it must give no incident
    #[arg(long, value_name = "MINUTES", conflicts_with = "processes")]
    steady: Option<u64>,
}

pub fn run(sh: &Shell, args: &Args) -> Result<()> {
    let exporter = tools::exporter(sh, "process-exporter")?;
    tools::apt_install(sh, PACKAGES)?;
    let mut command = build(sh)?;
    command.insert(0, format!("OBSERVER_PROCESS_EXPORTER={}", exporter.display()));
    let parts = if args.parts.is_empty() { Part::value_variants() } else { &args.parts };
    if parts.iter().any(|part| matches!(part, Part::Storm | Part::Sweep)) {
        let binary = released::build(sh)?.join("observer");
        command.insert(0, format!("OBSERVER_RELEASED_BIN={}", binary.display()));
    }
    for part in parts {
        let name = format!("{part:?}").to_lowercase();
        println!("\n=== {name}");
        if matches!(part, Part::Atop | Part::Incidents) {
            in_guest(sh, &name)?;
            continue;
        }
        let plot = (*part == Part::Accuracy).then_some("docs/accuracy.svg");
        tools::as_root(sh).args(&command).arg(name).args(plot).quiet().run()?;
    }
    Ok(())
}

fn in_guest(sh: &Shell, part: &str) -> Result<()> {
    let (mut payload, observer) = (Payload::new(sh, part)?, cargo::observer(sh)?);
    let unpacked = tools::cached(sh, "atop", |folder| {
        ["atop", "sqlite3", "libsqlite3-0", "libreadline8"]
            .iter()
            .try_for_each(|package| tools::unpack_deb(sh, package, folder))
    })?;
    let unpacked = payload.add("unpacked", &unpacked)?;
    for (variable, name) in [("OBSERVER_BIN", "observer"), ("OBSERVER_WORKLOAD", "workload")] {
        payload.export(
            variable,
            &payload.add(&format!("bin/{name}"), &observer.with_file_name(name))?,
        );
    }
    payload.export("OBSERVER_TEST_GUEST", "1");
    payload.export(
        "LD_LIBRARY_PATH",
        &format!("{unpacked}/lib/x86_64-linux-gnu:{unpacked}/usr/lib/x86_64-linux-gnu"),
    );
    let bench = payload.add("bin/bench", &observer.with_file_name("bench"))?;
    let machine = Machine { minutes: 30, ..Machine::new(Kernel::Linux6_12, Cgroups::V2) };
    machine
        .prepare(sh, payload, &format!("PATH=$PATH:{unpacked}/usr/bin {bench} {part}"))?
        .run(Stdio::inherit())
}

pub fn soak(sh: &Shell, args: &SoakArgs) -> Result<()> {
    tools::apt_install(sh, PACKAGES)?;
    let (name, size) = args.steady.map_or(("soak", args.processes), |minutes| ("steady", minutes));
    Ok(tools::as_root(sh).args(build(sh)?).args([name, &size.to_string()]).quiet().run()?)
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
