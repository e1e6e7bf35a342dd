//! `cargo xtask test`: everything that a change must pass.

mod guests;
mod host;
mod lint;
mod output;
mod programs;
mod shipped;

use crate::{architecture::Architecture, tools::NeedsMicromamba};
use anyhow::{Result, ensure};
use clap::ValueEnum;
use programs::Programs;
use std::time::{Duration, Instant};
use xshell::{Shell, cmd};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// rustfmt, clippy, the committed probe object, shellcheck, ruff, mypy and the Helm chart
    Lint,
    /// The tests inside the crates, which need no privilege
    Unit,
    /// The real binary on this kernel, as root, watching only cgroups that the tests make
    Host,
    /// The real binary in QEMU guests, watching the whole guest
    Guests,
    /// The image and the chart in a guest with a real kubelet. Slow: run only when named
    Kubernetes,
    /// The package over the last release's, and an incident, in a guest. Run only when named
    Upgrade,
    /// Accounting, profiles and the packages, cross-built, in a guest. Slow: run only when named
    Arm64,
    /// The `hostile` tests on this kernel, with inputs ten times as large. Run only when named
    Tenfold,
    /// `cargo install` of the last commit, then tests of what it installs. Run only when named
    Install,
}

#[derive(clap::Args)]
pub struct Args {
    /// The part to run [default: lint, unit, host and guests]
    part: Option<Part>,
    /// Run only the tests whose names contain this
    filter: Option<String>,
    /// Run only this test binary, a folder of tests/tests
    #[arg(long, value_name = "NAME")]
    binary: Option<String>,
    /// Boot only this guest
    #[arg(long, value_name = "NAME", value_parser = guests::names())]
    guest: Option<String>,
    /// Show what passing tests print, such as the figures that they measured
    #[arg(long)]
    nocapture: bool,
    /// Fail, where a step would be skipped for want of micromamba
    #[arg(long)]
    no_skip: bool,
}

impl Args {
    /// The arguments for a test binary.
    fn for_libtest(&self) -> Vec<&str> {
        self.filter.as_deref().into_iter().chain(self.nocapture.then_some("--nocapture")).collect()
    }
}

/// Runs steps to the end, whichever of them fail, and then says how each went.
#[derive(Default)]
struct Report {
    lines: Vec<String>,
    failures: Vec<String>,
    may_skip: bool,
}

impl Report {
    fn step<T>(&mut self, name: &str, step: impl FnOnce() -> Result<T>) -> Option<T> {
        eprintln!("\n=== {name}");
        let (start, result) = (Instant::now(), step());
        self.record(name, start.elapsed(), result)
    }

    fn record<T>(&mut self, name: &str, took: Duration, result: Result<T>) -> Option<T> {
        let missing = result.as_ref().err().and_then(|it| it.downcast_ref::<NeedsMicromamba>());
        let (verdict, cure) = match (&result, missing.filter(|_| self.may_skip)) {
            (Ok(_), _) => ("ok", String::new()),
            (_, Some(missing)) => ("skipped", format!(": {missing}")),
            (Err(error), None) => {
                self.failures.push(format!("{name}: {error:#}"));
                ("FAILED", String::new())
            }
        };
        self.lines.push(format!("{verdict:<7} {:>5} s  {name}{cure}", took.as_secs()));
        result.ok()
    }

    fn finish(self) -> Result<()> {
        eprintln!("\n{}", self.lines.join("\n"));
        let (failed, all) = (self.failures.len(), self.lines.len());
        ensure!(failed == 0, "{failed} of {all} steps failed\n{}", self.failures.join("\n"));
        Ok(())
    }
}

pub fn run(sh: &Shell, args: &Args) -> Result<()> {
    let all = [Part::Lint, Part::Unit, Part::Host, Part::Guests];
    let mut report = Report { may_skip: !args.no_skip, ..Report::default() };
    let mut built = None;
    for &part in if args.part.is_some() { args.part.as_slice() } else { &all } {
        match part {
            Part::Lint => lint::run(sh, &mut report),
            Part::Unit => _ = report.step("unit tests", || unit(sh, args)),
            Part::Install => _ = report.step("cargo install", || shipped::cargo_install(sh, args)),
            Part::Tenfold => {
                let build = || Programs::build(sh, Architecture::Amd64, &["hostile"]);
                if let Some(mut programs) = report.step("release build", build) {
                    programs.scale = 10;
                    host::run(sh, &programs, args, &mut report);
                }
            }
            Part::Arm64 => {
                let build =
                    || Programs::build(sh, Architecture::Arm64, &guests::ARM64[0].binaries());
                if let Some(programs) = report.step("release build for arm64", build) {
                    guests::run(sh, (guests::ARM64, 1), &programs, args, &mut report)?;
                }
            }
            Part::Host | Part::Guests | Part::Upgrade | Part::Kubernetes => {
                let build =
                    || Programs::build(sh, Architecture::Amd64, args.binary.as_deref().as_slice());
                let programs = built.get_or_insert_with(|| report.step("release build", build));
                let Some(programs) = programs else { continue };
                match part {
                    Part::Host => host::run(sh, programs, args, &mut report),
                    // Such a guest seldom keeps both of its CPUs busy, but a cluster does.
                    Part::Guests => {
                        guests::run(sh, (guests::GUESTS, 2), programs, args, &mut report)?
                    }
                    Part::Upgrade => {
                        guests::run(sh, (guests::UPGRADES, 1), programs, args, &mut report)?
                    }
                    _ => guests::run(sh, (guests::CLUSTERS, 1), programs, args, &mut report)?,
                }
            }
        }
    }
    report.finish()
}

fn unit(sh: &Shell, args: &Args) -> Result<()> {
    let cargo = cmd!(sh, "cargo test --workspace --exclude observer-ebpf --exclude observer-tests");
    output::follow(cargo.args(["--no-fail-fast", "--"]).args(args.for_libtest()))
}
