//! Faults of the daemon and its surroundings.

use observer_tests::{faults::block_opens, *};
use rustix::{
    process::Signal,
    time::{ClockId, clock_gettime, clock_settime},
};
use std::{fs, sync::Mutex};

/// Held by the tests that need much of the pid space.
pub static MANY_PIDS: Mutex<()> = Mutex::new(());

#[test]
fn sigkill_leaves_nothing_in_the_kernel_and_a_restart_gives_no_spike() {
    let sandbox = Sandbox::new();
    let mut daemon = Daemon::start(&sandbox);
    let mut server = Running::start(
        &mut sandbox.unit("a.service").workload("server", "burn-in-threads 8 0.1 say wait"),
    );
    server.hear();
    let objects = daemon.bpf_objects();
    assert!(objects.len() > 15 && objects.iter().all(bpf::Object::exists), "{objects:?}");
    daemon.stop(Signal::KILL);
    eventually(|| {
        objects
            .iter()
            .find(|object| object.exists())
            .map_or(Ok(()), |left| Err(format!("{left:?}")))
    });

    let metrics = Daemon::start(&sandbox).scrape();
    let filter = &[("service_name", "a.service")];
    assert_eq!((metrics.cpu(filter), metrics.sum("command_running", filter)), (0.0, 1.0));
    assert_eq!(metrics.sum("service_pressure_cpu_waiting_seconds_total", filter), 0.0);
    server.finish();
}

/// Procfs is a copy here, in which opening one `cmdline` waits for ever, as reading a real
/// one does while its process holds its memory lock.
#[test]
fn a_process_whose_proc_files_block_holds_up_nothing() {
    let sandbox = Sandbox::new();
    let unit = sandbox.unit("a.service");
    let mut targets =
        ["stuck", "fine"].map(|name| Running::start(&mut unit.workload(name, "say wait burn 0.2")));
    for target in &mut targets {
        target.hear();
        for file in ["stat", "cmdline"].map(|file| format!("proc/{}/{file}", target.pid())) {
            sandbox.write(&file, fs::read(format!("/{file}")).unwrap());
        }
    }
    let _blocked = block_opens(&sandbox.path(format!("proc/{}/cmdline", targets[0].pid())));

    let daemon =
        Daemon::with(&sandbox, "", &["--path.procfs", sandbox.path("proc").to_str().unwrap()]);
    assert_eq!(daemon.scrape().sum("command_running", &[]), 2.0);
    targets.into_iter().for_each(|target| _ = target.finish());
    // With no command line, the kernel's own name for the process has to do.
    let metrics = daemon.settled(&[], 2);
    assert_eq!(metrics.values("cmd", &[]), ["fine", "workload"]);
    assert_close("CPU", metrics.cpu(&[("cmd", "workload")]), 0.2, 0.0, 0.02);
}

#[test]
fn a_command_line_that_comes_late_replaces_the_kernels_name() {
    let sandbox = Sandbox::new();
    let mut target = Running::start(&mut sandbox.unit("a.service").workload("slow", "say wait"));
    target.hear();
    for file in ["stat", "cmdline"].map(|file| format!("proc/{}/{file}", target.pid())) {
        sandbox.write(&file, fs::read(format!("/{file}")).unwrap());
    }
    let blocked = block_opens(&sandbox.path(format!("proc/{}/cmdline", target.pid())));
    let daemon =
        Daemon::with(&sandbox, "", &["--path.procfs", sandbox.path("proc").to_str().unwrap()]);
    let running = |metrics: &Metrics, cmd| metrics.try_sum("command_running", &[("cmd", cmd)]);
    daemon.scrape_until(|metrics| running(metrics, "workload") == Some(1.0));
    drop(blocked);
    let metrics = daemon.scrape_until(|metrics| running(metrics, "slow") == Some(1.0));
    assert_eq!(running(&metrics, "workload"), Some(0.0));
    target.finish();
}

/// A fork reads one clock for the probes' start time and another for procfs's, and can be held up in
/// between. A process that began after the reading, though, has only reused the pid.
#[test]
fn a_start_time_that_procfs_has_a_little_later_is_still_the_same_process() {
    let sandbox = Sandbox::new();
    let unit = sandbox.unit("a.service");
    let _targets = [("held-up", 5), ("reused", 100_000)].map(|(name, later_ticks)| {
        let mut target = Running::start(&mut unit.workload(name, "sleep 0.1 say wait"));
        target.hear();
        let [stat, cmdline] = ["stat", "cmdline"].map(|it| format!("proc/{}/{it}", target.pid()));
        let text = fs::read_to_string(format!("/{stat}")).unwrap();
        let mut fields: Vec<String> = text.split(' ').map(String::from).collect();
        fields[21] = (fields[21].parse::<u64>().unwrap() + later_ticks).to_string();
        sandbox.write(stat, fields.join(" "));
        sandbox.write(&cmdline, fs::read(format!("/{cmdline}")).unwrap());
        target
    });
    let daemon =
        Daemon::with(&sandbox, "", &["--path.procfs", sandbox.path("proc").to_str().unwrap()]);
    let metrics =
        daemon.scrape_until(|metrics| metrics.try_sum("command_running", &[]) == Some(2.0));
    assert_eq!(metrics.values("cmd", &[]), ["held-up", "workload"]);
}

#[test]
#[ignore = "sets the clock, so it runs in a guest"]
fn a_clock_step_changes_nothing() {
    assert!(is_guest(), "this test would set the host's clock");
    let sandbox = Sandbox::new();
    let (daemon, filter) = (Daemon::start(&sandbox), &[("cmd", "sleeper")]);
    let began = std::time::Instant::now();
    let mut sleeper =
        Running::start(&mut sandbox.unit("a.service").workload("sleeper", "say wait"));
    sleeper.hear();
    let mut last =
        daemon.scrape_until(|metrics| metrics.try_sum("command_running", filter) == Some(1.0));
    for days in [30, -60, 30] {
        let mut time = clock_gettime(ClockId::Realtime);
        time.tv_sec += days * 86_400;
        clock_settime(ClockId::Realtime, time).unwrap();
        sleep(1.1);
        let before = std::mem::replace(&mut last, daemon.scrape());
        last.assert_none_fell_since(&before);
    }
    sleeper.finish();
    let lived = began.elapsed().as_secs_f64();
    assert_close(
        "time alive",
        daemon.settled(filter, 1).sum("command_real_seconds_total", filter),
        lived,
        0.0,
        1.0,
    );
}
