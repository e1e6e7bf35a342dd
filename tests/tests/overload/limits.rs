//! Past each limit, only labels are lost, and the loss is reported.

use observer_tests::*;

#[test]
fn a_full_process_map_costs_no_totals() {
    let (sandbox, count) = (Sandbox::new(), scaled(2000, 100));
    let (daemon, unit) =
        (Daemon::with(&sandbox, "", &["--max-processes", "16"]), sandbox.unit("a.service"));
    let mut crowd = Running::start(&mut unit.workload("crowd", "idle-children 100"));
    crowd.hear();
    let storm = Running::run(&mut unit.workload("spawner", &format!("spawn {count} 8 /bin/true")));
    let mut long = Running::start(&mut unit.workload("long", "burn 1.2 say wait burn 0.2"));
    long.hear();
    let filter = &[("service_name", "a.service")];
    daemon.scrape_until(|metrics| metrics.try_sum("command_running", filter) == Some(102.0));
    let truth = Rusage::sum(&[storm, long.finish(), crowd.finish()]);

    let metrics = daemon.settled(filter, count + 103);
    assert_eq!(metrics.sum("command_starts_total", filter), count as f64 + 103.0);
    assert_eq!(metrics.exits(&[("cmd", "true")]), count);
    daemon.assert_final_cpu(filter, truth.cpu(), count);
    assert!(metrics.lost("process_map_full") > 0.0);
}

#[test]
fn thirty_thousand_live_processes() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::start(&sandbox);
    let _room = crate::daemon::MANY_PIDS.lock();
    let mut crowd =
        Running::start(&mut sandbox.unit("a.service").workload("crowd", "idle-children 30000"));
    crowd.hear();
    daemon.scrape_until(|metrics| {
        metrics.try_sum("command_running", &[("cmd", "crowd")]) == Some(30_001.0)
    });
    let truth = crowd.finish();
    let metrics = daemon.settled(&[("cmd", "crowd")], 30_001);
    assert_close(
        "page faults",
        metrics.sum("command_minor_page_faults_total", &[]),
        truth.minor_faults,
        0.001,
        0.0,
    );
    assert_close("CPU", metrics.cpu(&[]), truth.cpu(), 0.005, 0.0);
}

#[test]
fn ten_thousand_threads_are_one_process() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::start(&sandbox);
    let _room = crate::daemon::MANY_PIDS.lock();
    let mut hive = Running::start(
        &mut sandbox.unit("a.service").workload("hive", "idle-threads 10000 sleep 1 say wait"),
    );
    let so_far = hive.hear();
    let metrics = daemon.scrape_until(|metrics| {
        metrics.try_cpu(&[]).is_some_and(|cpu| close("CPU", cpu, so_far, 0.02, 0.0).is_ok())
    });
    assert_eq!(metrics.sum("command_running", &[]), 1.0);
    let truth = hive.finish();
    daemon.settled(&[], 1);
    daemon.assert_final_cpu(&[], truth.cpu(), 1);
}

#[test]
fn twenty_thousand_threads_that_enter_the_scope_bring_none_of_their_past() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::start(&sandbox);
    let _room = crate::daemon::MANY_PIDS.lock();
    let steps = "idle-threads 20000 sleep 1 say wait burn 0.3 say wait";
    let mut hive = Running::start(&mut sandbox.root.child("outside").workload("hive", steps));
    let before = hive.hear();
    sandbox.unit("a.service").admit(hive.pid());
    hive.proceed();
    let inside = hive.hear() - before;
    let metrics = daemon.scrape_until(|metrics| metrics.try_cpu(&[]) >= Some(0.29));
    assert_close("CPU", metrics.cpu(&[]), inside, 0.02, 0.005);
    assert_eq!(metrics.lost("threads_truncated"), 0.0);
}

#[test]
fn a_two_mebibyte_command_line_is_cut_and_still_named() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::start(&sandbox);
    let git = sandbox.link("git", "/bin/true");
    // The kernel allows a quarter of the stack limit.
    let script = format!(
        "ulimit -s 16384; a=$(printf %0131000d 0); exec {} archive {}",
        git.display(),
        "$a ".repeat(16)
    );
    Running::run(&mut sandbox.unit("a.service").shell(&script));
    assert_eq!(
        daemon.settled(&[("cmd", "git"), ("subcmd", "archive")], 1).lost("arguments_truncated"),
        1.0
    );
}

#[test]
fn a_path_that_is_too_deep_or_too_long_keeps_its_top() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::start(&sandbox);
    for below in ["d/".repeat(300), format!("{}/", "w".repeat(250)).repeat(8)] {
        Running::run(&mut sandbox.unit(&format!("a.service/{below}")).workload("diver", ""));
    }
    assert!(
        daemon
            .settled(&[("service_name", "a.service"), ("cmd", "diver")], 2)
            .lost("cgroup_path_truncated")
            >= 2.0
    );
}

#[test]
fn a_full_cgroup_map_costs_only_the_service_and_only_for_a_while() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::start(&sandbox);
    let truth = daemon.while_stopped(|| {
        (0..8192).for_each(|number| sandbox.unit(&format!("filler-{number}")).remove());
        Running::run(&mut sandbox.unit("late.service").workload("late", "burn 0.2"))
    });
    let filter = &[("service_name", "unknown"), ("cmd", "late")];
    let metrics = daemon.settled(filter, 1);
    assert_close("CPU", metrics.cpu(filter), truth.cpu(), 0.005, 0.0);
    assert!(metrics.lost("cgroup_map_full") > 0.0);
    daemon.scrape_until(|metrics| {
        Running::run(&mut sandbox.unit("later.service").workload("later", ""));
        metrics.try_exits(&[("service_name", "later.service")]) > Some(0)
    });
}

#[test]
fn cgroups_outside_the_scope_take_no_room() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::start(&sandbox);
    daemon.while_stopped(|| {
        (0..100).for_each(|n| _ = Running::run(&mut sandbox.root.child(&n.to_string()).shell("")));
        Running::run(&mut sandbox.unit("a.service").shell(""));
    });
    daemon.settled(&[("service_name", "a.service")], 1);
    // A hybrid host also has the process's two v1 cgroups.
    assert!((1..=3).contains(&daemon.map_entries("CGROUPS")));
}

#[test]
fn unreaped_zombies_are_counted_once_and_stop_ageing() {
    let sandbox = Sandbox::new();
    let (daemon, filter) = (Daemon::start(&sandbox), &[("cmd", "parent")]);
    let mut parent =
        Running::start(&mut sandbox.unit("a.service").workload("parent", "zombies 200 say wait"));
    parent.hear();
    daemon.settled(filter, 200);
    let before =
        daemon.scrape_until(|metrics| metrics.try_sum("command_running", filter) == Some(1.0));
    let began = std::time::Instant::now();
    sleep(1.0);
    let aged = daemon.scrape().sum("command_real_seconds_total", filter)
        - before.sum("command_real_seconds_total", filter);
    assert!(
        aged < began.elapsed().as_secs_f64() + 20.0,
        "200 zombies and their parent aged {aged} s"
    );
    parent.finish();
    assert_eq!(daemon.settled(filter, 201).sum("command_starts_total", filter), 201.0);
}
