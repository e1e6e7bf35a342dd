//! `observer run`.

use observer_tests::*;
use std::fs;

#[test]
fn the_table_and_the_json_agree_with_wait4_and_the_status_is_the_command_s() {
    let sandbox = Sandbox::new();
    let (json, workload) = (sandbox.path("cost.json"), program("OBSERVER_WORKLOAD"));
    let script = format!("{} spawn 20 4 @brief burn 0.02; exit 7", workload.display());
    let output = observer()
        .arg("run")
        .arg("--json")
        .arg(&json)
        .args(["--", "sh", "-c", &script])
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(7));

    let truth = Rusage::sum(&Rusage::of_spawned(&String::from_utf8_lossy(&output.stdout)));
    let first = &json_lines(&fs::read_to_string(json).unwrap())[0]["commands"][0];
    assert_eq!((first["cmd"].as_str(), first["exits"].as_u64()), (Some("brief"), Some(20)));
    let cpu = first["user_seconds"].as_f64().unwrap() + first["system_seconds"].as_f64().unwrap();
    assert_close("CPU", cpu, truth.cpu(), 0.01, 0.0);
    let table = String::from_utf8_lossy(&output.stderr);
    let rows: Vec<Vec<&str>> =
        table.trim().lines().map(|row| row.split_whitespace().take(3).collect()).collect();
    assert_eq!(rows[..2], [["COMMAND", "RUNS", "FAILED"], ["brief", "20", "-"]], "{table}");
    assert!(rows.contains(&vec!["total", "22", "1"]), "{table}");
}

#[test]
fn an_orphan_is_included_but_not_waited_for_and_the_cgroup_goes() {
    let sandbox = Sandbox::new();
    let mut run = sandbox.unit("a.service").command(program("OBSERVER_BIN"));
    let run =
        run.args(["run", "--", "sh", "-c", "sleep 600 >&- 2>&- & sleep 0.3"]).output().unwrap();
    let table = String::from_utf8_lossy(&run.stderr);
    assert!(run.status.success() && table.contains("1 still running"), "{table}");
    let entries = fs::read_dir(sandbox.unit("a.service").folder).unwrap();
    assert!(entries.flatten().all(|entry| !entry.path().is_dir()));
}

#[test]
fn under_sudo_the_command_runs_as_the_caller() {
    let mut run = observer();
    run.envs([("SUDO_UID", "65534"), ("SUDO_GID", "65534"), ("SUDO_USER", "nobody")]);
    assert_eq!(output_of(run.args(["run", "--", "/usr/bin/id", "-u"])), "65534\n");
}

#[test]
fn the_command_has_the_caller_s_limits() {
    let mut run = observer();
    run.args(["run", "--", "sh", "-c", "ulimit -Sn; ulimit -Sl"]);
    assert_eq!(output_of(&mut behind("prlimit --nofile=999: --memlock=65536:", &run)), "999\n64\n");
}

#[test]
fn under_nohup_the_command_still_ignores_a_hang_up() {
    let mut nohup = std::process::Command::new("nohup");
    nohup.arg(program("OBSERVER_BIN")).args([
        "run",
        "--json",
        "-",
        "--",
        "sh",
        "-c",
        "kill -HUP $$",
    ]);
    assert_eq!(json_lines(&output_of(&mut nohup))[0]["exit_code"], 0);
}

#[test]
fn a_missing_or_killed_command_gives_a_shell_s_status() {
    let missing = observer().args(["run", "--", "no-such-command"]).output().unwrap();
    assert_eq!(missing.status.code(), Some(127));
    assert!(String::from_utf8_lossy(&missing.stderr).contains("cannot run no-such-command"));
    let killed = observer().args(["run", "--", "sh", "-c", "kill $$"]).output().unwrap();
    assert_eq!(killed.status.code(), Some(128 + 15));
}
