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

/// Each is reaped only once it has been printed. A zombie's usage is whole, so this does not depend
/// on the free hook, which the kernel may skip.
#[test]
fn each_process_has_its_parent_status_and_final_usage() {
    let sandbox = Sandbox::new();
    let mut events = start(&sandbox, &["--json"]);
    let mut lines = BufReader::new(events.stdout.take().unwrap()).lines().map(Result::unwrap);
    let steps = "fork-and-reap-later exec job ignore secret burn 0.1 exit 3";
    let mut server = Running::start(&mut sandbox.unit("a.service").workload("server", steps));
    let mut text = lines.next().unwrap() + "\n";
    server.proceed();
    text += &(lines.next().unwrap() + "\n");
    let (parent, truth) = (server.pid(), server.finish());
    rustix::process::kill_process(Pid::from_child(&events), Signal::INT).unwrap();
    assert_eq!(lines.next(), None);
    assert!(events.wait().unwrap().success());

    let printed = json_lines(&text);
    let job = &printed[0];
    assert_eq!(
        (&job["cmd"], &job["ppid"], &job["parent_cmd"], &job["exit_code"]),
        (&"job".into(), &parent.into(), &"server".into(), &3.into())
    );
    assert!(job["service_name"] == "a.service" && !text.contains("secret"), "{text}");
    let sum = |key: &str| printed.iter().map(|event| event[key].as_f64().unwrap()).sum::<f64>();
    assert!(sum("cpu_wait_seconds") > 0.0);
    assert_eq!(sum("minor_page_faults"), truth.minor_faults);
    assert_close("CPU", sum("user_seconds") + sum("system_seconds"), truth.cpu(), 0.001, 0.0);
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
