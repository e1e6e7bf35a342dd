//! How much each profiler slows a Ruby or a Python program, at 99 Hz.

use crate::{probe_seconds, quantile};
use observer_tests::{
    Daemon, Running, Sandbox,
    profile::{Folded, config, record},
    program, sleep,
};
use rustix::process::Signal;
use std::{
    cell::{Cell, RefCell},
    fs,
    process::{Command, Stdio},
};

const ROUNDS: usize = 41;

/// Runs the work under a profiler, and returns how long it took.
type Profiled<'a> = &'a dyn Fn() -> f64;

pub fn run(is_ruby: bool) {
    println!("depth  profiler             slowdown  (95% interval of the median)");
    [20, 150].into_iter().for_each(|depth| at_depth(is_ruby, depth));
}

fn at_depth(is_ruby: bool, depth: usize) {
    let sandbox = Sandbox::new();
    // At a high priority, so that little but a profiler delays it.
    let mut target = sandbox.unit("target.service").command("nice");
    let (interpreter, source, function) = match is_ruby {
        true => (program("OBSERVER_TEST_RUBY_3_1"), include_str!("target.rb"), "Object#work"),
        false => ("/usr/bin/python3".into(), include_str!("target.py"), "work"),
    };
    target
        .args(["-n", "-20"])
        .arg(interpreter)
        .arg(sandbox.write("target", source))
        .arg(depth.to_string());
    let target = RefCell::new(Running::start(target.current_dir(sandbox.path(""))));
    let pid = target.borrow().pid().to_string();
    let once = || {
        target.borrow_mut().proceed();
        target.borrow_mut().hear()
    };
    // A pause lets a profiler finish starting, and every run has it so that all start alike.
    let work = || {
        sleep(0.1);
        once()
    };

    let daemon = Daemon::with(&sandbox, &config(&sandbox, 99, ""), &[]);
    let samples = Cell::new(0);
    let observer = || {
        let mut took = 0.0;
        let profile = Folded::read(&record(&daemon, || took = work()));
        samples.set(samples.get() + profile.under(&[function]));
        took
    };
    let stackprof = || {
        let switch = sandbox.write("use-stackprof", "");
        let took = work();
        fs::remove_file(switch).unwrap();
        took
    };
    let spy = |variable, flags: &[&str]| {
        let mut spy = Command::new(program(variable));
        spy.args(["record", "--rate=99", "--pid", &pid]).args(flags).stderr(Stdio::null());
        let spy = Running::start(spy.current_dir(sandbox.path("")));
        let took = work();
        spy.signal(Signal::INT);
        spy.reap();
        took
    };
    let rbspy = || {
        spy(
            "OBSERVER_TEST_RBSPY",
            &["--silent", "--format=collapsed", "--file=spy.txt", "--raw-file=spy.gz"],
        )
    };
    let py_spy = |more: &[&str]| {
        spy("OBSERVER_TEST_PY_SPY", &[&["--format=raw", "--output=spy.txt"], more].concat())
    };
    let (pausing, nonblocking) = (|| py_spy(&[]), || py_spy(&["--nonblocking"]));
    let [first, second]: [(&str, Profiled); 2] = match is_ruby {
        true => [("stackprof", &stackprof), ("rbspy", &rbspy)],
        false => [("py-spy", &pausing), ("py-spy --nonblocking", &nonblocking)],
    };
    let profilers: [(&str, Profiled); 4] =
        [("none", &work), ("observer", &observer), first, second];

    let mut slowdowns = profilers.map(|_| Vec::new());
    let mut before = work();
    for _ in 0..ROUNDS {
        for ((_, profiled), slowdowns) in profilers.iter().zip(&mut slowdowns) {
            let (with, after) = (profiled(), work());
            slowdowns.push(100.0 * (2.0 * with / (before + after) - 1.0));
            before = after;
        }
    }
    let theirs = fs::read_to_string(sandbox.path("spy.txt")).unwrap_or_default();
    assert!(samples.get() > ROUNDS as u64 && theirs.contains("work"), "a profiler saw nothing");
    let spread = 0.98 / (ROUNDS as f64).sqrt();
    for ((name, _), slowdowns) in profilers.iter().zip(slowdowns) {
        let [low, middle, high] =
            [-spread, 0.0, spread].map(|off| quantile(slowdowns.clone(), 0.5 + off));
        println!("{depth:>5}  {name:<20} {middle:>+7.2}%  ({low:+.2}% to {high:+.2}%)");
    }
    let each = probe_seconds(&daemon) / samples.get() as f64;
    println!(
        "{depth:>5}  observer's probe: {:.0} µs a sample, or {:.2}%",
        each * 1e6,
        each * 9900.0
    );
}
