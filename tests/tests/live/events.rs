//! `observer events`.

use observer_tests::*;
use rustix::process::{Pid, Signal};
use std::{
    io::{BufRead, BufReader},
    process::{Child, Stdio},
};

fn start(sandbox: &Sandbox, args: &[&str]) -> Child {
    let mut command = observer();
    command.args(["events", "--log.level=info", "--cgroup", &sandbox.scope.path]).args(args);
    let mut events = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut line = String::new();
    BufReader::new(events.stderr.as_mut().unwrap()).read_line(&mut line).unwrap();
    assert!(line.contains("ready"), "{line}");
    events
}

/// What `events` with `args` prints of `work`.
fn printed(args: &[&str], work: impl FnOnce(&Sandbox)) -> String {
    let sandbox = Sandbox::new();
    let events = start(&sandbox, args);
    work(&sandbox);
    rustix::process::kill_process(Pid::from_child(&events), Signal::INT).unwrap();
    let output = events.wait_with_output().unwrap();
    assert!(output.status.success());
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn each_process_has_its_parent_status_and_final_usage() {
    // A second try, for the rare free hook that the kernel skips: `events` does not report it.
    check_a_job().or_else(|_| check_a_job()).unwrap();
}

/// Only a wrong CPU time is an error; anything else panics.
fn check_a_job() -> Result<(), String> {
    let (mut parent, mut truth) = (0, Rusage::default());
    let text = printed(&["--json"], |sandbox| {
        let running = Running::start(
            &mut sandbox
                .unit("a.service")
                .workload("server", "fork exec job ignore secret burn 0.1 exit 3"),
        );
        parent = running.pid();
        truth = running.finish();
    });
    let events = json_lines(&text);
    let job = events.iter().find(|event| event["cmd"] == "job").unwrap();
    assert_eq!(
        (&job["ppid"], &job["parent_cmd"], &job["exit_code"]),
        (&parent.into(), &"server".into(), &3.into())
    );
    assert!(
        events.len() == 2 && job["service_name"] == "a.service" && !text.contains("secret"),
        "{text}"
    );
    let sum = |key: &str| events.iter().map(|event| event[key].as_f64().unwrap()).sum::<f64>();
    assert_eq!(sum("minor_page_faults"), truth.minor_faults);
    close("CPU", sum("user_seconds") + sum("system_seconds"), truth.cpu(), 0.01, 0.0)
}

#[test]
fn filters_choose_the_lines() {
    let work = |sandbox: &Sandbox| {
        Running::start(&mut sandbox.unit("a.service").workload("fails", "exit 1")).reap();
        Running::run(&mut sandbox.unit("a.service").workload("heavy", "burn 0.2"));
        Running::run(&mut sandbox.unit("b.service").workload("git-gc", ""));
    };
    for (args, expected) in [
        (&["--failed"][..], "fails"),
        (&["--min-cpu", "100ms"], "heavy"),
        (&["--service", "b.service"], "git gc"),
        (&["--cmd", "git gc", "--cmd", "none"], "git gc"),
    ] {
        let text = printed(args, work);
        let lines: Vec<&str> = text.lines().collect();
        assert!(
            lines.len() == 2 && lines[0].starts_with("TIME") && lines[1].ends_with(expected),
            "{text}"
        );
    }
}

#[test]
fn arguments_are_masked_and_escaped() {
    let text = printed(&["--args"], |sandbox| {
        let args = ["--token", "hunter2", "https://me:hunter2@example.com", "\x1b[2J\n"];
        Running::run(sandbox.unit("a.service").command("/bin/true").args(args));
    });
    assert!(
        text.ends_with("/bin/true --token *** https://me:***@example.com \\u{1b}[2J\\n\n"),
        "{text}"
    );
}

#[test]
fn a_closed_pipe_ends_it_quietly_even_with_nothing_to_print() {
    let sandbox = Sandbox::new();
    let mut events = start(&sandbox, &["--json"]);
    drop(events.stdout.take());
    let output = events.wait_with_output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[test]
fn what_a_slow_reader_misses_is_counted() {
    const COUNT: usize = 25_000;
    let sandbox = Sandbox::new();
    let mut events = start(&sandbox, &["--json"]);
    let steps = format!("spawn {COUNT} 8 /bin/true");
    Running::run(&mut sandbox.unit("a.service").workload("spawner", &steps));
    rustix::process::kill_process(Pid::from_child(&events), Signal::INT).unwrap();
    let mut log = BufReader::new(events.stderr.take().unwrap()).lines().map(Result::unwrap);
    let first = log.next();
    let lines = json_lines(&String::from_utf8(events.wait_with_output().unwrap().stdout).unwrap());
    let left_out = first.into_iter().chain(log).map(|line| {
        let before = line.split_once(" processes were left out").expect(&line).0;
        before.rsplit(' ').next().unwrap().parse::<usize>().unwrap()
    });
    assert!(lines.len() < COUNT);
    assert_eq!(lines.len() + left_out.sum::<usize>(), COUNT + 1);
}
