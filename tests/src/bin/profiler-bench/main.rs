//! What profiling costs. `cargo xtask bench-profiler` runs it; the figures are in
//! docs/performance.md.

mod interpreted;
mod native;

use observer_tests::{
    Daemon,
    bpf::{self, Kind},
};
use std::env;

fn main() {
    let _timing = bpf::time_programs();
    match env::args().nth(1).as_deref() {
        Some("native") => native::run(),
        Some(language @ ("ruby" | "python")) => interpreted::run(language == "ruby"),
        Some("spin") => native::spin(),
        _ => panic!("give native, ruby or python"),
    }
}

/// The value that has `share` of the others below it.
fn quantile(values: impl IntoIterator<Item = f64>, share: f64) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[((values.len() - 1) as f64 * share).round() as usize]
}

fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    quantile(values, 0.5)
}

/// The time that the kernel has spent in the profiler's two programs.
fn probe_seconds(daemon: &Daemon) -> f64 {
    let objects = bpf::objects_of(daemon.pid());
    let programs = objects.iter().filter(|object| object.kind == Kind::Program);
    let ours = programs.filter(|program| program.name().starts_with("sample"));
    ours.map(|program| program.figure("run_time_ns") / 1e9).sum()
}
