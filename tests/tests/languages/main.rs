//! Profiles of Python, Go, Node and Java.

mod generated;
mod go;
mod python;
mod python_serving;

use observer_tests::{profile::Bench, program};
use std::{env, path::PathBuf};

/// A bench with the programs' sources in it.
fn bench() -> Bench {
    observer_tests::bench_of!("programs":
        "shapes.py", "brief.py", "shop.py", "native.c", "shapes.go", "with_c.go",
        "split.js", "Split.java"
    )
}

/// The paths in a variable, which has them as `PATH` does.
fn each_of(variable: &str) -> Vec<PathBuf> {
    env::split_paths(&program(variable)).filter(|path| path != "").collect()
}

/// The numbers of the lines of a program that end in `mark`.
fn lines_marked(bench: &Bench, file: &str, mark: &str) -> Vec<usize> {
    let source = std::fs::read_to_string(bench.path(file)).unwrap();
    (1..)
        .zip(source.lines())
        .filter(|(_, line)| line.ends_with(mark))
        .map(|(number, _)| number)
        .collect()
}
