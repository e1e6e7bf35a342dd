//! The black-box tests on the running kernel. Those that need a guest are `#[ignore]`d.

use super::{
    Args, Report, output,
    programs::{Programs, has_test},
};
use crate::profiling_tools;
use anyhow::bail;
use xshell::Shell;

/// The path of each test of Ruby has one of these, by where its Ruby comes from.
const CONDA: &str = "conda::";
const DEBIAN: &str = "debian::";

pub fn run(sh: &Shell, programs: &Programs, args: &Args, report: &mut Report) {
    // As under `cargo test`, a test starts in its package's folder.
    let _inside = sh.push_dir("tests");
    let filter = args.filter.as_deref().unwrap_or_default();
    // A binary that cannot list its tests is run, so that it fails.
    let is_chosen = |binary| has_test(sh, binary, filter).unwrap_or(true);
    let chosen: Vec<_> = programs.tests.iter().filter(|(_, binary)| is_chosen(binary)).collect();
    if chosen.is_empty() {
        report.step::<()>("this kernel", || bail!("no test matches {filter:?}"));
    }
    for (name, binary) in chosen {
        let tests = || programs.on_host(sh, name);
        report.step(&format!("this kernel: {name}"), || {
            output::follow(tests()?.arg(binary).args(args.for_libtest()).args(["--skip", CONDA]))
        });
        if name == "ruby" {
            report.step("this kernel: ruby from conda-forge", || {
                let rubies = profiling_tools::conda_rubies(sh)?.into_iter();
                let variables = rubies.map(|(name, path)| format!("{name}={}", path.display()));
                let tests = tests()?.args(variables).arg(binary).args(args.for_libtest());
                output::follow(tests.args(["--skip", DEBIAN]))
            });
        }
    }
}
