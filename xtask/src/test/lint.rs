//! The checks that run no test.

use super::Report;
use crate::{architecture::Architecture, ebpf, package::chart, tools};
use anyhow::Result;
use xshell::{Shell, cmd};

pub fn run(sh: &Shell, report: &mut Report) {
    report.step("rustfmt", || Ok(cmd!(sh, "cargo fmt --all --check").run()?));
    report.step("probes", || ebpf::check(sh));
    report.step("clippy", || {
        let clippy = cmd!(sh, "cargo clippy --locked --workspace --exclude observer-ebpf");
        Ok(clippy.args(["--all-targets", "--", "-Dwarnings"]).run()?)
    });
    report.step("clippy for arm64", || {
        let clippy = Architecture::Arm64.cargo(sh, "clippy")?.args(["--locked", "--all-targets"]);
        Ok(clippy.args(["-p", "observer", "-p", "observer-tests", "--", "-Dwarnings"]).run()?)
    });
    report.step("shellcheck", || shellcheck(sh));
    report.step("ruff and mypy", || python(sh));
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

/// The programs that the profiler is tried on.
fn python(sh: &Shell) -> Result<()> {
    let folder = tools::conda(sh, "python-lints", &["ruff", "mypy"])?.join("bin");
    let files = cmd!(sh, "git ls-files -z --cached --others --exclude-standard *.py").read()?;
    let files = || files.split_terminator('\0');
    cmd!(sh, "{folder}/ruff check --no-cache").args(files()).run()?;
    Ok(cmd!(sh, "{folder}/mypy --strict --cache-dir=/dev/null").args(files()).run()?)
}
