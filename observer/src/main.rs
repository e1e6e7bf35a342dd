//! observer accounts for every process on a Linux host. `docs/development.md` maps the modules.

#![cfg_attr(fuzzing, no_main, expect(dead_code, reason = "the fuzzer has its own main"))]

mod attribute;
mod checks;
mod commands;
mod config;
mod engine;
mod events;
#[cfg(any(test, fuzzing))]
mod fuzz;
mod host;
mod http;
mod ledger;
mod limits;
mod log;
mod metrics;
mod model;
mod probe;
mod profile;
mod requests;
mod rows;
mod snapshot;
#[cfg(test)]
mod testing;
mod text;
mod top;
mod workload;

use std::{io::Write, process::ExitCode};

fn main() -> ExitCode {
    host::memory::be_frugal();
    let status = commands::run().unwrap_or_else(|error| {
        let reader_left = |error: &std::io::Error| error.kind() == std::io::ErrorKind::BrokenPipe;
        if error.downcast_ref().is_some_and(reader_left) {
            return ExitCode::SUCCESS;
        }
        let _ = log::Stderr.write_all(format!("observer: {error:#}\n").as_bytes());
        let status = if error.is::<config::Invalid>() { 2 } else { 1 };
        ExitCode::from(error.downcast_ref().map_or(status, commands::NotStarted::status))
    });
    log::flush();
    status
}
