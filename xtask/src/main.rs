//! `cargo xtask`: builds, tests, packages and measures observer. See docs/development.md.

mod architecture;
mod bench;
mod cargo;
mod debian;
mod ebpf;
mod fuzz;
mod guest;
mod letter_pairs;
mod package;
mod profiling_tools;
mod python_layouts;
mod released;
mod ruby_layouts;
mod run;
mod servers;
mod test;
mod tools;

use anyhow::Result;
use clap::Parser;
use std::{env, process::ExitCode};
use xshell::Shell;

/// Builds, tests, packages and measures observer. Each task installs what it needs.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Compile the kernel probes into observer/bpf/probes.o
    BuildEbpf,
    /// Build, then start `observer serve`, through sudo if need be
    Run(run::Args),
    /// Run the lints and the tests: all of them, or a part
    Test(test::Args),
    /// Boot a throw-away QEMU guest that has observer, and run a command or a shell in it
    Guest(guest::Args),
    /// Measure cost and accuracy, beside process-exporter and with no observer
    Bench(bench::Args),
    /// Run a million processes with churning names under 20 scrapers, and check totals and memory
    Soak(bench::SoakArgs),
    /// Search for inputs that break the parsers
    Fuzz(fuzz::Args),
    /// Build the Debian package into target/dist
    Deb(package::Args),
    /// Build the OCI image into target/dist, with no container engine
    Image(package::Args),
    /// Generate deploy/kubernetes/observer.yaml from the Helm chart
    Manifest,
    /// Measure what profiling costs, for native code, Ruby and Python
    BenchProfiler(profiling_tools::BenchArgs),
    /// Write the table that the profiler reads each version of Python by
    PythonLayouts,
    /// Print the table that tells random letters from chosen ones, given names on stdin
    LetterPairs,
    /// Add versions of Ruby to the table that the profiler reads them by
    RubyLayouts(ruby_layouts::Args),
}

fn main() -> ExitCode {
    forget_own_package();
    let Err(error) = perform(Task::parse()) else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

/// `cargo run` describes xtask in the environment. ring's build script watches those variables, so
/// with them our builds and a plain `cargo build` would each make the other start over.
#[expect(unsafe_code, reason = "every cargo that a task starts must lack them")]
fn forget_own_package() {
    let names = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    for name in names.filter(|it| it.starts_with("CARGO_PKG_") || it.starts_with("CARGO_MANIFEST_"))
    {
        // SAFETY: no other thread has been started.
        unsafe { env::remove_var(name) };
    }
}

fn perform(task: Task) -> Result<()> {
    let sh = Shell::new()?;
    sh.change_dir(tools::workspace());
    match task {
        Task::BuildEbpf => ebpf::build(&sh),
        Task::Run(args) => run::serve(&sh, &args),
        Task::Test(args) => test::run(&sh, &args),
        Task::Guest(args) => guest::explore(&sh, &args),
        Task::Bench(args) => bench::run(&sh, &args),
        Task::Soak(args) => bench::soak(&sh, &args),
        Task::Fuzz(args) => fuzz::run(&sh, &args),
        Task::Deb(args) => args.build(&sh, package::deb::build),
        Task::Image(args) => args.build(&sh, package::image::build),
        Task::Manifest => package::chart::write_manifest(&sh),
        Task::BenchProfiler(args) => profiling_tools::bench(&sh, &args),
        Task::LetterPairs => letter_pairs::run(),
        Task::PythonLayouts => python_layouts::write(&sh),
        Task::RubyLayouts(args) => ruby_layouts::add(&sh, &args),
    }
}
