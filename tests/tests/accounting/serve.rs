//! The daemon's routes, its shutdown, and what it says when it cannot start.

use observer_tests::*;
use rustix::process::Signal;
use std::{fs, io::Read, net::TcpListener, os::unix::process::CommandExt, process::Command};

#[test]
fn the_routes_answer_and_signals_end_it_cleanly() {
    let sandbox = Sandbox::new();
    for signal in [Signal::TERM, Signal::INT] {
        let mut daemon = Daemon::start(&sandbox);
        for (path, status) in [("/", 200), ("/-/healthy", 200), ("/-/ready", 200), ("/none", 404)] {
            assert_eq!(daemon.get(path, &[]).status, status, "{path}");
        }
        let zipped = daemon.get("/metrics", &["Accept-Encoding: br, gzip"]);
        let mut text = String::new();
        flate2::read::GzDecoder::new(&zipped.body[..]).read_to_string(&mut text).unwrap();
        assert!(zipped.head.contains("content-encoding: gzip"));
        assert_eq!(Metrics::parse(text).sum("collector_up", &[("collector", "probes")]), 1.0);
        assert!(!daemon.get("/metrics", &["Accept-Encoding: gzip;q=0"]).head.contains("gzip"));
        assert_eq!(daemon.stop(signal).code(), Some(0));
    }
}

#[test]
fn the_probes_diagnostics_appear_at_debug_level() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::with(&sandbox, "", &["--log.level=debug", "--log.format=json"]);
    Running::run(sandbox.unit("a.service").command("/bin/true").arg("x".repeat(7000)));
    eventually(|| {
        let is_probe =
            |line: &serde_json::Value| line["message"].to_string().contains("loss of kind");
        if json_lines(&daemon.log()).iter().any(is_probe) { Ok(()) } else { Err(daemon.log()) }
    });
}

/// The failure must be one message, with all of `words`.
#[track_caller]
fn assert_refused(command: &mut Command, status: i32, words: &[&str]) {
    let output = command.output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(status), "{message}");
    assert_eq!(message.lines().filter(|line| !line.starts_with(' ')).count(), 1, "{message}");
    assert!(words.iter().all(|word| message.contains(word)), "{message}");
}

#[test]
fn each_obstacle_gives_one_message_with_its_cure() {
    let sandbox = Sandbox::new();
    let serve = |config, args: &[&str]| Daemon::command(&sandbox, config, args);
    let behind = |wrapper: &[&str]| {
        let (mut command, serve) = (Command::new(wrapper[0]), serve("", &[]));
        command.args(&wrapper[1..]).arg(serve.get_program()).args(serve.get_args());
        command
    };

    let copy = sandbox.path("observer");
    output_of(Command::new("cp").arg(program("OBSERVER_BIN")).arg(&copy));
    let mut unprivileged = Command::new(copy);
    assert_refused(
        unprivileged.args(serve("", &[]).get_args()).uid(65534),
        1,
        &["sudo", "CAP_BPF"],
    );
    let hide_btf = "mount -t tmpfs none /sys/kernel/btf && exec \"$0\" \"$@\"";
    assert_refused(
        &mut behind(&["unshare", "-m", "sh", "-c", hide_btf]),
        1,
        &["CONFIG_DEBUG_INFO_BTF"],
    );
    assert_refused(
        &mut behind(&["unshare", "-pf", "--mount-proc"]),
        1,
        &["pid namespace", "hostPID"],
    );
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("--web.listen-address={}", taken.local_addr().unwrap());
    assert_refused(&mut serve("", &[&address]), 1, &["already in use", "--web.listen-address"]);
    assert_refused(&mut serve("", &["--cgroup", "/no/such"]), 1, &["/no/such", "create it"]);
    assert_refused(
        &mut serve("\n[series]\nmaks = 1", &[]),
        2,
        &["observer.toml:3", "did you mean `max`"],
    );
}

#[test]
fn a_scope_that_is_made_again_is_still_observed_and_nothing_outside_it_is() {
    let sandbox = Sandbox::new();
    let unit = sandbox.unit("a.service");
    let second = sandbox.unit("b.service");
    let daemon = Daemon::with(&sandbox, "", &["--cgroup", &unit.path, "--cgroup", &second.path]);
    Running::run(&mut second.workload("neighbour", ""));
    fs::remove_dir(&unit.folder).unwrap();
    Running::run(&mut sandbox.unit("a.service.other").workload("outsider", ""));
    Running::run(&mut sandbox.unit("a.service/worker").workload("insider", ""));
    assert_eq!(daemon.settled(&[], 2).values("cmd", &[]), ["insider", "neighbour"]);
}
