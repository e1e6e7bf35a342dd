//! observer accounts for every process on a Linux host, by service and command.
//!
//! `source` reads the probes and the host's files, `naming` gives each process its labels, `ledger`
//! sums the usage, and `export` renders the sums, and `history` stores them. `engine` carries values from one to the next.
//! `docs/architecture.md` has the whole picture.

#![cfg_attr(fuzzing, no_main, expect(dead_code, reason = "the fuzzer has its own main"))]

mod analysis;
mod commands;
mod config;
mod engine;
mod export;
#[cfg(any(test, fuzzing))]
mod fuzz;
mod history;
mod http;
mod import;
mod incident;
mod ledger;
mod log;
mod model;
mod naming;
mod profile;
mod report;
mod source;
#[cfg(test)]
mod testing;
mod text;
mod top;

use std::{io::Write, process::ExitCode};

fn main() -> ExitCode {
    source::memory::be_frugal();
    source::resource_limits::raise();
    let status = commands::run().unwrap_or_else(|error| {
        let reader_left = |error: &std::io::Error| error.kind() == std::io::ErrorKind::BrokenPipe;
        if error.downcast_ref().is_some_and(reader_left) {
            return ExitCode::SUCCESS;
        }
        let message = source::resource_limits::with_cure(format!("{error:#}"));
        let _ = log::Stderr.write_all(format!("observer: {message}\n").as_bytes());
        let status = if error.is::<model::Invalid>() { 2 } else { 1 };
        ExitCode::from(error.downcast_ref().map_or(status, commands::NotStarted::status))
    });
    log::flush();
    status
}
