//! The checks that run no test.

use super::Report;
use crate::{ebpf, package::chart, tools};
use anyhow::Result;
use xshell::{Shell, cmd};

pub fn run(sh: &Shell, report: &mut Report) {
    report.step("rustfmt", || Ok(cmd!(sh, "cargo fmt --all --check").run()?));
    report.step("probes", || ebpf::check(sh));
    report.step("clippy", || {
        let clippy = cmd!(sh, "cargo clippy --locked --workspace --exclude observer-ebpf");
        Ok(clippy.args(["--all-targets", "--", "-Dwarnings"]).run()?)
    });
    report.step("shellcheck", || shellcheck(sh));
    report.step("Helm chart", || chart::check(sh));
}

/// Checks every file that starts as a shell script does.
fn shellcheck(sh: &Shell) -> Result<()> {
    tools::apt_install(sh, &["git", "shellcheck"])?;
    let files = cmd!(sh, "git ls-files -z --cached --others --exclude-standard").read()?;
    let is_script = |file: &&str| {
        let text = sh.read_file(file).unwrap_or_default();
        text.lines().next().is_some_and(|line| line.starts_with("#!") && line.ends_with("sh"))
    };
    Ok(sh.cmd("shellcheck").args(files.split_terminator('\0').filter(is_script)).run()?)
}
