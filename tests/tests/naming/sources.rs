//! Values from variables, working directories and titles.

use observer_tests::*;
use serde_json::{Value, json};
use std::fs;

const SERVICE: (&str, &str) = ("service_name", "a.service");
const ROLE: &str = "[[label]]\nname = 'role'\ncmd = 'db'\ntitle = '^db: (\\w+)'\n";

fn explain(sandbox: &Sandbox, args: &[&str]) -> Value {
    let mut command = observer();
    command.args(["explain", "--config"]).arg(sandbox.path("observer.toml"));
    json_lines(&output_of(command.args(args))).remove(0)
}

#[test]
fn the_first_source_that_gives_a_value_wins_and_explain_agrees() {
    let sandbox = Sandbox::new();
    let config = "[[label]]\nname = 'repo'\nenv = 'URL'\nmatch = '^/(\\w+)\\.git'\n\
                  [[label]]\nname = 'repo'\ncwd = '/(\\w+)\\.git$'\n";
    let (daemon, unit) = (Daemon::with(&sandbox, config, &[]), sandbox.unit("a.service"));
    for (cmd, url, folder, expected) in [
        ("both", "/a.git/info", "b.git", Some("a")),
        ("no-match", "/robots.txt", "b.git", Some("b")),
        ("neither", "", "c", None),
    ] {
        let folder = sandbox.path(folder);
        fs::create_dir_all(&folder).unwrap();
        Running::run(unit.workload(cmd, "").env("URL", url).current_dir(&folder));
        daemon.settled(&[SERVICE, ("cmd", cmd), ("repo", expected.unwrap_or(""))], 1);
        let flags = ["--env", &format!("URL={url}"), "--cwd", folder.to_str().unwrap(), "--", cmd];
        assert_eq!(explain(&sandbox, &flags)["labels"]["repo"].as_str(), expected);
    }
}

#[test]
fn a_working_directory_is_whole_across_mounts_and_keeps_its_end_when_it_is_long() {
    let sandbox = Sandbox::new();
    let (daemon, unit) = (Daemon::start(&sandbox), sandbox.unit("a.service"));
    let config =
        "[[label]]\nname = 'cwd'\ncwd = '^(…|/.*)'\n[[label]]\nname = 'end'\ncwd = '(end)$'";
    sandbox.write("observer.toml", config);
    daemon.reload("reloaded");
    let [deep, long] = ["a/".repeat(100), format!("{}/", "b".repeat(250)).repeat(8)];
    let [deep, long] = [deep, long].map(|folders| sandbox.path(folders + "end"));
    for folder in ["/".into(), "/proc/sys/kernel".into(), unit.folder.clone(), deep, long] {
        fs::create_dir_all(&folder).unwrap();
        Running::run(unit.workload("job", "").current_dir(&folder));
        let mut labels = explain(&sandbox, &["--cwd", folder.to_str().unwrap(), "--", "job"]);
        let labels = labels["labels"].take();
        assert_eq!(labels["cwd"] == "…", folder.ends_with("end"), "{labels}");
    }
    let metrics = daemon.settled(&[SERVICE], 5);
    let whole = ["/", "/proc/sys/kernel", unit.folder.to_str().unwrap()];
    assert_eq!(metrics.values("cwd", &[SERVICE, ("end", "")]), whole);
    assert_eq!(metrics.exits(&[("cwd", "…"), ("end", "end")]), 2);
}

#[test]
fn each_fork_has_its_own_title_however_brief_its_life() {
    let sandbox = Sandbox::new();
    let (daemon, unit) = (Daemon::with(&sandbox, ROLE, &[]), sandbox.unit("a.service"));
    let long = format!("db:_long_{}", "x".repeat(300));
    let start = |name, title: &str| {
        let steps = format!("title db:_master say wait fork title {title} burn 0.05");
        let mut running = Running::start(&mut unit.workload(name, &steps));
        (running.hear(), running).1
    };
    let masters = [start("db", "db:_brief"), start("db", &long), start("other", "db:_unread")];
    daemon.scrape_until(|it| it.try_sum("command_running", &[("role", "master")]) == Some(2.0));
    masters.into_iter().for_each(|master| _ = master.finish());
    let metrics = daemon.settled(&[SERVICE], 6);
    assert_eq!(metrics.values("role", &[("cmd", "db")]), ["brief", "long", "master"]);
    assert_eq!(metrics.exits(&[("cmd", "other"), ("role", "")]), 2);
    assert!(metrics.cpu(&[("role", "brief")]) >= 0.05);
}

#[test]
fn the_first_scrape_to_see_a_process_counts_it_under_its_title() {
    let sandbox = Sandbox::new();
    let (daemon, unit) = (Daemon::with(&sandbox, ROLE, &[]), sandbox.unit("a.service"));
    let mut db = Running::start(&mut unit.workload("db", "title db:_master say wait"));
    db.hear();
    sleep(1.1);
    assert_eq!(daemon.scrape().sum("command_running", &[("role", "master")]), 1.0);
}

#[test]
fn usage_follows_a_title_that_changes() {
    let sandbox = Sandbox::new();
    let (daemon, unit) = (Daemon::start(&sandbox), sandbox.unit("a.service"));
    let steps = "title db:_first say wait burn 0.3 say wait title db:_second wait burn 0.2";
    let mut db = Running::start(&mut unit.workload("db", steps));
    db.hear();
    sandbox.write("observer.toml", ROLE);
    daemon.reload("reloaded");
    let is_in =
        |role| move |it: &Metrics| it.try_sum("command_running", &[("role", role)]) == Some(1.0);
    daemon.scrape_until(is_in("first"));
    db.proceed();
    db.hear();
    daemon.scrape_until(|metrics| metrics.try_cpu(&[("role", "first")]) >= Some(0.3));
    db.proceed();
    daemon.scrape_until(is_in("second"));
    let truth = db.finish().cpu();
    let metrics = daemon.settled(&[SERVICE], 1);
    assert!(metrics.cpu(&[("role", "second")]) >= 0.2);
    assert_close("all", metrics.cpu(&[SERVICE]), truth, 0.05, 0.01);
}

#[test]
fn a_cmdline_that_matches_only_a_title_is_pointed_out() {
    let sandbox = Sandbox::new();
    let unit = sandbox.unit("a.service");
    let mut db = Running::start(&mut unit.workload("db", "title db:_master say wait"));
    db.hear();
    let daemon = Daemon::with(&sandbox, "[[label]]\nname = 'role'\ncmdline = '^db: (\\w+)'", &[]);
    daemon.log_with("use title and cmd");
    let doubts = &explain(&sandbox, &["--", "db: master"])["doubts"];
    assert!(doubts[0].as_str().unwrap().contains("use title and cmd"));
    assert_eq!(explain(&sandbox, &["--", "db", "-v"])["doubts"], json!([]));
}

#[test]
#[ignore = "reads the command lines of all the test's ancestors, so it runs in a guest"]
fn a_running_process_is_explained_with_its_title_and_what_cannot_be_known() {
    let sandbox = Sandbox::new();
    sandbox.write("observer.toml", ROLE);
    let mut db =
        sandbox.unit("a.service").command(sandbox.link("db", program("OBSERVER_WORKLOAD")));
    let mut db = Running::start(db.args(["title", "db:_master", "say", "wait"]));
    db.hear();
    let answer = explain(&sandbox, &["--pid", &db.pid().to_string()]);
    assert_eq!((&answer["cmd"], &answer["labels"]), (&json!("db"), &json!({"role": "master"})));
    assert!(answer["doubts"][0].as_str().unwrap().contains("written a title"));
}

#[test]
fn what_has_no_value_is_a_row_of_its_own_now_and_in_history() {
    let sandbox = Sandbox::new();
    let config = "[history]\ninterval = '1s'\n[[field]]\nname = 'repo'\nenv = 'REPO'\nserve = true";
    let (mut daemon, unit) = (Daemon::with(&sandbox, config, &[]), sandbox.unit("a.service"));
    let with = Running::run(unit.workload("git", "burn 0.3").env("REPO", "shop.git")).cpu();
    let without = Running::run(&mut unit.workload("web", "burn 0.7")).cpu();
    Running::run(&mut sandbox.unit("b.service").workload("unrelated", "burn 0.5"));
    daemon.settled(&[("cmd", "unrelated")], 1);
    let now = daemon.snapshot();
    daemon.stop(rustix::process::Signal::TERM);
    let report = |flags: &[&str]| {
        let mut report = observer();
        output_of(
            report.args(["report", "--history.directory"]).arg(sandbox.path("history")).args(flags),
        )
    };
    for answer in [now, serde_json::from_str(&report(&["--json"])).unwrap()] {
        let ranking = &answer["fields"][0]["cpu_ns"];
        let seconds = |row: &Value| row["weight"].as_f64().unwrap() / 1e9;
        assert_close("with", seconds(&ranking["values"][0]), with, 0.05, 0.01);
        assert_close("without", seconds(&ranking["no_value"]), without, 0.05, 0.01);
        assert_eq!(ranking["no_value"]["commands"][0]["cmd"], "web");
    }
    let text = report(&[]);
    let share_of = |value| {
        let row = text.lines().rfind(|line| line.ends_with(value)).expect(&text);
        row.split_whitespace().find_map(|it| it.strip_suffix('%')?.parse::<f64>().ok()).expect(row)
    };
    assert_close("share", share_of("shop.git"), 100.0 * with / (with + without), 0.1, 0.0);
    assert_close("shares", share_of("shop.git") + share_of("(no value)"), 100.0, 0.0, 1.0);
}
