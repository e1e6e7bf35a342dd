//! `observer profile`.

use crate::bench_with;
use observer_tests::{
    Running, Sandbox, eventually,
    profile::{Bench, Folded, HZ},
    program,
};
use rustix::process::{Pid, Signal, kill_process};
use std::fs::{self, File};

#[test]
fn a_command_keeps_its_output_and_status_and_the_summary_follows() {
    let bench = bench_with(&["split"]);
    let mut profiler = bench.profiler(HZ, "out.folded");
    profiler.args([
        "-o",
        "out.svg",
        "-o",
        "out.pb.gz",
        "--",
        "sh",
        "-c",
        "./split 300000; echo hi; exit 3",
    ]);
    let output = profiler.output().unwrap();
    let (summary, profile) =
        (String::from_utf8(output.stderr).unwrap(), Folded::read(&bench.path("out.folded")));
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(3), &b"hi\n"[..]));
    assert!(summary.contains(&format!("\n{} samples in ", profile.total())), "{summary}");
    assert!(summary.contains("% with whole stacks"), "{summary}");
    let hottest = summary.lines().skip_while(|line| !line.starts_with("Hottest")).nth(1);
    assert!(hottest.is_some_and(|line| line.ends_with(" heavy")), "{summary}");
    bench.shell("gzip -t out.pb.gz; grep -q '<title>heavy (' out.svg");
}

#[test]
fn a_command_that_cannot_start_leaves_an_earlier_profile_alone() {
    let bench = Bench::new();
    bench.write("out.svg", "earlier");
    let output = bench.profiler(1, "out.svg").args(["--", "./missing"]).output().unwrap();
    assert_eq!(output.status.code(), Some(127));
    assert_eq!(bench.shell("ls -A; cat out.svg"), "out.svg\nearlier");
}

#[test]
fn selects_a_process_or_a_service() {
    let (bench, sandbox) = (Bench::new(), Sandbox::new());
    let a = Running::start(&mut sandbox.unit("a.service").workload("first", "burn 600"));
    let _b = Running::start(&mut sandbox.unit("b.service").workload("second", "burn 600"));
    for (flag, value, command) in
        [("--pid", &*a.pid().to_string(), "first"), ("--service", "b.service", "second")]
    {
        let mut profiler = bench.profiler(199, "out.folded");
        let profile = bench
            .take(profiler.args(["--cgroup", &sandbox.scope.path, "--duration", "1", flag, value]))
            .profile;
        assert_eq!(profile.share(|stack| stack.command == command), 1.0, "{profile}");
        profile.assert_share(&["main"], 0.9);
    }
}

#[test]
fn a_scope_is_found_from_a_private_cgroup_namespace() {
    let (bench, sandbox) = (Bench::new(), Sandbox::new());
    let _older = Running::start(&mut sandbox.unit("a.service").workload("older", "burn 600"));
    let mut profiler = sandbox.root.child("pod").command("unshare");
    profiler.current_dir(bench.path("")).arg("--cgroup").arg(program("OBSERVER_BIN"));
    profiler.args(["profile", "-d", "1", "-o", "out.folded", "--cgroup", &sandbox.scope.path]);
    let profile = bench.take(&mut profiler).profile;
    assert_eq!(profile.share(|stack| stack.service == "a.service"), 1.0, "{profile}");
    profile.assert_share(&["main"], 0.9);
}

#[test]
fn ctrl_c_writes_what_it_has() {
    let (bench, sandbox) = (Bench::new(), Sandbox::new());
    let mut profiler = bench.profiler(199, "out.folded");
    profiler.args(["--cgroup", &sandbox.scope.path, "--duration", "1h", "--log.level=info"]);
    let mut child = profiler.stderr(File::create(bench.path("log")).unwrap()).spawn().unwrap();
    let log = || fs::read_to_string(bench.path("log")).unwrap();
    eventually(|| if log().contains("sampling") { Ok(()) } else { Err(log()) });
    Running::run(&mut sandbox.unit("a.service").workload("burner", "burn 0.3"));
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    assert!(child.wait().unwrap().success(), "{}", log());
    assert!(Folded::read(&bench.path("out.folded")).count(|stack| stack.command == "burner") > 30);
}

#[test]
fn a_terminal_gets_a_progress_bar_and_an_idle_scope_an_explanation() {
    let (bench, sandbox) = (Bench::new(), Sandbox::new());
    let command = format!(
        "{} profile -d 1 --cgroup {}",
        program("OBSERVER_BIN").display(),
        sandbox.scope.path
    );
    let screen =
        bench.shell(&format!("TERM=xterm script -qec 'stty cols 80 rows 24; {command}' /dev/null"));
    assert!(screen.contains("█") && screen.contains("Ctrl-C stops"), "{screen}");
    assert!(screen.contains("No samples") && bench.path("profile.svg").exists(), "{screen}");
}

#[test]
fn bad_usage_is_refused_before_anything_runs() {
    let bench = Bench::new();
    for (arguments, status, cure) in [
        (&["-o", "out.txt"][..], 2, ".pb.gz"),
        (&["-F", "1001"], 2, "1..=1000"),
        (&["-F", "0"], 2, "1..=1000"),
        (&["--duration", "25h"], 2, "at most 24h"),
        (&["--pid", "1"], 2, "cannot be used with"),
        (&["-o", "missing/out.svg"], 1, "another -o"),
    ] {
        let mut profiler = bench.command(program("OBSERVER_BIN"));
        let output =
            profiler.arg("profile").args(arguments).args(["--", "touch", "ran"]).output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(
            output.status.code() == Some(status) && message.contains(cure),
            "{arguments:?}: {message}"
        );
    }
    assert_eq!(bench.shell("ls -A"), "");
}
