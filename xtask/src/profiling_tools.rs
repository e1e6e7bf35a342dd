//! What the profiler's tests and benchmarks run and compare it with.

use crate::{cargo, tools};
use anyhow::Result;
use std::path::PathBuf;
use xshell::{Shell, cmd};

/// Debian has 3.1. These are pinned, since the profiler must know each release.
const CONDA_RUBIES: [&str; 4] = ["3.2.2", "3.3.6", "3.4.8", "4.0.6"];

/// Installs what the named test binary needs, and returns the variables through which it finds it.
pub fn for_tests(sh: &Shell, binary: &str) -> Result<Vec<(String, PathBuf)>> {
    match binary {
        "profile" => {
            let packages =
                ["gcc", "libc6-dev", "binutils", "lld", "linux-perf", "strace", "xz-utils"];
            tools::apt_install(sh, &packages)?;
            let go =
                tools::cached(sh, "go", |folder| tools::unpack_deb(sh, "golang-1.19-go", folder))?;
            Ok(vec![("OBSERVER_TEST_GOROOT".into(), go.join("usr/lib/go-1.19"))])
        }
        "history" | "incidents" => {
            tools::apt_install(sh, &["chromium", "sqlite3", "tzdata"]).map(|()| Vec::new())
        }
        "hostile" => tools::apt_install(sh, &["binutils", "xz-utils"]).map(|()| Vec::new()),
        "ruby" => {
            tools::apt_install(sh, &["binutils", "ruby", "ruby-stackprof", "puma"])?;
            Ok(vec![("OBSERVER_TEST_RUBY_3_1".into(), "/usr/bin/ruby3.1".into())])
        }
        _ => Ok(Vec::new()),
    }
}

/// The same for the Rubies that Debian lacks.
pub fn conda_rubies(sh: &Shell) -> Result<Vec<(String, PathBuf)>> {
    let variable = |version: &str| format!("OBSERVER_TEST_RUBY_{}", version[..3].replace('.', "_"));
    CONDA_RUBIES.iter().map(|version| Ok((variable(version), conda_ruby(sh, version)?))).collect()
}

/// Without its dependencies, which include a compiler: the interpreter needs only these.
fn conda_ruby(sh: &Shell, version: &str) -> Result<PathBuf> {
    let packages = ["--no-deps", &format!("ruby={version}"), "gmp", "libxcrypt", "libzlib"];
    Ok(tools::conda(sh, &format!("ruby-{version}"), &packages)?.join("bin/ruby"))
}

#[derive(clap::Args)]
pub struct BenchArgs {
    /// What to measure; each takes about two minutes
    #[arg(value_parser = ["native", "ruby"], default_values = ["native", "ruby"])]
    parts: Vec<String>,
}

pub fn bench(sh: &Shell, args: &BenchArgs) -> Result<()> {
    let observer = cargo::observer(sh)?;
    cmd!(sh, "cargo build --release -p observer-tests --bin profiler-bench --bin workload")
        .run()?;
    for part in &args.parts {
        let workload = observer.with_file_name("workload");
        let mut variables =
            vec![("OBSERVER_BIN".into(), observer.clone()), ("OBSERVER_WORKLOAD".into(), workload)];
        if part == "ruby" {
            let rbspy = tools::conda(sh, "rbspy", &["--no-deps", "rbspy=0.45.0"])?;
            variables.push(("OBSERVER_TEST_RBSPY".into(), rbspy.join("bin/rbspy")));
            variables.extend(for_tests(sh, part)?);
            variables.extend(conda_rubies(sh)?);
        }
        let variables = variables.iter().map(|(name, path)| format!("{name}={}", path.display()));
        let program = observer.with_file_name("profiler-bench");
        tools::as_root(sh).args(variables).arg(program).arg(part).quiet().run()?;
    }
    Ok(())
}
