//! Hosts with an unusual clock, verifier or number of CPUs.

use observer_tests::{bpf::Kind, *};
use std::time::{SystemTime, UNIX_EPOCH};

const SERVICE: (&str, &str) = ("service_name", "a.service");

fn programs(daemon: &Daemon, suffix: &str) -> usize {
    let programs = daemon.bpf_objects().into_iter().filter(|it| it.kind == Kind::Program);
    programs.filter(|it| it.name().ends_with(suffix)).count()
}

#[test]
fn this_kernel_takes_the_typed_probes() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::start(&sandbox);
    // Linux 5.10 cannot tell the type of the current task, which the probe on signals starts from.
    let is_oldest =
        std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap().starts_with("5.10.");
    assert_eq!(programs(&daemon, "_typed"), if is_oldest { 5 } else { 6 }, "{}", daemon.log());
}

#[test]
fn the_untyped_probes_are_as_exact() {
    let (sandbox, count) = (Sandbox::new(), scaled(1000, 50));
    let daemon = Daemon::with(&sandbox, "", &["--untyped-probes"]);
    assert_eq!(programs(&daemon, "_untyped"), 6);
    let steps = format!("burn 0.2 say wait spawn {count} 8 /bin/true");
    let mut spawner = Running::start(&mut sandbox.unit("a.service").workload("spawner", &steps));
    spawner.hear();
    daemon.scrape_until(|metrics| metrics.try_cpu(&[SERVICE]) >= Some(0.2));
    let truth = spawner.finish();
    let metrics = daemon.settled(&[SERVICE], count + 1);
    assert_eq!(metrics.exits(&[("cmd", "true")]), count);
    daemon.assert_final_cpu(&[SERVICE], truth.cpu(), count + 1);
}

#[test]
fn a_time_namespace_changes_no_total_name_or_time() {
    for offsets in ["--monotonic 3600 --boottime=-5", "--monotonic=-5 --boottime 3600"] {
        let sandbox = Sandbox::new();
        let unit = sandbox.unit("a.service");
        let mut older = Running::start(&mut unit.workload("a-name-of-over-15-bytes", "say wait"));
        older.hear();
        let serve = Daemon::command(&sandbox, "[history]\ninterval = '1s'", &[]);
        let daemon = Daemon::spawn(
            &sandbox,
            &mut behind(&format!("unshare -f --kill-child -T {offsets}"), &serve),
        );
        let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64();
        let before = now();
        let truth = Running::run(&mut unit.workload("brief", "burn 0.1 exec second burn 0.1"));
        let during = [before, now()];
        older.finish();
        let metrics = daemon.settled(&[SERVICE], 2);
        assert_eq!(metrics.exits(&[("cmd", "a-name-of-over-15-bytes")]), 1);
        let cpu = |it: &Metrics| it.cpu(&[("cmd", "brief")]) + it.cpu(&[("cmd", "second")]);
        daemon.scrape_until(|it| close("CPU", cpu(it), truth.cpu(), 0.005, 0.0).is_ok());

        let mut events = observer();
        events
            .args(["events", "--json", "--since", "1h", "--history.directory"])
            .arg(sandbox.path("history"));
        let ended = eventually(|| {
            let lines = json_lines(&String::from_utf8_lossy(&events.output().unwrap().stdout));
            let line = lines.iter().find(|it| it["cmd"] == "second").ok_or(format!("{lines:?}"))?;
            Ok(line["time"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap())
        });
        assert_between(
            "the exit",
            ended.as_duration().as_secs_f64(),
            [during[0] - 1.0, during[1] + 1.0],
        );
    }
}

#[test]
fn a_cpu_that_could_be_added_takes_little_memory() {
    const PER_CPU_ARRAY: f64 = 6.0;
    let sandbox = Sandbox::new();
    let maps = Daemon::start(&sandbox).bpf_objects();
    let per_cpu = maps.iter().filter(|it| it.figure("map_type") == PER_CPU_ARRAY);
    let bytes: f64 = per_cpu.map(|it| it.figure("value_size") * it.figure("max_entries")).sum();
    println!("{bytes} bytes for each possible CPU");
    assert!((1.0..21_000.0).contains(&bytes));
}
