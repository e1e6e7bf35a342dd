//! Planted causes, and each place where an incident shows.

use crate::alone;
use observer_tests::{planted::*, terminal::Terminal, *};
use serde_json::{Value, json};
use std::fs;

const CONFIG: &str = "
    [requests]
    output = '/dev/null'
    linger = '100ms'
    [[field]]
    name = 'repo'
    env = 'REPO'
    [incidents]
    after = '3s'
    quiet = '8s'
";

/// Plants the cause, and checks that its command comes first and that nothing came before.
fn blame(cause: Cause, args: &[&str]) -> (Scene, Value) {
    let mut scene = Scene::set(cause, 1, CONFIG, args);
    assert_eq!(scene.incidents(), [Value::Null; 0]);
    scene.plant();
    let incident = scene.await_incident(|_| true);
    println!("{}", output_of(&mut scene.read("report")).split("\nTop ").next().unwrap());
    let first = &incident["culprits"][0];
    assert!(first["cmd"] == PLANTED && first["service_name"] == GUILTY_SERVICE, "{incident:#}");
    assert!(!incident["culprits"].to_string().contains("steady"), "{incident:#}");
    (scene, incident)
}

#[test]
fn a_flapping_burst_is_one_incident_with_its_culprit_victim_and_profile_in_every_output() {
    let _alone = alone();
    let (mut scene, _) = blame(Cause::Burst, &[]);
    scene.cure();
    sleep(3.0);
    scene.plant();
    sleep(4.0);
    scene.cure();
    let incident = scene.await_incident(|it| it["open"] == false && !it["profile"].is_null());
    assert_eq!(scene.incidents().len(), 1);

    let (culprit, victim) = (&incident["culprits"][0], &incident["victims"][0]);
    let expected =
        json!({"parent_cmd": "launcher", "user": "root", "unit": "cores", "before": 0.0});
    assert!(expected.as_object().unwrap().iter().all(|(key, it)| culprit[key] == *it), "{culprit}");
    assert!(culprit["during"].as_f64() > Some(0.5) && culprit["starts"].as_u64() > Some(50));
    assert_eq!(culprit["values"][0]["value"], "shop.git");
    assert!(culprit["requests"][0]["correlation_id"].as_str().unwrap().starts_with("request-"));
    assert!(
        victim["service_name"] == INNOCENT_SERVICE && victim["waited_seconds"].as_f64() > Some(1.0)
    );
    assert!(incident["profile"]["hottest"].to_string().contains("burn"), "{incident:#}");

    let during = format!("top --json -n 8 --at={}", incident["start"].as_str().unwrap());
    let intervals = json_lines(&output_of(&mut scene.read(&during)));
    let lengths: Vec<f64> =
        intervals.iter().flat_map(|it| it["interval_seconds"].as_f64()).collect();
    assert!(lengths.iter().filter(|seconds| **seconds < 1.5).count() >= 3, "{lengths:?}");

    let metrics = scene.daemon.scrape();
    let counts = ["cpu", "oom"].map(|it| metrics.value("incidents_total", &[("resource", it)]));
    assert_eq!(counts, [1.0, 0.0]);
    metrics.assert_promtool_accepts();
    let log = scene.daemon.log();
    let lines: Vec<&str> = log.lines().filter(|line| line.contains("incident: ")).collect();
    assert!(
        lines.len() == 1 && lines[0].contains("planted in guilty.service went from 0.00"),
        "{log}"
    );

    let served =
        output_of(observer().args(["report", "--json", "--connect", &scene.daemon.address]));
    assert!(served.contains("planted in guilty.service"), "{served}");
    assert!(!["shop.git", "request-", "burn"].iter().any(|it| served.contains(it)), "{served}");
    assert_has_a_flamegraph(&scene);

    let mut top = Terminal::open(scene.read("top --at=now"), 80, 24);
    top.shows("Incidents");
    top.press("7");
    top.shows("planted (guilty");
    top.press("\r");
    top.leads_with("COMMAND", PLANTED);
    top.press("q");
    assert!(top.restored().success());
    let listed = json_lines(&output_of(&mut scene.read("top --at=now --view=incidents --json")));
    assert_eq!((listed.len(), &listed[0]["start"]), (1, &incident["start"]));
}

fn assert_has_a_flamegraph(scene: &Scene) {
    let page = scene.sandbox.path("report.html");
    output_of(scene.read("report").arg("-o").arg(&page));
    let dom = browser::dom_of(&scene.sandbox, &page);
    assert!(dom.contains("class=\"flame\"") && dom.contains(">workload::burn</div>"), "{dom}");
    assert!(!fs::read_to_string(page).unwrap().contains("<script"));
}

#[test]
fn one_runaway_thread_is_blamed_and_no_profile_is_taken_where_none_is_allowed() {
    let _alone = alone();
    let (scene, incident) = blame(Cause::Thread, &["--no-profile"]);
    assert_eq!(incident["victims"][0]["service_name"], INNOCENT_SERVICE);
    assert!(scene.daemon.helper().is_none() && !scene.sandbox.path("history/profiles").exists());
}

#[test]
fn pressure_that_was_always_there_is_one_incident_in_which_nothing_stands_out() {
    let (_alone, sandbox) = (alone(), Sandbox::new());
    let unit = sandbox.unit("crowded.service");
    let _load = Running::start(&mut unit.workload("crowd", "pin 0 burn-in-threads 3 9999"));
    let mut daemon = Daemon::with(&sandbox, "[incidents]\nafter = '3s'", &["--no-profile"]);
    daemon.log_with("nothing stands out");
    sleep(3.0);
    daemon.stop(rustix::process::Signal::TERM);
    let mut report = observer();
    report.args(["report", "--json", "--history.directory"]).arg(sandbox.path("history"));
    let incidents = &json_lines(&output_of(&mut report))[0]["incidents"];
    assert!(incidents[0]["cause"] == "unknown" && incidents[1].is_null(), "{incidents:#}");
    assert_eq!(incidents[0]["victims"][0]["service_name"], "crowded.service");
}

#[test]
#[ignore = "needs a guest"]
fn a_limit_on_cpu_is_reported_as_that_with_no_neighbour_blamed() {
    let (_scene, incident) = blame(Cause::Quota, &["--no-profile"]);
    assert!(
        incident["cause"] == "throttled" && !incident.to_string().contains("neighbour"),
        "{incident:#}"
    );
    assert!(incident["victims"][0]["cpu_throttled_seconds"].as_f64() > Some(1.0), "{incident:#}");
}

#[test]
#[ignore = "needs a guest"]
fn a_limit_on_the_disk_makes_a_writer_the_culprit_of_a_steady_one() {
    let (scene, _) = blame(Cause::Writer, &["--no-profile"]);
    scene.await_incident(|it| it["victims"][0]["service_name"] == INNOCENT_SERVICE);
}

#[test]
#[ignore = "needs a guest"]
fn a_limit_on_memory_ends_a_leak_by_killing_another_and_the_leak_is_blamed() {
    let (_scene, incident) = blame(Cause::Leak, &["--no-profile"]);
    assert!(
        incident["cause"] == "memory_limit" && incident["victims"][0]["oom_kills"] == 1,
        "{incident:#}"
    );
}
