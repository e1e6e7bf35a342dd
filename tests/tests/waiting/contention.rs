//! `top` tells culprits from victims.

use crate::{
    disk::{DelayAccounting, slow_file},
    number, top,
};
use observer_tests::*;
use serde_json::{Value, json};

/// The rows of `services` in the first interval in which each has the cause that is given for it.
fn await_causes(daemon: &Daemon, expected: &[(&str, &str)]) -> Vec<Value> {
    eventually(|| {
        let interval = json_lines(&top(daemon, "--json")).remove(0);
        let rows = interval["services"].as_array().unwrap();
        let row = |(service, cause): &(&str, &str)| {
            let is_it =
                |row: &&Value| row["service_name"] == *service && row["causes"] == json!([cause]);
            rows.iter().find(is_it).cloned().ok_or(format!("{service}: {}", interval["services"]))
        };
        expected.iter().map(row).collect()
    })
}

fn start(sandbox: &Sandbox, unit: &str, steps: &str) -> Running {
    Running::start(&mut sandbox.unit(&format!("{unit}.service")).workload(unit, steps))
}

#[test]
fn a_hog_leads_its_victim_whose_unit_is_shown_beside_its_name() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::with(&sandbox, "[[service]]\nname = 'git'\ncmd = 'gitaly'", &[]);
    let _hog = start(&sandbox, "backup", "pin 0 burn-in-threads 4 999");
    let _victim = start(&sandbox, "gitaly", "pin 0 burn 999");
    let rows = await_causes(&daemon, &[("backup.service", "cpu_hog"), ("git", "starved")]);
    assert_eq!(rows[1]["runs_in"], json!(["gitaly.service"]));
    assert!(number(&rows[1], "cpu_wait_seconds") > number(&rows[1], "cpu_seconds"));

    eventually(|| {
        let text = top(&daemon, "--view=waiting");
        let words = |line: &str| line.split_whitespace().take(3).collect::<Vec<_>>().join(" ");
        let rows: Vec<String> =
            text.lines().skip_while(|it| !it.starts_with("SERVICE")).map(words).collect();
        assert_eq!(text.matches("CPU%").count(), 1, "{text}");
        let expected =
            ["SERVICE WHY CPU%", "backup.service CPU HOG", "git (gitaly.service) starved"];
        if rows[..3] == expected { Ok(()) } else { Err(text) }
    });
    assert!(top(&daemon, "--view=pressure").contains("gitaly.service (git) "));
    let link = [("service_name", "git"), ("cgroup_service_name", "gitaly.service")];
    assert_eq!(daemon.scrape().value("service_runs_in", &link), 1.0);
}

#[test]
#[ignore = "needs a guest"]
fn a_quota_is_told_from_starvation() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::start(&sandbox);
    sandbox.scope.enable_controllers();
    sandbox.unit("capped.service").set("cpu.max", "20000 100000");
    let _running = [
        ("capped", "pin 1 burn 999"),
        ("hog", "pin 0 burn-in-threads 4 999"),
        ("victim", "pin 0 burn 999"),
    ]
    .map(|(unit, steps)| start(&sandbox, unit, steps));
    let expected = [
        ("capped.service", "throttled"),
        ("hog.service", "cpu_hog"),
        ("victim.service", "starved"),
    ];
    let capped = &await_causes(&daemon, &expected)[0];
    assert_eq!(number(capped, "cpu_limit_cores"), 0.2);
    assert!(number(capped, "cpu_wait_seconds") > number(capped, "cpu_seconds"), "{capped}");
    println!("{}", top(&daemon, "--view=waiting"));
}

#[test]
#[ignore = "needs a guest"]
fn a_busy_disk_and_a_full_memory_limit_are_named() {
    let (sandbox, _on) = (Sandbox::new(), DelayAccounting::on());
    let daemon = Daemon::start(&sandbox);
    sandbox.scope.enable_controllers();
    sandbox.unit("full.service").set("memory.max", "64M");
    let file = slow_file(&sandbox, &sandbox.unit("reader.service"), 20);
    let write = format!(
        "while :; do dd if=/dev/zero of={:?} bs=1M count=16 oflag=direct status=none; done",
        sandbox.path("big")
    );
    let _running = [
        start(&sandbox, "full", "hold-mib 60 wait"),
        start(&sandbox, "reader", &format!("read-directly 999999 4 {}", file.display())),
        Running::start(&mut sandbox.unit("writer.service").shell(&write)),
    ];
    let expected = [
        ("full.service", "memory_limit"),
        ("reader.service", "disk_wait"),
        ("writer.service", "disk_hog"),
    ];
    assert_eq!(await_causes(&daemon, &expected)[0]["memory_limit_bytes"], 64 << 20);
    println!("{}", top(&daemon, "--view=waiting"));
}
