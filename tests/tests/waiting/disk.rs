//! Time spent blocked on block I/O, which the kernel counts only with delay accounting on.

use crate::{number, top};
use observer_tests::{guest::sh, *};
use std::{fs, os::unix::fs::MetadataExt, path::PathBuf};

const WAIT: &str = "command_io_wait_seconds_total";

/// Turns delay accounting on, until it is dropped.
pub struct DelayAccounting;

impl DelayAccounting {
    pub fn on() -> Self {
        sh("echo 1 > /proc/sys/kernel/task_delayacct");
        Self
    }
}

impl Drop for DelayAccounting {
    fn drop(&mut self) {
        sh("echo 0 > /proc/sys/kernel/task_delayacct");
    }
}

/// Makes a file of 1 MiB, from whose disk `cgroup` may read only so many times a second.
pub fn slow_file(sandbox: &Sandbox, cgroup: &Cgroup, reads_per_second: u32) -> PathBuf {
    let file = sandbox.write("file", vec![7; 1 << 20]);
    fs::File::open(&file).unwrap().sync_all().unwrap();
    let disk = file.metadata().unwrap().dev();
    let (major, minor) = (rustix::fs::major(disk), rustix::fs::minor(disk));
    cgroup.set("io.max", &format!("{major}:{minor} riops={reads_per_second}"));
    file
}

#[test]
fn it_is_left_out_of_every_output_while_the_kernel_keeps_no_count() {
    let sandbox = Sandbox::new();
    let switch = |value| sandbox.write("proc/sys/kernel/task_delayacct", value);
    switch("0\n");
    let procfs = format!("--path.procfs={}", sandbox.path("proc").display());
    let daemon = Daemon::with(&sandbox, "", &[&procfs]);
    let _job = Running::start(&mut sandbox.unit("a.service").workload("job", "wait"));
    daemon.scrape_until(|metrics| metrics.has("command_cpu_wait_seconds_total"));
    let is_shown = || {
        let run = output_of(observer().args(["run", &procfs, "--json=-", "true"]));
        let doctor = output_of(observer().args(["doctor", &procfs]));
        [
            daemon.scrape().has(WAIT),
            top(&daemon, "--json").contains("io_wait_seconds"),
            top(&daemon, "--view=waiting").contains("IOWAIT%"),
            run.contains("io_wait_seconds"),
            !doctor.contains("sysctl kernel.task_delayacct=1"),
        ]
    };
    assert_eq!(is_shown(), [false; 5]);
    switch("1\n");
    assert_eq!(is_shown(), [true; 5]);
}

#[test]
#[ignore = "needs a guest"]
fn it_agrees_with_the_kernel_for_a_process_and_for_threads_that_ended() {
    let (sandbox, _on) = (Sandbox::new(), DelayAccounting::on());
    let log = sandbox.path("requests.log");
    let daemon = Daemon::with(&sandbox, &format!("[requests]\noutput = {log:?}"), &[]);
    sandbox.scope.enable_controllers();
    let unit = sandbox.unit("a.service");
    let read =
        format!("read-directly 100 4 {} say-io-wait", slow_file(&sandbox, &unit, 50).display());
    let mut all = 0.0;
    for (name, threads, steps) in
        [("single", 1, read.clone()), ("pool", 3, format!("in-threads 2 {read} join say-io-wait"))]
    {
        let mut job = Running::start(unit.workload(name, &steps).env("CORRELATION_ID", "r1"));
        let truth: f64 = (0..threads).map(|_| job.hear()).sum();
        job.finish();
        assert!(truth > 1.0, "{truth}");
        let seen = daemon.settled(&[("cmd", name)], 1).value(WAIT, &[("cmd", name)]);
        assert_close(name, seen, truth, 0.02, 0.01 * f64::from(threads));
        all += seen;
    }
    eventually(|| {
        let lines = json_lines(&fs::read_to_string(&log).unwrap());
        let logged_ms: f64 = lines.iter().map(|line| number(line, "command.io_wait_ms")).sum();
        close("logged", logged_ms / 1e3, all, 0.001, 0.0)
    });
}
