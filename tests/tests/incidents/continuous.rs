//! `[profile] continuous`, and `profile --since`.

use crate::alone;
use observer_tests::{profile::Folded, *};
use rustix::process::{Pid, Signal};
use std::{
    fs,
    os::unix::process::CommandExt,
    process::{Command, Output},
    time::{SystemTime, UNIX_EPOCH},
};

const CONFIG: &str = "[history]\ninterval = '1s'\n[profile]\ncontinuous = true\nfrequency = 199";
const BURN: &[&str] = &["workload::burn"];

/// Waits for a whole second of the clock, and returns it.
fn next_second() -> u64 {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    sleep(1.05 - f64::from(now.subsec_nanos()) / 1e9);
    now.as_secs() + 1
}

fn await_sampling(daemon: &Daemon, works: f64) -> Metrics {
    daemon.scrape_until(|it| {
        it.try_sum("collector_up", &[("collector", "continuous_profile")]) == Some(works)
    })
}

/// `profile` with `words`, in the sandbox's folder.
fn profile(sandbox: &Sandbox, words: &str) -> Output {
    let mut command = observer();
    command.arg("profile").args(words.split(' ')).current_dir(sandbox.path("")).output().unwrap()
}

#[track_caller]
fn folded(sandbox: &Sandbox, words: &str) -> Folded {
    let _ = fs::remove_file(sandbox.path("out.folded"));
    let output = profile(sandbox, &format!("{words} -o out.folded"));
    assert!(output.status.success(), "{output:?}");
    Folded::read(&sandbox.path("out.folded"))
}

#[test]
fn any_past_window_agrees_with_wait4_after_its_binary_and_the_daemon_have_gone() {
    let (_alone, sandbox) = (alone(), Sandbox::new());
    let mut daemon = Daemon::with(&sandbox, CONFIG, &["--profile"]);
    await_sampling(&daemon, 1.0);
    let copy = sandbox.path("copy");
    output_of(Command::new("cp").arg(program("OBSERVER_WORKLOAD")).arg(&copy));
    let run = |unit: &str, name: &str| {
        Running::run(sandbox.unit(unit).command(&copy).arg0(name).args(["burn", "2"])).cpu()
    };
    let (first, early_cpu) = (next_second(), run("a.service", "early"));
    let second = next_second();
    let late_cpu = [run("a.service", "late"), run("b.service", "late")];
    let third = next_second();
    fs::remove_file(&copy).unwrap();

    let late = format!("--since=@{second} --until=@{third} --service=b.service");
    let served = folded(&sandbox, &format!("{late} --connect={}", daemon.address));
    sleep(1.0);
    daemon.stop(Signal::KILL);
    let stored = |words: &str| folded(&sandbox, &format!("{words} --history.directory=history"));
    for (window, command, cpu) in [
        (stored(&format!("--since=@{first} --until=@{second}")), "early", early_cpu),
        (stored(&format!("--since=@{second}")), "late", late_cpu.iter().sum()),
        (stored(&late), "late", late_cpu[1]),
        (served, "late", late_cpu[1]),
    ] {
        assert_close("sampled CPU", window.total() as f64 / 199.0, cpu, 0.05, 0.0);
        assert_eq!(window.count(|stack| stack.command != command), 0);
        window.assert_share(BURN, 0.9);
    }

    let words = format!(
        "--since=@{second} --until=@{} --against=@{first} --history.directory=history",
        second + 2
    );
    let output = profile(&sandbox, &format!("{words} -o d.folded -o d.svg"));
    assert!(output.status.success(), "{output:?}");
    let lines = fs::read_to_string(sandbox.path("d.folded")).unwrap();
    let counts = |command: &str| {
        let own = lines.lines().filter(|line| line.starts_with(&format!("a.service;{command};")));
        let counts = own
            .map(|line| [1, 0].map(|at| line.rsplit(' ').nth(at).unwrap().parse::<u64>().unwrap()));
        counts.fold([0, 0], |sum, more| [sum[0] + more[0], sum[1] + more[1]])
    };
    assert!(
        matches!([counts("early"), counts("late")], [[100..1000, 0], [0, 100..1000]]),
        "{lines}"
    );
    assert!(fs::read_to_string(sandbox.path("d.svg")).unwrap().contains("; +"));

    for (words, status, cure) in [
        ("--since=3d --until=2d --history.directory=history", 1, "but some are from 20"),
        ("--since=1m --against=1h -o a.pb.gz --history.directory=history", 2, "-diff_base"),
        ("--since=1m --history.directory=.", 1, "continuous = true"),
        ("--history.directory=history", 2, "add --since"),
    ] {
        let output = profile(&sandbox, words);
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(status) && error.contains(cure), "{words}: {error}");
    }
}

#[test]
fn it_follows_reloads_outlives_its_helper_and_is_served_only_with_the_flag() {
    let (_alone, sandbox) = (alone(), Sandbox::new());
    let daemon = Daemon::with(&sandbox, "", &[]);
    let _load = Running::start(&mut sandbox.unit("a.service").workload("busy", "burn 999"));
    sandbox.write("observer.toml", CONFIG);
    daemon.reload("reloaded");
    await_sampling(&daemon, 1.0);
    let helper = Pid::from_raw(daemon.helper().unwrap() as i32).unwrap();
    rustix::process::kill_process(helper, Signal::KILL).unwrap();
    await_sampling(&daemon, 0.0);
    await_sampling(&daemon, 1.0);
    let since = next_second();
    next_second();
    next_second();
    folded(&sandbox, &format!("--since=@{since} --history.directory=history"))
        .assert_share(BURN, 0.9);
    let refusal = profile(&sandbox, &format!("--since=1m --connect={}", daemon.address));
    assert!(String::from_utf8_lossy(&refusal.stderr).contains("with --profile"), "{refusal:?}");

    sandbox.write("observer.toml", "");
    daemon.reload("reloaded");
    eventually(|| daemon.helper().map_or(Ok(()), |pid| Err(format!("{pid} is still there"))));
    assert!(!daemon.scrape().text.contains("continuous_profile"));
}
