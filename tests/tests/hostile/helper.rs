//! A profiler that aborts, hangs or passes its budget costs that profile, and nothing else.

use crate::folded;
use observer_tests::{faults::block_opens, profile::config, *};
use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, prlimit};
use std::{process::Command, thread};

const BURN: &str = "workload::burn";

fn serving(sandbox: &Sandbox) -> Daemon {
    Daemon::with(sandbox, &config(sandbox, 199, "max_duration = '1h'"), &["--profile"])
}

fn pid(helper: u32) -> Pid {
    Pid::from_raw(helper as i32).unwrap()
}

/// Does `harm` to the helper during a profile that would last an hour.
fn assert_costs_one_profile(reason: &str, words: &str, harm: impl FnOnce(Pid)) {
    let sandbox = Sandbox::new();
    let (daemon, unit) = (serving(&sandbox), sandbox.unit("a.service"));
    let deep = Running::start(&mut unit.workload("deep", "varied-stacks 300"));
    let (response, truth) = thread::scope(|scope| {
        let request = scope.spawn(|| daemon.get("/debug/folded?seconds=3600", &[]));
        daemon.scrape_until(|metrics| metrics.try_sum("profile_samples_total", &[]) > Some(0.0));
        harm(pid(daemon.helper().unwrap()));
        let truth = Running::run(&mut unit.workload("job", "burn 0.2"));
        (request.join().unwrap(), truth)
    });
    let text = String::from_utf8(response.body).unwrap();
    assert!(response.status == 503 && text.contains(words), "{text}");

    let metrics = daemon.settled(&[("cmd", "job")], 1);
    assert_close("CPU", metrics.cpu(&[("cmd", "job")]), truth.cpu(), 0.005, 0.005);
    assert_eq!(metrics.value("profile_helper_failures_total", &[("reason", reason)]), 1.0);
    assert_eq!(metrics.value("profile_failures_total", &[]), 1.0);
    assert!(folded(&daemon, "seconds=1&cmd=deep").under(&[BURN]) > 0);
    deep.signal(Signal::KILL);
}

#[test]
fn a_helper_that_is_killed_costs_one_profile() {
    assert_costs_one_profile("crashed", "crashed", |pid| kill_process(pid, Signal::KILL).unwrap());
}

#[test]
fn a_helper_that_hangs_costs_one_profile() {
    assert_costs_one_profile("hung", "hung", |pid| kill_process(pid, Signal::STOP).unwrap());
}

#[test]
fn a_helper_that_runs_out_of_memory_costs_one_profile() {
    assert_costs_one_profile("memory", "raise `max_memory`", |pid| {
        let little = Rlimit { current: Some(1 << 20), maximum: Some(1 << 20) };
        assert_eq!(prlimit(Some(pid), Resource::Data, little).unwrap().maximum, Some(128 << 20));
    });
}

#[test]
fn a_binary_that_blocks_goes_unnamed_until_it_answers() {
    let sandbox = Sandbox::new();
    let (unit, copy) = (sandbox.unit("a.service"), sandbox.path("blocked"));
    output_of(Command::new("cp").arg(program("OBSERVER_WORKLOAD")).arg(&copy));
    let mut blocked = Running::start(unit.command(&copy).args(["say", "burn", "600"]));
    blocked.hear();
    let (blocker, daemon) = (block_opens(&copy), serving(&sandbox));
    let _sound = Running::start(&mut unit.workload("sound", "burn 600"));
    let named = |cmd: &str| {
        let profile = folded(&daemon, "seconds=2");
        assert!(profile.count(|stack| stack.command == cmd) > 0, "{profile}");
        profile.count(|stack| stack.command == cmd && stack.has(&[BURN])) > 0
    };
    assert_eq!([named("sound"), named("sound"), named("blocked")], [true, true, false]);
    assert!(daemon.scrape().limit_hits("blocked_file") > 0.0);
    drop(blocker);
    assert!(named("blocked"));
}

#[test]
fn a_large_ring_does_not_come_out_of_the_helpers_memory() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::with(&sandbox, "", &["--profile", "--ring-size", "128MiB"]);
    let _sound = Running::start(&mut sandbox.unit("a.service").workload("sound", "burn 600"));
    assert!(folded(&daemon, "seconds=2&cmd=sound").under(&[BURN]) > 0);
}

#[test]
fn the_helper_leaves_signals_to_the_daemon_and_dies_with_it() {
    let sandbox = Sandbox::new();
    let mut daemon = serving(&sandbox);
    let mut helper = 0;
    profile::record(&daemon, || {
        helper = daemon.helper().unwrap();
        for signal in [Signal::TERM, Signal::INT, Signal::HUP, Signal::USR2] {
            kill_process(pid(helper), signal).unwrap();
        }
    });
    kill_process(pid(helper), Signal::STOP).unwrap();
    daemon.stop(Signal::KILL);
    eventually(|| status_mib_if_alive(helper, "VmRSS").map_or(Ok(()), |_| Err("it lives".into())));
}

#[test]
fn a_daemon_that_is_not_root_passes_its_capabilities_to_the_helper() {
    let sandbox = Sandbox::new();
    let (copy, serve) = (sandbox.path("observer"), Daemon::command(&sandbox, "", &["--profile"]));
    output_of(Command::new("cp").arg(serve.get_program()).arg(&copy));
    let granted =
        "+bpf,+perfmon,+dac_read_search,+sys_ptrace,+checkpoint_restore,+syslog,+sys_admin";
    let mut command = Command::new("setpriv");
    command.args(["--reuid=65534", "--inh-caps", granted, "--ambient-caps", granted]);
    let daemon = Daemon::spawn(&sandbox, command.arg(copy).args(serve.get_args()));
    let _sound = Running::start(&mut sandbox.unit("a.service").workload("sound", "burn 600"));
    assert!(folded(&daemon, "seconds=3&cmd=sound").under(&[BURN]) > 0);
}
