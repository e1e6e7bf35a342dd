//! One Prometheus and three daemons, of which one has an incident.

use crate::{
    queries::{DASHBOARD, RECIPES},
    server::Prometheus,
};
use observer_tests::*;
use serde_json::{Value, json};

/// The first query after these words of the manual.
fn recipe(words: &str) -> &'static str {
    let (_, rest) = RECIPES.split_once(words).unwrap_or_else(|| panic!("no recipe has {words}"));
    rest.split("```").nth(1).unwrap().trim_start_matches("promql")
}

fn panel(title: &str) -> String {
    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    let panel = dashboard["panels"].as_array().unwrap().iter().find(|it| it["title"] == title);
    panel.unwrap()["targets"][0]["expr"].as_str().unwrap().replace("$__rate_interval", "5m")
}

/// Waits until the largest row of `query` has `labels`.
fn await_first(prometheus: &Prometheus, query: &str, labels: &Value) {
    eventually(|| {
        let rows = prometheus.api("query", &[("query", &format!("topk(1, {query})"))]);
        let is_it = rows["result"][0]["metric"] == *labels;
        is_it.then_some(()).ok_or(format!("{query} gives {rows}, and not {labels}"))
    });
}

#[test]
fn the_recipes_find_the_host_and_the_alert_s_line_explains_it() {
    let hosts = [(); 3].map(|()| Sandbox::new());
    // Other tests' load makes the quiet hosts wait too, but never all the time.
    let config = "[incidents]\ncpu = 0.9\nafter = '3s'\nmemory = 1\nio = 1";
    let daemons = hosts.each_ref().map(|host| Daemon::with(host, config, &["--no-profile"]));
    let job = json!({"job_name": "observer"});
    let prometheus = Prometheus::scraping(&hosts[0], &daemons.each_ref(), &[job]);

    // `usual` is the heaviest everywhere. `odd` is lighter, on one host, and waits for itself.
    let steps = "spawn 20 1 @usual burn 0.15 sleep 0.15";
    let usual =
        hosts.each_ref().map(|it| Running::start(&mut it.unit("a.service").workload("a", steps)));
    usual.into_iter().for_each(|it| _ = it.finish());
    let burst = "pin 0 spawn 8 8 @odd burn 0.8";
    Running::run(&mut hosts[1].unit("b.service").workload("b", burst));
    daemons[1].log_with("incident: ");

    let host = &daemons[1].address;
    for (words, title, labels) in [
        ("had an incident", "Hosts with incidents", json!({"instance": host, "resource": "cpu"})),
        ("heaviest everywhere", "Heaviest commands everywhere", json!({"cmd": "usual"})),
        ("wait most everywhere", "Commands that wait most everywhere", json!({"cmd": "odd"})),
        (
            "differ from the rest",
            "Hosts that differ from the rest",
            json!({"instance": host, "cmd": "odd"}),
        ),
    ] {
        await_first(&prometheus, recipe(words), &labels);
        await_first(&prometheus, &panel(title), &labels);
    }

    let alerts = eventually(|| {
        let mut alerts = prometheus.api("alerts", &[])["alerts"].as_array().unwrap().clone();
        alerts.retain(|alert| alert["labels"]["alertname"] == "ObserverIncident");
        Some(alerts).filter(|it| !it.is_empty()).ok_or("no alert".to_owned())
    });
    assert!(alerts.len() == 1 && alerts[0]["labels"]["instance"] == **host, "{alerts:?}");
    let description = alerts[0]["annotations"]["description"].as_str().unwrap();
    let line = description.split('`').nth(1).unwrap().strip_prefix("observer ").unwrap();
    eventually(|| {
        let report = output_of(observer().args(line.split(' ')));
        report.contains("odd in b.service went from").then_some(()).ok_or(report)
    });
}
