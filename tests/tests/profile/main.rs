//! The on-CPU profiler, on the running kernel.

mod command;
mod git;
mod lines;
mod serving;
mod short_lived;
mod signal;
mod symbols;
mod unwinding;

use observer_tests::profile::Bench;

const SOURCES: [(&str, &str); 6] = [
    ("inlined.cpp", include_str!("programs/inlined.cpp")),
    ("inlined.rs", include_str!("programs/inlined.rs")),
    ("spin.h", include_str!("programs/spin.h")),
    ("split.c", include_str!("programs/split.c")),
    ("shapes.c", include_str!("programs/shapes.c")),
    ("library.c", include_str!("programs/library.c")),
];

/// Optimised and without frame pointers, but with a frame for every call.
const CC: &str = "gcc -O2 -fomit-frame-pointer -fno-optimize-sibling-calls -fno-toplevel-reorder";

/// A bench with these programs built in it.
fn bench_with(programs: &[&str]) -> Bench {
    let bench = Bench::new();
    SOURCES.iter().for_each(|(name, source)| bench.write(name, source));
    for program in programs {
        bench.shell(&format!("{CC} {program}.c -o {program}"));
    }
    bench
}
