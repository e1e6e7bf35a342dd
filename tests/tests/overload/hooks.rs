//! Hooks that the kernel skips. Here it skips one every time.

use observer_tests::*;

/// Exit readings alone have a third to two thirds of this CPU time.
#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "needs x86_64")]
fn without_the_free_hook_a_storm_keeps_its_exits_and_nearly_all_its_cpu() {
    for ring in ["4MiB", "4KiB"] {
        let (sandbox, count) = (Sandbox::new(), scaled(3000, 200));
        let daemon = Daemon::with(&sandbox, "", &["--ring-size", ring]);
        daemon.lose_probe("sched_process_free");
        let steps = format!("spawn {count} 8 /bin/true");
        let truth = Rusage::sum(&daemon.while_stopped(|| {
            Running::spawned(&mut sandbox.unit("a.service").workload("spawner", &steps))
        }));
        let filter = &[("service_name", "a.service"), ("cmd", "true")];
        let metrics = daemon.settled(filter, count);
        assert!(daemon.map_entries("PROCESSES") >= count, "the free hook ran");
        assert_eq!(metrics.sum("command_starts_total", filter), count as f64);
        assert_close(ring, metrics.cpu(filter), truth.cpu(), 0.02, 0.0);
        assert!(metrics.cpu(filter) <= truth.cpu() * 1.005);
    }
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "needs x86_64")]
fn without_the_exec_hook_a_running_process_is_named_from_procfs() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::start(&sandbox);
    let mut process = Running::start(
        &mut sandbox.unit("a.service").workload("before", "say wait exec after say wait burn 0.2"),
    );
    process.hear();
    daemon.scrape_until(|metrics| {
        metrics.try_sum("command_running", &[("cmd", "before")]) == Some(1.0)
    });
    daemon.lose_probe("sched_process_exec");
    process.proceed();
    process.hear();
    let metrics = daemon.scrape_until(|metrics| {
        metrics.try_sum("command_running", &[("cmd", "after")]) == Some(1.0)
    });
    assert!(metrics.lost("exec_missed") > 0.0);

    let truth = process.finish();
    let metrics = daemon.settled(&[("cmd", "after")], 1);
    assert!(metrics.cpu(&[("cmd", "after")]) >= 0.19, "{}", metrics.summary());
    assert_close("CPU", metrics.cpu(&[("service_name", "a.service")]), truth.cpu(), 0.005, 0.01);
}
