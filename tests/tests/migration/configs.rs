//! From process-exporter's file to a config in force, with the mistakes on the way.

use observer_tests::*;
use std::process::Command;

const THEIRS: &str = r"process_names:
  - name: 'sidekiq:{{.Matches.queue}}:{{.Username}}:{{.PID}}'
    cmdline: ['--queue[= ](?P<queue>[\w-.]+)']
";

/// The exit status, stdout and stderr.
fn run(command: &mut Command) -> (i32, String, String) {
    let output = command.output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    (output.status.code().unwrap(), stdout, stderr)
}

#[test]
fn its_config_is_refused_then_imported_and_names_a_process_and_its_child() {
    let sandbox = Sandbox::new();
    let theirs = sandbox.write("pe.yml", THEIRS);
    let (status, _, error) = run(&mut Daemon::command(&sandbox, THEIRS, &[]));
    assert!(status == 2 && error.contains("observer import process-exporter"), "{error}");

    let (status, ours, warnings) = run(observer().args(["import", "process-exporter"]).arg(theirs));
    assert!(status == 0 && warnings.contains("rule 1: {{.PID}}"), "{warnings}");
    assert!(ours.contains("# Warning: {{.PID}}"), "{ours}");

    let daemon = Daemon::with(&sandbox, &ours, &[]);
    let steps = "ignore --queue=mail.out spawn 3 1 @helper";
    Running::run(&mut sandbox.unit("a.service").workload("jobs", steps));
    daemon.settled(&[("service_name", "sidekiq:mail.out:root"), ("cmd", "helper")], 3);
}

#[test]
fn a_rule_that_cannot_match_is_reported_at_the_start_at_a_reload_and_by_doctor() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::with(&sandbox, "[[service]]\nname='a'\ncgroup='/sys/fs/cgroup/a'", &[]);
    daemon.log_with("cgroup \"/sys/fs/cgroup/a\" never matches");
    let config = sandbox.write("observer.toml", "[[tool]]\ncmd = '/usr/bin/praefect'");
    daemon.reload("write \"praefect\"");
    let mut doctor = observer();
    doctor.args(["doctor", "--cgroup", &sandbox.scope.path, "--config"]).arg(config);
    let (status, report, _) = run(&mut doctor);
    assert!(status == 0 && report.contains("warn  config           [[tool]]: cmd"), "{report}");
}

#[test]
fn no_flag_takes_a_capital_m_for_months() {
    for words in [
        "top -d 15M",
        "top --at 15M",
        "events --min-cpu 15M",
        "events --since 15M",
        "profile --duration 15M",
        "report --until 15M",
    ] {
        // Should it be taken, there is nothing to observe.
        let sandbox = Sandbox::new();
        let mut command = observer();
        command.args(words.split(' '));
        if ["--at", "--since", "--until"].iter().any(|flag| words.contains(flag)) {
            command.arg("--history.directory").arg(sandbox.path(""));
        } else {
            command.args(["--cgroup", &sandbox.scope.path]);
        }
        let (status, _, error) = run(&mut behind("timeout 60", &command));
        assert!(status == 2 && error.contains("minutes or months"), "{words}: {error}");
    }
}

#[test]
fn a_pod_on_a_node_that_is_a_container_is_told_that_no_setting_helps() {
    let sandbox = Sandbox::new();
    let mut command = behind("unshare -pf --mount-proc", &Daemon::command(&sandbox, "", &[]));
    let (status, _, error) = run(command.env("KUBERNETES_SERVICE_HOST", "10.96.0.1"));
    assert!(status == 1 && error.contains("kind") && error.contains("no setting helps"), "{error}");
}
