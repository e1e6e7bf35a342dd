//! The rules, the dashboard and the recipes.

use crate::server::{Prometheus, rule_files};
use observer_tests::*;
use serde_json::{Value, json};
use std::process::Command;

pub const DASHBOARD: &str = include_str!("../../../deploy/grafana/observer.json");
pub const RECIPES: &str =
    concat!(include_str!("../../../docs/promql.md"), include_str!("../../../docs/migrating.md"));
const RULE_TESTS: &str = include_str!("../../../deploy/prometheus/rules.test.yml");
const CONFIG: &str = "
    [[label]]
    name = 'grpc_method'
    env = 'GRPC_METHOD'
    [histogram.duration]
    buckets = [0.01, 1]
    [histogram.prepare]
    buckets = [0.1, 10]
    [details]
    [incidents]
    after = '1h'
    [[service]]
    name = 'hook'
    cmd = 'hook'";

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

#[test]
fn promtool_passes_the_rules_and_their_cases() {
    let sandbox = Sandbox::new();
    output_of(
        Command::new("promtool")
            .args(["check", "rules", "--lint-fatal"])
            .args(rule_files(&sandbox)),
    );
    let cases = sandbox.write("rules.test.yml", RULE_TESTS);
    output_of(Command::new("promtool").args(["test", "rules"]).arg(cases));
}

/// Stand-ins for what a test may not change on its host: a sysctl, and cgroup controllers.
/// Returns the flags for them.
fn mock_host(sandbox: &Sandbox) -> [String; 3] {
    sandbox.write("proc/sys/kernel/task_delayacct", "1");
    for file in ["pressure", "stat", "self"] {
        sandbox.link(format!("proc/{file}"), format!("/proc/{file}"));
    }
    sandbox.write("cgroup/cpu/tasks", "");
    sandbox.write("cgroup/memory/tasks", "");
    sandbox.link("cgroup/unified", sandbox::unified_tree());
    [("rootfs", ""), ("procfs", "proc"), ("cgroupfs", "cgroup")]
        .map(|(flag, folder)| format!("--path.{flag}={}", sandbox.path(folder).display()))
}

/// Gives every query something to find, in one container. The process that it returns stays.
fn work(sandbox: &Sandbox) -> Running {
    let id = "ab".repeat(32);
    sandbox
        .write(format!("var/lib/docker/containers/{id}/config.v2.json"), r#"{"Name": "/gitaly"}"#);
    let container = sandbox.unit(&format!("docker-{id}.scope"));
    let steps = format!("burn 0.05 write-and-read-mib 1 {}", sandbox.path("pack").display());
    Running::run(container.workload("git", &steps).env("GRPC_METHOD", "GetArchive"));
    Running::start(&mut container.workload("git", "exit 1")).reap();
    Running::run(&mut container.workload("hook", ""));
    for (controller, file, value) in [
        ("cpu", "cpu.cfs_quota_us", "50000"),
        ("cpu", "cpu.cfs_period_us", "100000"),
        ("cpu", "cpu.stat", "throttled_time 7000000"),
        ("memory", "memory.usage_in_bytes", "900"),
        ("memory", "memory.limit_in_bytes", "1000"),
        ("memory", "memory.stat", "total_inactive_file 100"),
    ] {
        sandbox.write(format!("cgroup/{controller}{}/{file}", container.path), value);
    }
    let server = Running::start(&mut container.workload("git", "wait"));
    sandbox.link(format!("proc/{}", server.pid()), format!("/proc/{}", server.pid()));
    server
}

/// The dashboard's queries, with `choices` for its variables, which must offer them.
fn dashboard_queries(prometheus: &Prometheus, choices: Option<[&str; 3]>) -> Vec<String> {
    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    let mut variables = vec![("$__rate_interval".to_owned(), "5m"), ("$__range".to_owned(), "1h")];
    let fill = |query: &Value, variables: &[(String, &str)]| {
        variables
            .iter()
            .fold(text(query).to_owned(), |query, (name, value)| query.replace(name, value))
    };
    let menus =
        list(&dashboard["templating"]["list"]).iter().filter(|menu| menu["type"] == "query");
    for (at, menu) in menus.enumerate() {
        let query = fill(&menu["query"], &variables);
        let inner = query.strip_prefix("label_values(").and_then(|rest| rest.strip_suffix(')'));
        let (selector, label) = inner.unwrap().rsplit_once(", ").unwrap();
        let offered = prometheus.api(&format!("label/{label}/values"), &[("match[]", selector)]);
        let choice = choices.map(|choices| choices[at]);
        let is_chosen = |value: &Value| choice.is_none_or(|choice| value == choice);
        assert!(list(&offered).iter().any(is_chosen), "{query} offers {offered}");
        variables
            .push((format!("${}", text(&menu["name"])), choice.unwrap_or(text(&menu["allValue"]))));
    }
    let panels = list(&dashboard["panels"]).iter();
    let targets = panels.flat_map(|panel| list(&panel["targets"]));
    let queries: Vec<_> = targets.map(|target| fill(&target["expr"], &variables)).collect();
    assert_eq!(queries.len(), DASHBOARD.matches("\"expr\"").count());
    queries
}

#[test]
fn every_shipped_query_finds_data() {
    let sandbox = Sandbox::new();
    let daemon =
        Daemon::with(&sandbox, CONFIG, &mock_host(&sandbox).each_ref().map(String::as_str));
    let prometheus = Prometheus::scraping(&sandbox, &[&daemon], &[json!({"job_name": "observer"})]);
    let _server = work(&sandbox);
    prometheus.await_data("sum(observer_command_exits_total{service_name='gitaly'}) == 2");

    let for_all = dashboard_queries(&prometheus, None);
    let for_one = dashboard_queries(&prometheus, Some([&daemon.address, "gitaly", "git"]));
    let recipes = RECIPES.split("```promql").skip(1);
    let recipes: Vec<_> =
        recipes.map(|rest| rest.split("```").next().unwrap().to_owned()).collect();
    assert!(!for_all.is_empty() && !recipes.is_empty());
    for query in for_all.iter().chain(&for_one).chain(&recipes) {
        // This host has no kill for want of memory and no incident, so those must find nothing.
        let is_of_trouble = query.contains("\"oom\"") || query.contains("incidents_total");
        let all_rows = query.trim_end().strip_suffix(" > 0").filter(|_| is_of_trouble);
        prometheus.await_data(all_rows.unwrap_or(query));
        if all_rows.is_some() {
            assert_eq!(prometheus.api("query", &[("query", query)])["result"], json!([]));
        }
    }
    println!("{} dashboard queries and {} recipes have data", for_all.len(), recipes.len());

    let groups = prometheus.api("rules", &[]);
    let rules: Vec<_> =
        list(&groups["groups"]).iter().flat_map(|group| list(&group["rules"])).collect();
    assert!(!rules.is_empty());
    for rule in &rules {
        let name = text(&rule["name"]);
        assert_eq!(rule["health"], "ok", "{rule}");
        if rule["type"] == "recording" {
            prometheus.await_data(text(&rule["query"]));
        } else {
            assert!(
                RULE_TESTS.contains(name) && RECIPES.contains(name),
                "{name} lacks a case or a row"
            );
        }
    }
    // An alert has no data on a sound host, and a table is not a query: these could name anything.
    for source in rules.iter().map(|rule| text(&rule["query"])).chain([RECIPES]) {
        let words = source.split(|c: char| !c.is_ascii_alphanumeric() && !"_:".contains(c));
        words
            .filter(|word| word.contains("observer_"))
            .for_each(|name| _ = prometheus.await_data(name));
    }
}
