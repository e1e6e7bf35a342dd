//! What `cargo xtask bench` and `cargo xtask soak` run. `docs/performance.md` has the method.

mod accuracy;
mod atop;
mod continuous;
mod cost;
mod history;
mod incidents;
mod plot;
mod releases;
mod rival;
mod soak;

use observer_tests::{Cgroup, Daemon, Sandbox};

fn main() {
    let args: Vec<String> = std::env::args().skip(1).collect();
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["storm"] => releases::storm(),
        ["sweep"] => releases::sweep(),
        ["idle"] => cost::idle(),
        ["start"] => cost::start(),
        ["scale"] => cost::scale(),
        ["history"] => history::run(),
        ["incidents"] => incidents::run(),
        ["continuous"] => continuous::run(),
        ["steady", minutes] => continuous::soak(minutes.parse().expect("a number of minutes")),
        ["atop"] => atop::compare(),
        ["accuracy", plot] => accuracy::compare(plot),
        ["soak", count] => soak::run(count.parse().expect("a number of processes")),
        _ => panic!("run this through `cargo xtask bench` or `cargo xtask soak`"),
    }
}

/// A daemon in a cgroup of its own, outside its scope, where its CPU time can be read.
fn metered(sandbox: &Sandbox, config: &str) -> (Daemon, Cgroup) {
    let (cgroup, plain) = (sandbox.root.child("observer"), Daemon::command(sandbox, config, &[]));
    (Daemon::spawn(sandbox, cgroup.command(plain.get_program()).args(plain.get_args())), cgroup)
}

fn cpu_seconds(cgroup: &Cgroup) -> f64 {
    cgroup.figure("cpu.stat", "usage_usec ") / 1e6
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
