//! The flight recorder: what it records, how that is read, and what it survives.

mod faults;
mod format;
mod privacy;
mod reading;
mod recording;

use observer_tests::*;
use serde_json::Value;
use std::process::Command;

/// It ends inside `[history]`.
const CONFIG: &str = "
    [requests]
    output = '/dev/null'
    linger = '100ms'
    [[field]]
    name = 'repo'
    env = 'REPO'
    serve = true
    [[field]]
    name = 'tenant'
    env = 'TENANT'
    [history]
    interval = '1s'
";

/// `observer` with `words`, on the sandbox's history.
fn read(sandbox: &Sandbox, words: &str) -> Command {
    let mut command = observer();
    command
        .args(words.split(' '))
        .arg("--history.directory")
        .arg(sandbox.path("history"))
        .env("TZ", "UTC");
    command
}

/// The report of all that there is, or why there is none.
fn try_report(sandbox: &Sandbox) -> Result<Value, String> {
    let output = read(sandbox, "report --json --since=@0 --until=2200-01-01").output().unwrap();
    serde_json::from_slice(&output.stdout)
        .map_err(|_| String::from_utf8_lossy(&output.stderr).into_owned())
}

/// The first report that has so many exits of `cmd`. There must be no more.
#[track_caller]
fn await_exits(sandbox: &Sandbox, cmd: &str, exits: usize) -> Value {
    let report = eventually(|| {
        let report = try_report(sandbox)?;
        if sum(&report, cmd, "exits") >= exits as f64 {
            Ok(report)
        } else {
            Err(report.to_string())
        }
    });
    assert_eq!(sum(&report, cmd, "exits"), exits as f64);
    report
}

/// The first process of `cmd` that was kept.
#[track_caller]
fn await_kept(sandbox: &Sandbox, cmd: &str) -> Value {
    eventually(|| {
        let report = try_report(sandbox)?;
        rows(&report["exits"], cmd).next().cloned().ok_or(report.to_string())
    })
}

fn rows<'a>(list: &'a Value, cmd: &'a str) -> impl Iterator<Item = &'a Value> {
    list.as_array().unwrap().iter().filter(move |row| row["cmd"] == cmd)
}

fn sum(report: &Value, cmd: &str, key: &str) -> f64 {
    rows(&report["commands"], cmd).map(|row| row[key].as_f64().unwrap()).sum()
}

/// Runs a request whose `git archive` fails, and returns the pid of that one's parent.
fn failing_request(sandbox: &Sandbox) -> u32 {
    let mut job = sandbox
        .unit("gitaly.service")
        .workload("gitaly", "fork exec git-archive ignore --token=hunter2 burn 0.3 exit 128");
    job.envs([("CORRELATION_ID", "request-7"), ("REPO", "shop.git"), ("TENANT", "acme")]);
    let job = Running::start(&mut job);
    let parent = job.pid();
    job.reap();
    parent
}

/// What a command that must fail says.
#[track_caller]
fn error_of(command: &mut Command, status: i32) -> String {
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(status), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}
