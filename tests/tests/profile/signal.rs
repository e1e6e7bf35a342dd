//! Profiles on SIGUSR2.

use crate::bench_with;
use observer_tests::{
    Daemon, Running, Sandbox,
    profile::{Folded, HZ, config, logged_after, record, written},
};
use rustix::process::Signal;
use std::{fs, os::unix::fs::PermissionsExt};

fn stopped_by(daemon: &Daemon, cause: &str) -> String {
    logged_after(daemon, &format!("stopped by {cause}"), || daemon.signal(Signal::USR2))
}

#[test]
fn two_signals_leave_private_files_and_old_ones_are_pruned() {
    let (bench, sandbox) = (bench_with(&["split"]), Sandbox::new());
    let daemon = Daemon::with(&sandbox, &config(&sandbox, 199, "max_profiles = 2"), &[]);
    let foreign = sandbox.write("profiles/profile-mine.svg", "");
    let unit = sandbox.unit("a.service");
    let work = || _ = Running::run(unit.command(bench.path("split")).arg("300000"));
    let [first, second, third] = [(); 3].map(|()| record(&daemon, work));
    Folded::read(&third).assert_share(&["main", "work", "heavy"], 0.5);

    let mut expected = vec![foreign];
    for kept in [second, third] {
        for file in ["folded", "pb.gz", "svg"].map(|extension| kept.with_extension(extension)) {
            assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
            expected.push(file);
        }
    }
    let files = fs::read_dir(sandbox.path("profiles")).unwrap();
    let mut files: Vec<_> = files.map(|entry| entry.unwrap().path()).collect();
    files.sort();
    expected.sort();
    assert!(files == expected && !first.exists(), "{files:?}");
}

#[test]
fn it_stops_by_itself_at_max_duration_and_the_next_signal_starts_another() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::with(&sandbox, &config(&sandbox, 19, "max_duration = '500ms'"), &[]);
    for _ in 0..2 {
        assert!(written(&stopped_by(&daemon, "max_duration"), "svg").exists());
    }
}

#[test]
fn it_stops_by_itself_at_max_size_and_no_file_is_larger() {
    let sandbox = Sandbox::new();
    let settings = config(&sandbox, HZ, "max_size = '64KiB'\nmax_duration = '1h'");
    let daemon = Daemon::with(&sandbox, &settings, &[]);
    let _varied = Running::start(
        &mut sandbox.unit("a.service").shell("while :; do ls -lR /usr/bin > /dev/null; done"),
    );
    let line = stopped_by(&daemon, "max_size");
    for extension in ["folded", "pb.gz", "svg"] {
        assert!(fs::metadata(written(&line, extension)).unwrap().len() <= 64 << 10);
    }
    let total = Folded::read(&written(&line, "folded")).total();
    assert!(total > 0 && line.contains(&format!("wrote {total} samples")), "{total}: {line}");
}

#[test]
fn shutdown_writes_a_running_capture() {
    let sandbox = Sandbox::new();
    let mut daemon = Daemon::with(&sandbox, &config(&sandbox, 199, ""), &[]);
    logged_after(&daemon, "profile started", || daemon.signal(Signal::USR2));
    Running::run(&mut sandbox.unit("a.service").workload("burner", "burn 0.3"));
    assert!(daemon.stop(Signal::TERM).success());
    let log = daemon.log();
    let line = log.lines().find(|line| line.contains("stopped by shutdown")).expect(&log);
    assert!(Folded::read(&written(line, "folded")).count(|stack| stack.command == "burner") > 30);
}

#[test]
fn a_bad_folder_is_reported_at_once_and_a_reload_mends_it() {
    let sandbox = Sandbox::new();
    let file = sandbox.write("file", "");
    let daemon = Daemon::with(&sandbox, &format!("[profile]\ndirectory = {file:?}"), &[]);
    let line = logged_after(&daemon, "cannot profile", || daemon.signal(Signal::USR2));
    assert!(line.contains("`directory`") && line.contains("/file"), "{line}");
    sandbox.write("observer.toml", config(&sandbox, 19, ""));
    daemon.reload("reloaded");
    assert!(record(&daemon, || ()).exists());
}
