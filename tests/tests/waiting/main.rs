//! Why a command is slow: waiting time, threads, `[details]`, and what `top` and `run` make of them.

mod contention;
mod details;
mod disk;
mod queue;
mod run;

use observer_tests::*;
use serde_json::Value;

/// `top`, on a daemon, for one interval.
fn top(daemon: &Daemon, flag: &str) -> String {
    output_of(observer().args(["top", "-n1", "-d1", flag, "--connect", &daemon.address]))
}

#[track_caller]
fn number(object: &Value, key: &str) -> f64 {
    object[key].as_f64().unwrap_or_else(|| panic!("no {key} in {object}"))
}
