//! What is recorded, against `wait4`.

use crate::{CONFIG, await_exits, await_kept, failing_request, read, rows, sum, try_report};
use observer_tests::{guest::sh, *};
use rustix::process::Signal;
use serde_json::json;
use std::{fs, os::unix::fs::PermissionsExt};

#[test]
fn sums_agree_with_wait4_across_restarts_and_files() {
    let (sandbox, mut truths) = (Sandbox::new(), Vec::new());
    // History must get the usage of a series that expires within an interval.
    let config = format!("{CONFIG}[series]\nexpire_after = '1ms'");
    for round in 1..=3 {
        let mut daemon = Daemon::with(&sandbox, &config, &[]);
        let mut storm =
            sandbox.unit("a.service").workload("spawner", "spawn 400 4 @job burn 0.004");
        let storm = std::thread::spawn(move || Running::spawned(&mut storm));
        while !storm.is_finished() {
            daemon.scrape();
            sleep(0.1);
        }
        truths.extend(storm.join().unwrap());
        // The last interval is written as it stops.
        assert!(daemon.stop(Signal::TERM).success());
        assert_eq!(sum(&try_report(&sandbox).unwrap(), "job", "exits"), f64::from(400 * round));
    }
    let (report, truth) = (await_exits(&sandbox, "job", 1200), Rusage::sum(&truths));
    let cpu = sum(&report, "job", "user_seconds") + sum(&report, "job", "system_seconds");
    assert_close("CPU", cpu, truth.cpu(), 0.002, 0.0);
    assert_eq!(sum(&report, "job", "minor_page_faults"), truth.minor_faults);
    assert_eq!(report["gaps"].as_array().unwrap().len(), 2);

    let intervals = json_lines(&output_of(
        read(&sandbox, "top --json -n 999").args(["--at", report["since"].as_str().unwrap()]),
    ));
    assert_eq!(intervals.iter().map(|it| sum(it, "job", "exits")).sum::<f64>(), 1200.0);
    // Two windows that meet share nothing.
    let middle = intervals[intervals.len() / 2]["time"].as_str().unwrap();
    let halves = ["--until", "--since"].map(|flag| {
        json_lines(&output_of(&mut read(&sandbox, &format!("report --json {flag}={middle}"))))
    });
    assert_eq!(halves.iter().map(|half| sum(&half[0], "job", "exits")).sum::<f64>(), 1200.0);

    let modes = fs::read_dir(sandbox.path("history")).unwrap().map(|entry| entry.unwrap().path());
    for path in modes.chain([sandbox.path("history")]) {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o027, 0, "{path:?}");
    }
}

#[test]
fn the_processes_that_matter_are_kept_through_a_storm_with_whose_they_were() {
    let sandbox = Sandbox::new();
    let _daemon = Daemon::with(&sandbox, CONFIG, &[]);
    let unit = sandbox.unit("a.service");
    let _storms = ["/bin/true", "/bin/false"]
        .map(|it| Running::start(&mut unit.shell(&format!("while :; do {it}; done"))));
    let _hog = Running::start(&mut unit.workload("hog", "burn 999"));
    let parent = failing_request(&sandbox);
    let mut killed = Running::start(&mut unit.workload("killed", "say wait"));
    killed.hear();
    killed.signal(Signal::KILL);
    let pid = killed.pid();
    killed.reap();

    let killed = await_kept(&sandbox, "killed");
    assert!(killed["pid"] == pid && killed["signal"] == 9, "{killed}");
    let git = await_kept(&sandbox, "git");
    let expected = json!({
        "subcmd": "archive", "service_name": "gitaly.service", "ppid": parent, "parent_cmd": "gitaly",
        "uid": 0, "user": "root", "exit_code": 128, "correlation_id": "request-7",
        "fields": {"repo": "shop.git", "tenant": "acme"},
    });
    assert!(expected.as_object().unwrap().iter().all(|(key, value)| git[key] == *value), "{git}");

    let report = eventually(|| {
        try_report(&sandbox)
            .and_then(|it| if it["requests"][0].is_null() { Err(it.to_string()) } else { Ok(it) })
    });
    let request = &report["requests"][0];
    assert!(
        request["correlation_id"] == "request-7" && request["command.heaviest"] == "git archive",
        "{request}"
    );
    let value = &report["fields"][0]["cpu_ns"]["values"][0];
    assert!(value["value"] == "shop.git" && value["commands"][0]["subcmd"] == "archive", "{value}");
    assert_eq!(rows(&report["running"], "hog").count(), 1);
    assert!(report["exits_left_out"].as_u64() > Some(50), "{}", report["exits_left_out"]);
    let warning = crate::error_of(&mut read(&sandbox, "events --since=1h"), 0);
    assert!(warning.contains("this is a sample"), "{warning}");
}

#[test]
fn no_history_writes_nothing_and_says_so() {
    let sandbox = Sandbox::new();
    let mut daemon = Daemon::with(&sandbox, CONFIG, &["--no-history"]);
    let refusal = crate::error_of(observer().args(["report", "--connect", &daemon.address]), 1);
    assert!(
        refusal.contains("--no-history") && !daemon.scrape().text.contains("history"),
        "{refusal}"
    );
    daemon.stop(Signal::TERM);
    assert!(!sandbox.path("history").exists());
}

#[test]
#[ignore = "needs a guest"]
fn an_oom_kill_is_in_the_report_with_its_limit() {
    let sandbox = Sandbox::new();
    let _daemon = Daemon::with(&sandbox, CONFIG, &[]);
    sandbox.scope.enable_controllers();
    let unit = sandbox.unit("leaky.service");
    unit.set("memory.max", "64M");
    let mut leak = Running::start(
        unit.workload("leak", "hold-mib 60 say wait hold-mib 60").env("REPO", "big.git"),
    );
    leak.hear();
    eventually(|| {
        try_report(&sandbox).and_then(|it| {
            it.to_string().contains("\"memory_limit\"").then_some(()).ok_or(it.to_string())
        })
    });
    let pid = leak.pid();
    leak.reap();
    assert_eq!(await_kept(&sandbox, "leak")["outcome"], "oom");
    let text = output_of(&mut read(&sandbox, "report"));
    println!("{text}");
    let kill = text.lines().find(|line| line.contains("OOM kill")).unwrap();
    assert!(kill.contains(&format!("pid={pid} ")) && kill.contains("repo=big.git"));
    assert!(
        text.lines()
            .any(|line| line.starts_with("leaky.service") && line.contains("memory limit for"))
    );
}

#[test]
#[ignore = "needs a guest"]
fn steps_of_the_clock_lose_nothing_and_date_each_process_by_the_clock_of_its_time() {
    let sandbox = Sandbox::new();
    let _daemon = Daemon::with(&sandbox, CONFIG, &[]);
    for (name, step) in
        [("first", "+0 days"), ("ahead", "+30 days"), ("behind", "-31 days"), ("last", "+1 day")]
    {
        let began = sh(&format!("date -s '{step}' > /dev/null; date +%s"));
        Running::start(&mut sandbox.unit("a.service").workload(name, "exit 1")).reap();
        await_kept(&sandbox, name);
        let since =
            output_of(&mut read(&sandbox, &format!("events --cmd={name} --since=@{began}")));
        assert_eq!(since.lines().count(), 2, "{since}");
    }
    let report = try_report(&sandbox).unwrap();
    assert_eq!(
        ["first", "ahead", "behind", "last"].map(|cmd| sum(&report, cmd, "exits")),
        [1.0; 4]
    );
    assert!(report["recorded_seconds"].as_f64() < Some(1000.0));
}

#[test]
fn a_service_whose_cgroups_have_gone_leaves_the_record() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::with(&sandbox, CONFIG, &[]);
    let await_services = |count: usize| {
        let path = format!("/api/v1/history/interval?seek=before&time_ns={}", u64::MAX);
        eventually(|| {
            let body = String::from_utf8(daemon.get(&path, &[]).body).unwrap();
            let answer: serde_json::Value = serde_json::from_str(&body).unwrap_or_default();
            let services = answer["answer"]["services"].as_array().ok_or(&*body)?.iter();
            let is_ours = |it: &&serde_json::Value| it["service_name"] == "brief.service";
            if services.filter(is_ours).count() == count { Ok(()) } else { Err(body) }
        });
    };
    let unit = sandbox.unit("brief.service");
    Running::run(&mut unit.workload("brief", "burn 0.1"));
    await_services(1);
    unit.remove();
    await_services(0);
    assert!(daemon.scrape().text.contains("service_cgroups{service_name=\"brief.service\"} 0"));
}
