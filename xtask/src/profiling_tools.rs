//! What the profiler's tests and benchmarks run and compare it with.

use crate::{cargo, tools};
use anyhow::Result;
use std::{env, ops::RangeInclusive, path::PathBuf};
use xshell::{Shell, cmd};

/// Debian has 3.1. These are pinned, since the profiler must know each release.
const CONDA_RUBIES: [&str; 4] = ["3.2.2", "3.3.6", "3.4.8", "4.0.6"];
/// Of Python 3. The profiler goes by the minor version, so each is its latest patch release.
pub const PYTHON_MINORS: RangeInclusive<u32> = 9..=15;
/// Go's tables change at 1.18 and 1.20, its threads at 1.25, and its sections at 1.26.
/// `OBSERVER_TEST_GO` can name others, with commas between them.
const GO_RELEASES: &str = "1.18,1.26";

/// Installs what the named test binary needs, and returns the variables through which it finds it.
pub fn for_tests(sh: &Shell, binary: &str) -> Result<Vec<(String, PathBuf)>> {
    match binary {
        "profile" => {
            let packages =
                ["gcc", "libc6-dev", "binutils", "lld", "linux-perf", "strace", "xz-utils"];
            tools::apt_install(sh, &packages)?;
            tools::apt_install(sh, &["g++", "dwz"])?;
            if cfg!(target_arch = "x86_64") {
                tools::apt_install(sh, &["lib32gcc-12-dev", "libc6-dev-i386", "musl-tools"])?;
            }
            let rustc = PathBuf::from(cmd!(sh, "rustc --print sysroot").read()?).join("bin/rustc");
            let go =
                tools::cached(sh, "go", |folder| tools::unpack_deb(sh, "golang-1.19-go", folder))?;
            Ok(vec![
                ("OBSERVER_TEST_GOROOT".into(), go.join("usr/lib/go-1.19")),
                ("OBSERVER_TEST_RUSTC".into(), rustc),
            ])
        }
        "languages" => languages(sh),
        "migration" => {
            Ok(vec![("OBSERVER_NODE_EXPORTER".into(), tools::exporter(sh, "node-exporter")?)])
        }
        "servers" => Ok(vec![("OBSERVER_TEST_SERVERS".into(), crate::servers::unpack(sh)?)]),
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

fn languages(sh: &Shell) -> Result<Vec<(String, PathBuf)>> {
    tools::apt_install(
        sh,
        &["gcc", "lld", "python3-dev", "python3-gunicorn", "nodejs", "default-jdk-headless"],
    )?;
    let python = |version: &str| anyhow::Ok(conda_python(sh, version)?.join("bin/python3"));
    let pythons = PYTHON_MINORS.map(|minor| python(&format!("3.{minor}")));
    let releases = env::var("OBSERVER_TEST_GO").unwrap_or(GO_RELEASES.into());
    let go = |it| {
        anyhow::Ok(
            tools::conda(sh, &format!("go-{it}"), &["--no-deps", &format!("go={it}")])?.join("go"),
        )
    };
    let joined = |paths: Result<Vec<PathBuf>>| anyhow::Ok(env::join_paths(paths?)?.into());
    Ok(vec![
        ("OBSERVER_TEST_PYTHONS".into(), joined(pythons.collect())?),
        ("OBSERVER_TEST_FREE_THREADED".into(), python("3.14t")?),
        ("OBSERVER_TEST_GOROOTS".into(), joined(releases.split(',').map(go).collect())?),
        py_spy(sh)?,
    ])
}

fn py_spy(sh: &Shell) -> Result<(String, PathBuf)> {
    let prefix = tools::conda(sh, "py-spy", &["py-spy=0.4"])?;
    Ok(("OBSERVER_TEST_PY_SPY".into(), prefix.join("bin/py-spy")))
}

/// Its prefix. A `t` after the version asks for the free-threaded build.
pub fn conda_python(sh: &Shell, version: &str) -> Result<PathBuf> {
    let (number, digits) = (version.trim_end_matches('t'), version.replace('.', ""));
    let is_early = number[2..].parse::<u32>()? < 13;
    let build = if is_early { "cpython".to_owned() } else { format!("cp{digits}") };
    tools::conda(
        sh,
        &format!("python-{version}"),
        &["--no-deps", &format!("python={number}=*_{build}"), "libzlib"],
    )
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
    #[arg(value_parser = ["native", "ruby", "python"], default_values = ["native", "ruby", "python"])]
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
        if part == "python" {
            tools::apt_install(sh, &["python3"])?;
            variables.push(py_spy(sh)?);
        }
        let variables = variables.iter().map(|(name, path)| format!("{name}={}", path.display()));
        let program = observer.with_file_name("profiler-bench");
        tools::as_root(sh).args(variables).arg(program).arg(part).quiet().run()?;
    }
    Ok(())
}
