//! `observer run` explains a slow build.

use crate::number;
use observer_tests::*;
use serde_json::Value;
use std::fs;

/// Two jobs at once: a test that only sleeps, and a compiler that works and then fails.
fn build(sandbox: &Sandbox, flags: &[&str]) -> (String, Value, Value) {
    let [test, cc] =
        ["slow-test", "cc"].map(|name| sandbox.link(name, program("OBSERVER_WORKLOAD")));
    let script = format!("{test:?} sleep 3 & {cc:?} ignore --token=hunter2 burn 0.2 exit 2; wait");
    let [json, trace] = ["cost.json", "trace.json"].map(|name| sandbox.path(name));
    let mut run = observer();
    run.arg("run").args(flags).arg("--json").arg(&json).arg("--trace").arg(&trace);
    let output = run.args(["sh", "-c", &script]).output().unwrap();
    let report = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{report}");
    let [json, trace] =
        [json, trace].map(|file| serde_json::from_slice(&fs::read(file).unwrap()).unwrap());
    (report, json, trace)
}

/// The first row of a list.
fn first_under<'a>(title: &str, report: &'a str) -> &'a str {
    report.lines().skip_while(|line| !line.starts_with(title)).nth(2).expect(report)
}

#[test]
fn a_test_that_sleeps_is_the_longest_and_the_failure_is_listed() {
    let sandbox = Sandbox::new();
    let (report, json, trace) = build(&sandbox, &[]);
    println!("{report}");
    assert!(report.contains(" WALL ") && report.contains(" WAIT "));
    assert!(first_under("Longest", &report).ends_with("  slow-test ← sh"));
    let failed = first_under("Failed", &report);
    assert!(failed.starts_with("exit 2") && failed.ends_with("  cc ← sh"));
    assert!(json["longest"][0]["command"] == "slow-test" && json["failed"][0]["exit_code"] == 2);
    assert!(number(&json["longest"][0], "own_seconds") >= 3.0);
    assert!(!format!("{report}{json}{trace}").contains("token"));

    let events = trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == "X");
    let mut events: Vec<&Value> = events.collect();
    events.sort_by_key(|event| event["name"].as_str());
    let [cc, sh, test] = events[..] else { panic!("{trace}") };
    assert_eq!([cc, sh, test].map(|it| &it["name"]), ["cc (exit 2)", "sh", "slow-test"]);
    let end = |event| number(event, "ts") + number(event, "dur");
    assert!(number(test, "dur") >= 3e6 && end(test) <= end(sh), "{trace}");
    assert!(test["tid"] == sh["tid"] && cc["tid"] != sh["tid"], "{trace}");
}

#[test]
fn arguments_are_shown_on_request_and_masked() {
    let (report, json, trace) = build(&Sandbox::new(), &["--args"]);
    assert!(first_under("Failed", &report).contains("cc ignore --token=*** burn"), "{report}");
    for text in [report, json.to_string(), trace.to_string()] {
        assert!(text.contains("--token=***") && !text.contains("hunter2"), "{text}");
    }
}

#[test]
fn a_reader_that_has_left_does_not_hide_the_status() {
    for flag in ["--trace=-", "--json=-"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let run = observer().args(["run", flag, "sh", "-c", "exit 7"]).stdout(writer).output();
        assert_eq!(run.unwrap().status.code(), Some(7), "{flag}");
    }
}

#[test]
fn a_bad_trace_file_is_refused_before_the_command_runs() {
    let sandbox = Sandbox::new();
    let (kept, marker) = (sandbox.write("kept", "old"), sandbox.path("ran"));
    for (trace, cause) in
        [(sandbox.path("no/such"), "cannot write --trace"), (kept.clone(), "same file")]
    {
        let mut run = observer();
        run.args(["run", "--json"]).arg(&kept).arg("--trace").arg(trace).arg("touch").arg(&marker);
        let output = run.output().unwrap();
        assert!(String::from_utf8_lossy(&output.stderr).contains(cause), "{output:?}");
        assert!(!output.status.success() && !marker.exists());
        assert_eq!(fs::read_to_string(&kept).unwrap(), "old");
    }
}
