//! The harness of the black-box tests. On a host, each test's observer sees only that test's
//! cgroups; in a guest it sees everything.

pub mod bpf;
pub mod browser;
pub mod daemon;
pub mod faults;
pub mod guest;
pub mod memory;
pub mod metrics;
pub mod peers;
pub mod planted;
pub mod profile;
pub mod sandbox;
mod sever;
pub mod terminal;
pub mod truth;

pub use daemon::Daemon;
pub use metrics::Metrics;
pub use sandbox::{Cgroup, Sandbox};
pub use truth::{Running, Rusage};

use std::{
    env, fs,
    path::PathBuf,
    process::{Command, Output},
    thread,
    time::{Duration, Instant},
};

/// Long enough for an emulated guest on a busy host. No test passes by waiting it out.
pub const PATIENCE: Duration = Duration::from_secs(90);

pub fn is_guest() -> bool {
    env::var_os("OBSERVER_TEST_GUEST").is_some()
}

/// A guest starts processes fifty times more slowly.
pub fn scaled(on_host: usize, in_guest: usize) -> usize {
    if is_guest() { in_guest } else { on_host }
}

/// The program that `cargo xtask test` has put in `variable`.
pub fn program(variable: &str) -> PathBuf {
    let path = env::var_os(variable);
    path.unwrap_or_else(|| panic!("{variable} is not set: run these tests with `cargo xtask test`"))
        .into()
}

pub fn observer() -> Command {
    let mut command = Command::new(program("OBSERVER_BIN"));
    // Or `run` would hand its command to whoever called sudo.
    command.env_remove("SUDO_UID");
    command
}

/// `command`, started by `wrapper`.
pub fn behind(wrapper: &str, command: &Command) -> Command {
    let mut words = wrapper.split_whitespace();
    let mut outer = Command::new(words.next().unwrap());
    outer.args(words).arg(command.get_program()).args(command.get_args());
    outer
}

/// Retries `attempt` until it succeeds, and fails with its last error.
#[track_caller]
pub fn eventually<T>(mut attempt: impl FnMut() -> Result<T, String>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(why) => assert!(Instant::now() < deadline, "gave up waiting: {why}"),
        }
        sleep(0.1);
    }
}

/// A size from a process's `status`, such as `VmRSS`.
pub fn status_mib(pid: u32, key: &str) -> f64 {
    status_mib_if_alive(pid, key).unwrap()
}

pub fn status_mib_if_alive(pid: u32, key: &str) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let kib = status.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().nth(1));
    Some(kib?.parse::<f64>().ok()? / 1024.0)
}

pub fn children_of(pid: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok());
    lists.collect::<String>().split_whitespace().map(|child| child.parse().unwrap()).collect()
}

pub fn sleep(seconds: f64) {
    thread::sleep(Duration::from_secs_f64(seconds));
}

/// Whether `seen` is within `share` of `truth`, plus `slack`.
pub fn close(what: &str, seen: f64, truth: f64, share: f64, slack: f64) -> Result<(), String> {
    let report =
        format!("{what}: {seen:.6} against {truth:.6}, {:+.3}%", 100.0 * (seen / truth - 1.0));
    if (seen - truth).abs() <= truth * share + slack { Ok(()) } else { Err(report) }
}

/// Also prints the comparison, which `--nocapture` shows.
#[track_caller]
pub fn assert_close(what: &str, seen: f64, truth: f64, share: f64, slack: f64) {
    println!("{what}: {seen:.6} against {truth:.6}, {:+.3}%", 100.0 * (seen / truth - 1.0));
    close(what, seen, truth, share, slack).unwrap();
}

/// For a truth that is known only by a reading before it and one after. Some are in microseconds.
#[track_caller]
pub fn assert_between(what: &str, seen: f64, [low, high]: [f64; 2]) {
    let report = format!("{what}: {seen:.6} against {low:.6} to {high:.6}");
    println!("{report}");
    assert!((low - 1e-5..=high + 1e-5).contains(&seen), "{report}");
}

/// Runs `command`, which must succeed, and returns its output.
#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    assert!(status.success(), "{command:?}: {status}\n{}", String::from_utf8_lossy(&stderr));
    String::from_utf8_lossy(&stdout).into_owned()
}

/// Each whole line of `text`, as JSON.
#[track_caller]
pub fn json_lines(text: &str) -> Vec<serde_json::Value> {
    let lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    lines.map(|line| serde_json::from_str(line).unwrap_or_else(|e| panic!("{e}: {line}"))).collect()
}
