//! The on-CPU profiler, on the running kernel.

mod command;
mod cpus;
mod git;
mod lines;
mod serving;
mod short_lived;
mod signal;
mod symbols;
mod unwinding;

use observer_tests::profile::Bench;

/// Optimised and without frame pointers, but with a frame for every call.
const CC: &str = "gcc -O2 -fomit-frame-pointer -fno-optimize-sibling-calls -fno-toplevel-reorder";

/// A bench with these programs built in it.
fn bench_with(programs: &[&str]) -> Bench {
    let bench = observer_tests::bench_of!("programs":
        "inlined.cpp", "inlined.rs", "spin.h", "split.c", "shapes.c", "library.c"
    );
    for program in programs {
        bench.shell(&format!("{CC} {program}.c -o {program}"));
    }
    bench
}
