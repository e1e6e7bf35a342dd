//! The black-box tests on the running kernel. Those that need a guest are `#[ignore]`d.

use super::{Args, Report, output, programs::Programs};
use xshell::Shell;

pub fn run(sh: &Shell, programs: &Programs, args: &Args, report: &mut Report) {
    // As under `cargo test`, a test starts in its package's folder.
    let _inside = sh.push_dir("tests");
    for (name, binary) in &programs.tests {
        report.step(&format!("this kernel: {name}"), || {
            output::follow(programs.on_host(sh, name)?.arg(binary).args(args.for_libtest()))
        });
    }
}
