//! `observer explain`.

use observer_tests::*;
use serde_json::Value;

fn explain(sandbox: &Sandbox, args: &[&str]) -> Value {
    let mut command = observer();
    json_lines(&output_of(
        command.arg("explain").arg("--path.rootfs").arg(sandbox.path("")).args(args),
    ))
    .remove(0)
}

#[test]
fn the_samples_get_their_labels() {
    let sandbox = Sandbox::new();
    for line in include_str!("../../../observer/data/cgroup-paths.tsv").lines().skip(1) {
        let row: Vec<&str> =
            line.split('\t').map(|cell| if cell == "-" { "" } else { cell }).collect();
        let answer = explain(&sandbox, &["--cgroup-path", row[0]]);
        assert_eq!(
            ["service_name", "container_id", "pod_uid"].map(|key| answer[key].as_str().unwrap()),
            row[1..]
        );
        assert_eq!(answer["cmd"], "");
    }
    for sample in json_lines(include_str!("../../../observer/data/commands.jsonl")) {
        let argv = sample["argv"].as_array().unwrap().iter().map(|arg| arg.as_str().unwrap());
        let answer = explain(&sandbox, &["--"].into_iter().chain(argv).collect::<Vec<_>>());
        assert_eq!((&answer["cmd"], &answer["subcmd"]), (&sample["cmd"], &sample["subcmd"]));
    }
}

#[test]
#[ignore = "reads the command lines of all the test's ancestors, so it runs in a guest"]
fn a_running_process_is_explained_with_its_ancestors() {
    let sandbox = Sandbox::new();
    let config = sandbox.write("c.toml", "[[service]]\nname = 'batch'\ncmd = 'launcher'");
    let unit = sandbox.unit("a.service");
    let mut launcher = Running::start(&mut unit.workload("launcher", "fork exec git-gc say wait"));
    launcher.hear();
    let pids = std::fs::read_to_string(unit.folder.join("cgroup.procs")).unwrap();
    let child = pids.lines().find(|pid| *pid != launcher.pid().to_string()).unwrap();
    let answer = explain(&sandbox, &["--pid", child, "--config", config.to_str().unwrap()]);
    assert_eq!(
        ["service_name", "cmd", "subcmd"].map(|key| answer[key].as_str().unwrap()),
        ["batch", "git", "gc"]
    );
    assert!(answer["reason"].as_str().unwrap().starts_with("rule 1"));
    launcher.finish();
}
