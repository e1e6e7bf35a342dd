//! The request log, and the heaviest field values.

use observer_tests::*;
use rustix::process::Signal;
use serde_json::Value;
use std::{fs, process::Stdio};

const REPO: &str = "[[field]]\nname = 'repo'\ncmdline = 'ignore (\\S+)'\n";

fn config(sandbox: &Sandbox, more: &str) -> String {
    format!(
        "[requests]\noutput = '{}'\nlinger = '500ms'\n{more}",
        sandbox.path("requests.log").display()
    )
}

fn lines(sandbox: &Sandbox) -> Vec<Value> {
    json_lines(&fs::read_to_string(sandbox.path("requests.log")).unwrap_or_default())
}

#[track_caller]
fn at_least(count: usize, sandbox: &Sandbox) -> Vec<Value> {
    eventually(|| {
        Some(lines(sandbox))
            .filter(|lines| lines.len() >= count)
            .ok_or(format!("{:?}", lines(sandbox)))
    })
}

fn figure(line: &Value, key: &str) -> f64 {
    line[format!("command.{key}")].as_f64().unwrap()
}

fn cpu(line: &Value) -> f64 {
    (figure(line, "user_time_ms") + figure(line, "system_time_ms")) / 1e3
}

#[test]
fn interleaved_requests_get_a_line_each() {
    let sandbox = Sandbox::new();
    let mut daemon = Daemon::with(&sandbox, &config(&sandbox, REPO), &[]);
    let steps = "spawn 1000 16 CORRELATION_ID=r{} @git ignore repo{} burn 0.002 clear-env fork exec pack burn 0.003 fork";
    let truths = Running::spawned(&mut sandbox.unit("gitaly.service").workload("gitaly", steps));
    at_least(1000, &sandbox);
    // An entry that is left is a process whose free hook the kernel skipped.
    let skipped = daemon.map_entries("PROCESSES");
    daemon.stop(Signal::TERM);

    let (lines, mut errors) = (lines(&sandbox), Vec::new());
    assert_eq!(lines.len(), 1000);
    for line in lines {
        let number: usize = line["correlation_id"].as_str().unwrap()[1..].parse().unwrap();
        let truth = truths[number];
        assert!(
            line["repo"] == format!("repo{number}") && line["service_name"] == "gitaly.service",
            "{line}"
        );
        assert_eq!(
            (figure(&line, "count"), figure(&line, "minflt")),
            (3.0, truth.minor_faults),
            "{line}"
        );
        assert!(line.get("partial").is_none(), "{line}");
        errors.push((cpu(&line) - truth.cpu()).abs());
    }
    errors.sort_by(|a, b| b.total_cmp(a));
    println!("the worst line is {:.3} ms from wait4; {skipped} hooks skipped", errors[0] * 1e3);
    assert!(errors[skipped.min(50)] <= 0.003, "{:?}", &errors[..50]);
}

#[test]
fn a_quiet_orphan_keeps_its_request_open_and_only_the_topmost_time_counts() {
    let sandbox = Sandbox::new();
    let (_daemon, unit) =
        (Daemon::with(&sandbox, &config(&sandbox, ""), &[]), sandbox.unit("a.service"));
    Running::run(
        unit.workload("top", "sleep 0.2 orphan sleep 3 burn 0.2").env("CORRELATION_ID", "a\n\"b"),
    );
    let line = &at_least(1, &sandbox)[0];
    assert_eq!((&line["correlation_id"], figure(line, "count")), (&"a\n\"b".into(), 2.0));
    assert!(cpu(line) >= 0.2 && (200.0..3000.0).contains(&figure(line, "real_time_ms")), "{line}");
}

#[test]
fn a_child_in_another_service_has_its_own_line_and_its_own_time() {
    let sandbox = Sandbox::new();
    let rule = "[[service]]\nname = 'hooks'\ncmd = 'hook'";
    let _daemon = Daemon::with(&sandbox, &config(&sandbox, rule), &[]);
    let mut git = sandbox.unit("a.service").workload("git", "fork exec hook fork exec sh sleep 1");
    let began = std::time::Instant::now();
    Running::run(git.env("CORRELATION_ID", "r"));
    let lifetimes = 1000.0..began.elapsed().as_secs_f64() * 1e3;
    for line in at_least(2, &sandbox) {
        assert!(lifetimes.contains(&figure(&line, "real_time_ms")), "{line}");
    }
}

#[test]
fn partial_lines_add_up_to_the_whole() {
    let sandbox = Sandbox::new();
    let mut daemon = Daemon::with(&sandbox, &config(&sandbox, "max_duration = '1s'"), &[]);
    let mut long = sandbox.unit("a.service").workload("long", "burn 0.3 wait burn 0.2 say wait");
    let mut long = Running::start(long.env("CORRELATION_ID", "r"));
    assert!(cpu(&at_least(1, &sandbox)[0]) > 0.05, "the first line is stale");
    long.proceed();
    let truth = long.hear();
    assert!(daemon.stop(Signal::TERM).success());
    let lines = lines(&sandbox);
    assert!(lines.len() >= 2 && lines.iter().all(|line| line["partial"] == true), "{lines:?}");
    assert_close("CPU", lines.iter().map(cpu).sum(), truth, 0.01, 0.0);
    assert_eq!(lines.iter().map(|line| figure(line, "count")).sum::<f64>(), 1.0);
    long.finish();
}

#[test]
fn what_is_left_out_is_summed() {
    for (limit, most_logged) in
        [("min_cpu = '1s'", 0), ("max_lines_per_second = 5", 100), ("max_open = 10", 200)]
    {
        let sandbox = Sandbox::new();
        let mut daemon = Daemon::with(&sandbox, &config(&sandbox, limit), &[]);
        let steps = "spawn 200 4 CORRELATION_ID=r{} /bin/true";
        let truth = Rusage::sum(&Running::spawned(
            &mut sandbox.unit("a.service").workload("server", steps),
        ));
        let metrics = daemon.settled(&[("cmd", "true")], 200);
        assert_eq!(metrics.lost("request_closed_early") > 0.0, limit.starts_with("max_open"));
        daemon.stop(Signal::TERM);
        let lines = lines(&sandbox);
        let logged = lines.iter().filter(|line| line.get("correlation_id").is_some()).count();
        let suppressed: u64 = lines.iter().filter_map(|line| line["suppressed"].as_u64()).sum();
        assert!(
            logged <= most_logged && logged + suppressed as usize == 200,
            "{limit}: {logged} and {suppressed}"
        );
        assert_eq!(
            lines.iter().map(|line| figure(line, "minflt")).sum::<f64>(),
            truth.minor_faults
        );
    }
}

#[test]
fn a_stalled_pipe_or_a_full_disk_costs_only_lines() {
    for (output, count) in [("-", 14_000), ("/dev/full", 100)] {
        let sandbox = Sandbox::new();
        let config = format!("[requests]\noutput = '{output}'\nlinger = '1ms'");
        let mut daemon =
            Daemon::spawn(&sandbox, Daemon::command(&sandbox, &config, &[]).stdout(Stdio::piped()));
        let steps = format!("spawn {count} 4 CORRELATION_ID=r{{}} /bin/true");
        Running::spawned(&mut sandbox.unit("a.service").workload("server", &steps));
        daemon.settled(&[("cmd", "true")], count);
        daemon.scrape_until(|metrics| metrics.lost("request_line_dropped") >= 100.0);
        assert!(daemon.stop(Signal::TERM).success());
    }
}

#[test]
fn sighup_reopens_the_file() {
    let sandbox = Sandbox::new();
    let (daemon, unit) =
        (Daemon::with(&sandbox, &config(&sandbox, ""), &[]), sandbox.unit("a.service"));
    for id in ["before", "after"] {
        Running::run(unit.workload("job", "").env("CORRELATION_ID", id));
        assert_eq!(at_least(1, &sandbox)[0]["correlation_id"], id);
        fs::rename(sandbox.path("requests.log"), sandbox.path(id)).unwrap();
        daemon.reload("reloaded");
    }
}

#[test]
fn one_hot_repository_among_100_000_ranks_first_and_only_served_fields_are_served() {
    let sandbox = Sandbox::new();
    let config = "[[field]]\nname = 'repo'\nenv = 'REPO'\nserve = true\n[[field]]\nname = 'user'\nenv = 'WHO'";
    let (daemon, unit) = (Daemon::with(&sandbox, config, &[]), sandbox.unit("a.service"));
    let mut cold = unit.workload("server", "spawn 100000 4 REPO=cold{} WHO=private /bin/true");
    let cold = std::thread::spawn(move || Rusage::sum(&Running::spawned(&mut cold)).cpu());
    // Follow the rest of the load, a little at a time, to be 30% of the whole.
    let mut hot = 0.0;
    let mut keep_up = |rest: f64| {
        while hot < rest * 3.0 / 7.0 {
            hot += Running::run(unit.workload("job", "burn 0.02").env("REPO", "hot")).cpu();
        }
    };
    while !cold.is_finished() {
        if let Some(so_far) = daemon.scrape().try_cpu(&[("cmd", "true")]) {
            keep_up(so_far);
        }
        sleep(0.5);
    }
    keep_up(cold.join().unwrap());
    daemon.settled(&[("cmd", "true")], 100_000);

    let snapshot = daemon.snapshot();
    let ranking = &snapshot["fields"][0]["cpu_ns"];
    let seconds = |value: &Value| value.as_f64().unwrap() / 1e9;
    let (first, total) = (&ranking["values"][0], seconds(&ranking["total"]));
    assert_eq!(first["value"], "hot");
    assert_close("share", seconds(&first["weight"]) / total, 0.3, 0.0, 0.03);
    assert!(seconds(&ranking["max_error"]) <= total / 500.0);
    assert!(!snapshot.to_string().contains("private") && !daemon.scrape().text.contains("hot"));
}
