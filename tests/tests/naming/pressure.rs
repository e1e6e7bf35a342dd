//! PSI against the kernel's own files.

use observer_tests::*;

const WAITING: &str = "service_pressure_cpu_waiting_seconds_total";

/// More busy threads than CPUs, for one second of CPU time in all.
fn contend() -> String {
    let threads = 4 * std::thread::available_parallelism().unwrap().get();
    format!("burn-in-threads {threads} {}", 1.0 / threads as f64)
}

#[test]
fn a_unit_that_is_made_three_times_has_one_rising_sum() {
    let sandbox = Sandbox::new();
    let (daemon, filter) = (Daemon::start(&sandbox), &[("service_name", "a.service")]);
    let (mut last, mut waited, mut cpu) = (daemon.scrape(), 0.0, 0.0);
    for round in 1..=3 {
        let unit = sandbox.unit("a.service");
        // In a descendant, whose stalls the unit's own file already covers.
        Running::run(&mut unit.child("worker").workload("worker", &contend()));
        let now = daemon.settled(filter, round);
        now.assert_none_fell_since(&last);
        assert_eq!(now.sum("service_cgroups", filter), 1.0);
        waited += unit.figure("cpu.pressure", "total=") / 1e6;
        cpu += unit.figure("cpu.stat", "usage_usec ") / 1e6;
        unit.remove();
        last = now;
    }
    assert!(waited > 0.1, "{waited}");
    assert_close("pressure", last.sum(WAITING, filter), waited, 0.02, 0.0);
    assert_close("CPU against cpu.stat", last.cpu(filter), cpu, 0.01, 0.0);
    assert_eq!(last.sum("label_sets", &[]), 1.0);
    assert_eq!(daemon.scrape().value("service_cgroups", filter), 0.0);
    last.assert_promtool_accepts();
}

#[test]
fn a_unit_that_comes_and_goes_between_scrapes_leaves_its_pressure() {
    let sandbox = Sandbox::new();
    let (daemon, unit) = (Daemon::start(&sandbox), sandbox.unit("a.service"));
    let mut worker = Running::start(&mut unit.workload("worker", &(contend() + " say wait")));
    worker.hear();
    sleep(4.0);
    let waited = unit.figure("cpu.pressure", "total=") / 1e6;
    daemon.while_stopped(|| {
        worker.finish();
        unit.remove();
    });
    assert_close("pressure", daemon.settled(&[], 1).sum(WAITING, &[]), waited, 0.02, 0.0);
}

#[test]
fn a_cgroup_that_was_empty_at_the_start_counts_all_that_follows_and_none_of_its_past() {
    let sandbox = Sandbox::new();
    let unit = sandbox.unit("a.service");
    Running::run(&mut unit.workload("worker", &contend()));
    let (past, daemon) = (unit.figure("cpu.pressure", "total="), Daemon::start(&sandbox));
    daemon.while_stopped(|| Running::run(&mut unit.child("new").workload("worker", &contend())));
    let waited = (unit.figure("cpu.pressure", "total=") - past) / 1e6;
    assert!(past > 1e5 && waited > 0.1);
    assert_close("pressure", daemon.settled(&[], 1).sum(WAITING, &[]), waited, 0.02, 0.0);
}

#[test]
fn only_a_service_that_owns_cgroups_has_pressure() {
    let sandbox = Sandbox::new();
    let config = "[[service]]\nname = 'by-command'\ncmd = 'worker'\n[[service]]\nname = 'pool'\ncgroup = 'pool-.\\.service'";
    let daemon = Daemon::with(&sandbox, config, &[]);
    Running::run(&mut sandbox.unit("a.service").workload("worker", ""));
    for unit in ["pool-a.service", "pool-b.service/inner"] {
        Running::run(&mut sandbox.unit(unit).workload("member", ""));
    }
    let metrics = daemon.settled(&[], 3);
    let owners = metrics
        .select("service_cgroups", &[])
        .map(|sample| (&*sample.labels["service_name"], sample.value));
    assert_eq!(owners.collect::<Vec<_>>(), [("a.service", 1.0), ("pool", 2.0)]);
}

#[test]
fn each_line_that_the_host_has_is_exported_and_none_is_one_warning() {
    let sandbox = Sandbox::new();
    let procfs = sandbox.write("proc/stat", "").with_file_name("");
    let daemon = Daemon::with(&sandbox, "", &["--path.procfs", procfs.to_str().unwrap()]);
    for _ in 0..3 {
        let metrics = daemon.scrape();
        assert!(!metrics.text.contains("_pressure_"));
        assert_eq!(
            metrics.select("collector_up", &[("collector", "pressure")]).next().unwrap().value,
            0.0
        );
    }
    assert_eq!(daemon.log_with("pressure").matches("pressure").count(), 1);

    let line = |kind, total| format!("{kind} avg10=0.00 avg60=0.00 avg300=0.00 total={total}\n");
    sandbox.write("proc/pressure/cpu", line("some", 1_500_000) + &line("full", 0));
    sandbox.write("proc/pressure/irq", line("full", 250_000));
    let metrics = daemon.scrape();
    let host = metrics
        .samples
        .iter()
        .filter_map(|s| Some((s.name.strip_prefix("observer_host_pressure_")?, s.value)));
    assert_eq!(
        host.collect::<Vec<_>>(),
        [("cpu_waiting_seconds_total", 1.5), ("irq_stalled_seconds_total", 0.25)]
    );
}
