//! For tests that change their whole host, and so run only in a throw-away guest.

use crate::{Metrics, eventually, is_guest, metrics::Filter};
use std::{
    env, fs,
    process::{Command, Stdio},
    sync::LazyLock,
    time::{Duration, Instant},
};

/// Emulated on a busy machine, a server such as Kubernetes's takes minutes to start.
const START_PATIENCE: Duration = Duration::from_mins(10);

/// Runs a bash script. Gives what it printed, or if it fails, that and its errors.
pub fn try_sh(script: &str) -> Result<String, String> {
    assert!(
        is_guest(),
        "this test changes its host: run it in a guest, through `cargo xtask test`"
    );
    let mut bash = Command::new("bash");
    let output = bash.args(["-euo", "pipefail", "-c", script]).stdin(Stdio::null()).output();
    let output = output.expect("bash starts");
    let stdout = String::from_utf8_lossy(&output.stdout).trim_end().to_owned();
    if output.status.success() {
        return Ok(stdout);
    }
    let stderr = String::from_utf8_lossy(&output.stderr);
    Err(format!("{script}\nfailed ({}):\n{stdout}\n{stderr}", output.status))
}

/// Runs a bash script that must succeed, and gives what it printed.
#[track_caller]
pub fn sh(script: &str) -> String {
    match try_sh(script) {
        Ok(output) => output,
        Err(failure) => panic!("{failure}"),
    }
}

/// Repeats a bash script until it succeeds, and gives what it then printed.
#[track_caller]
pub fn sh_until_ok(script: &str) -> String {
    let deadline = Instant::now() + START_PATIENCE;
    loop {
        match try_sh(script) {
            Ok(output) => return output,
            Err(failure) => assert!(Instant::now() < deadline, "gave up waiting: {failure}"),
        }
        // Under emulation, starting processes any faster would starve what they wait for.
        crate::sleep(1.0);
    }
}

/// The cgroup layout that the guest was booted with: `v2`, `hybrid` or `v1`.
pub fn cgroups() -> String {
    let mounts = fs::read_to_string("/proc/mounts").expect("/proc is mounted");
    let found = match (mounts.contains(" cgroup "), mounts.contains(" cgroup2 ")) {
        (false, _) => "v2",
        (true, true) => "hybrid",
        (true, false) => "v1",
    };
    assert_eq!(env::var("OBSERVER_TEST_CGROUPS").as_deref(), Ok(found), "{mounts}");
    found.to_owned()
}

/// A root file system for containers, with busybox's commands in /bin.
pub fn busybox_root() -> &'static str {
    static ROOT: LazyLock<&str> = LazyLock::new(|| {
        sh("install -D /bin/busybox /var/tmp/busybox/bin/busybox
            chroot /var/tmp/busybox /bin/busybox --install /bin");
        "/var/tmp/busybox"
    });
    &ROOT
}

/// Scrapes with curl. `target` is a URL, after any flags that it needs.
pub fn scrape(target: &str) -> Result<Metrics, String> {
    Ok(Metrics::parse(try_sh(&format!("curl -fsS --max-time 100 {target}"))?))
}

/// Waits for so many exits with these labels, and fails the test if there are more.
#[track_caller]
pub fn await_exits(target: &str, labels: Filter, expected: u32) {
    const EXITS: &str = "command_exits_total";
    let found = eventually(|| {
        let metrics = scrape(target)?;
        let found = metrics.try_sum(EXITS, labels);
        if found >= Some(expected.into()) {
            return Ok(found);
        }
        let cmd: Vec<_> = labels.iter().copied().filter(|(name, _)| *name == "cmd").collect();
        let services = metrics.sum_by("service_name", EXITS, &cmd);
        Err(format!("{found:?} of {expected} exits for {labels:?}; by service: {services:?}"))
    });
    assert_eq!(found, Some(expected.into()), "exits for {labels:?}");
}
