//! Time spent waiting for a CPU, against `schedstat`.

use crate::number;
use observer_tests::*;
use rustix::process::Signal;
use std::{fs, process::Command};

const WAIT: &str = "command_cpu_wait_seconds_total";

/// Runs `count` processes, eight at a time, and returns how long they waited in all.
fn crowd(count: usize, command: impl Fn() -> Command) -> f64 {
    let batch = |_| {
        let running = [(); 8].map(|()| Running::start(&mut command()));
        running.map(|mut process| {
            process.await_exit();
            let waited = truth::cpu_wait(process.pid());
            process.reap();
            waited
        })
    };
    (0..count / 8).flat_map(batch).sum()
}

#[test]
fn brief_processes_agree_with_schedstat_even_if_the_ring_is_full() {
    let (sandbox, count) = (Sandbox::new(), scaled(800, 80));
    let daemon = Daemon::with(&sandbox, "", &["--ring-size", "16KiB"]);
    let unit = sandbox.unit("a.service");
    let run = |name| crowd(count, || unit.workload(name, "pin 0 burn 0.005"));
    for (name, truth) in [("read", run("read")), ("unread", daemon.while_stopped(|| run("unread")))]
    {
        let metrics = daemon.settled(&[("cmd", name)], count);
        assert!(truth > 0.001 * count as f64, "{truth}");
        assert_close(name, metrics.value(WAIT, &[("cmd", name)]), truth, 0.02, 0.0);
        assert!(metrics.lost("ring_full") > 0.0);
    }
}

#[test]
fn threads_that_ended_early_count_while_the_process_runs_and_once_when_it_ends() {
    let sandbox = Sandbox::new();
    let (daemon, filter) = (Daemon::start(&sandbox), &[("cmd", "pool")]);
    let threads = "in-threads 4 burn 0.3 say-cpu-wait join";
    let steps = format!("pin 0 {threads} say wait {threads}");
    let mut pool = Running::start(&mut sandbox.unit("a.service").workload("pool", &steps));
    let mut ended: f64 = (0..4).map(|_| pool.hear()).sum();
    pool.hear();
    pool.cpu_at_rest();
    assert!(ended > 2.0, "{ended}");
    let (truth, running) = (
        ended + truth::cpu_wait(pool.pid()),
        daemon.scrape_until(|it| {
            it.try_sum("command_threads", filter) == Some(1.0) && it.try_cpu(filter) >= Some(1.2)
        }),
    );
    assert_close("running", running.value(WAIT, filter), truth, 0.02, 0.0);

    pool.proceed();
    ended += (0..4).map(|_| pool.hear()).sum::<f64>();
    pool.await_exit();
    let truth = ended + truth::cpu_wait(pool.pid());
    assert_close("a zombie", daemon.settled(filter, 1).value(WAIT, filter), truth, 0.02, 0.0);
    pool.finish();
    assert_close("reaped", daemon.settled(filter, 1).value(WAIT, filter), truth, 0.02, 0.0);
}

#[test]
fn a_leader_that_leaves_first_is_counted_once() {
    let sandbox = Sandbox::new();
    let (daemon, filter) = (Daemon::start(&sandbox), &[("cmd", "job")]);
    let _hog = Running::start(&mut sandbox.unit("b.service").workload("hog", "pin 0 burn 999"));
    let steps = "pin 0 burn 0.8 say-cpu-wait leader-leaves burn 0.8 say-cpu-wait wait";
    let mut job = Running::start(&mut sandbox.unit("a.service").workload("job", steps));
    let truth = job.hear() + job.hear();
    let running = daemon.scrape_until(|it| it.try_cpu(filter) >= Some(1.6));
    assert_close("running", running.value(WAIT, filter), truth, 0.02, 0.02);
    assert_eq!(running.value("command_threads", filter), 1.0);
    job.finish();
    assert_close("ended", daemon.settled(filter, 1).value(WAIT, filter), truth, 0.02, 0.04);
}

#[test]
fn threads_and_blocked_threads_are_counted() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::start(&sandbox);
    let unit = sandbox.unit("a.service");
    let _idle = Running::start(&mut unit.workload("idle", "idle-threads 6 wait"));
    let mut stuck = Running::start(&mut unit.workload("stuck", "block-until-a-line wait"));
    let await_counts = |cmd, expected: [f64; 2]| {
        daemon.scrape_until(|metrics| {
            let counts = ["command_threads", "command_blocked_threads"];
            counts.map(|name| metrics.try_sum(name, &[("cmd", cmd)])) == expected.map(Some)
        })
    };
    await_counts("idle", [7.0, 0.0]);
    await_counts("stuck", [2.0, 1.0]).assert_promtool_accepts();
    stuck.proceed();
    await_counts("stuck", [1.0, 0.0]);
    stuck.finish();
    await_counts("stuck", [0.0, 0.0]);
}

#[test]
fn a_request_s_line_has_its_waiting_its_failures_and_its_heaviest_command() {
    let sandbox = Sandbox::new();
    let log = sandbox.path("requests.log");
    let config = format!("[requests]\noutput = {log:?}\nlinger = '10m'");
    let (mut daemon, unit) = (Daemon::with(&sandbox, &config, &[]), sandbox.unit("a.service"));
    let in_request = |name, steps| {
        let mut command = unit.workload(name, steps);
        command.env("CORRELATION_ID", "r1");
        command
    };
    // No single run of the heaviest command is the heaviest process.
    let truth = crowd(16, || in_request("git-pack-objects", "pin 0 burn 0.1"))
        + crowd(8, || in_request("git-archive", "pin 0 burn 0.12 exit 128"));
    daemon.settled(&[("cmd", "git")], 24);
    daemon.stop(Signal::TERM);
    let [line] = &json_lines(&fs::read_to_string(log).unwrap())[..] else { panic!("not one line") };
    assert!(
        line["command.failed"] == 8 && line["command.heaviest"] == "git pack-objects",
        "{line}"
    );
    assert_close("request", number(line, "command.cpu_wait_ms") / 1e3, truth, 0.02, 0.0);
}
