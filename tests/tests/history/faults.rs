//! The worst day.

use crate::{CONFIG, await_exits, read, sum, try_report};
use observer_tests::{guest::sh, *};
use rustix::process::Signal;
use std::{fs, process::Command};

const COMPLAINT: &str = "cannot record history";

fn is_up(metrics: &Metrics) -> bool {
    metrics.value("collector_up", &[("collector", "history")]) == 1.0
}

#[test]
fn a_kill_at_any_moment_loses_no_interval_that_could_be_read() {
    let (sandbox, mut seed) = (Sandbox::new(), 7u64);
    let _load =
        Running::start(&mut sandbox.unit("a.service").shell("while :; do /bin/sleep 0.01; done"));
    let mut known = (0.0, 0.0);
    for _ in 0..25 {
        let mut daemon = Daemon::with(&sandbox, CONFIG, &[]);
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        // Every other kill is aimed at a tick, when a file is made or written.
        let to_tick =
            1.0 - f64::from(std::time::UNIX_EPOCH.elapsed().unwrap().subsec_micros()) / 1e6;
        let chance = (seed >> 40) as f64 / f64::from(1 << 24);
        sleep(if seed >> 39 & 1 == 0 { chance * 2.0 } else { to_tick + chance * 0.02 });
        daemon.stop(Signal::KILL);
        let Ok(report) = try_report(&sandbox).inspect_err(|why| assert!(known.0 == 0.0, "{why}"))
        else {
            continue;
        };
        let now = (report["recorded_seconds"].as_f64().unwrap(), sum(&report, "sleep", "exits"));
        assert!(now.0 >= known.0 && now.1 >= known.1, "{now:?} after {known:?}");
        assert!(
            !report["gaps"].to_string().contains("reason") && !daemon.log().contains("damaged"),
            "{report}"
        );
        known = now;
    }
    assert!(known.0 > 5.0 && known.1 > 50.0, "{known:?}");
}

#[test]
fn a_second_daemon_waits_for_the_folder_and_then_takes_over() {
    let sandbox = Sandbox::new();
    let mut first = Daemon::with(&sandbox, CONFIG, &[]);
    await_exits(&sandbox, "none", 0);
    let second = Daemon::with(&sandbox, CONFIG, &[]);
    Running::run(&mut sandbox.unit("a.service").workload("job", ""));
    await_exits(&sandbox, "job", 1);
    let metrics = second.scrape_until(|it| it.lost("history_dropped") >= 3.0);
    assert!(!is_up(&metrics) && is_up(&first.scrape()) && metrics.exits(&[]) == 1);
    assert_eq!(second.log_with("another observer").matches(COMPLAINT).count(), 1);
    first.stop(Signal::TERM);
    second.scrape_until(is_up);
    Running::run(&mut sandbox.unit("a.service").workload("job", ""));
    await_exits(&sandbox, "job", 2);
}

#[test]
fn a_read_only_a_full_and_an_emptied_disk_cost_only_their_own_time() {
    let sandbox = Sandbox::new();
    let (disk, serve) = (sandbox.path("history"), Daemon::command(&sandbox, CONFIG, &[]));
    fs::create_dir(&disk).unwrap();
    let mut isolated = Command::new("unshare");
    isolated
        .args(["-m", "sh", "-c", r#"mount -t tmpfs -o ro,size=2m none "$0" && exec "$@""#])
        .arg(&disk);
    let daemon = Daemon::spawn(&sandbox, isolated.arg(serve.get_program()).args(serve.get_args()));
    let inside = |script: &str| {
        let mut enter = Command::new("nsenter");
        output_of(
            enter.args(["-m", "-t", &daemon.pid().to_string(), "sh", "-c", script]).arg(&disk),
        );
    };
    let exits_recorded = |expected: f64| {
        Running::run(&mut sandbox.unit("a.service").workload("job", ""));
        eventually(|| {
            let output = observer()
                .args(["report", "--json", "--connect", &daemon.address])
                .output()
                .unwrap();
            let report = json_lines(&String::from_utf8_lossy(&output.stdout))
                .pop()
                .ok_or(format!("{output:?}"))?;
            close("exits", sum(&report, "job", "exits"), expected, 0.0, 0.0)
        });
    };
    let fail_and_mend = |cause: &str, cure: &str| {
        let dropped = daemon.scrape_until(|it| !is_up(it)).lost("history_dropped");
        daemon.scrape_until(|it| it.lost("history_dropped") >= dropped + 2.0);
        daemon.log_with(cause);
        inside(cure);
        daemon.scrape_until(is_up);
    };
    fail_and_mend("Read-only file system", r#"mount -o remount,rw "$0""#);
    exits_recorded(1.0);
    inside(r#"cat /dev/zero > "$0/junk" || true"#);
    fail_and_mend("disk is full", r#"rm "$0/junk""#);
    exits_recorded(2.0);
    assert_eq!(daemon.log().matches(COMPLAINT).count(), 2, "{}", daemon.log());
    inside(r#"rm "$0"/*"#);
    exits_recorded(1.0);
}

#[test]
fn a_disk_that_hangs_holds_up_nothing_and_loses_nothing_for_a_while() {
    let sandbox = Sandbox::new();
    let blocker = faults::block_opens(&sandbox.write("history/lock", ""));
    let daemon = Daemon::with(&sandbox, CONFIG, &[]);
    Running::run(&mut sandbox.unit("a.service").workload("job", ""));
    assert_eq!(daemon.scrape_until(|it| it.lost("history_dropped") > 0.0).exits(&[]), 1);
    assert_eq!(daemon.log_with("does not answer").matches(COMPLAINT).count(), 1);
    drop(blocker);
    daemon.scrape_until(is_up);
    await_exits(&sandbox, "job", 1);

    let blocker = faults::block_opens(&sandbox.write("other/lock", ""));
    let folder = format!("--history.directory={}", sandbox.path("other").display());
    assert!(Daemon::with(&sandbox, CONFIG, &[&folder]).stop(Signal::TERM).success());
    drop(blocker);
}

#[test]
#[ignore = "needs a guest"]
fn a_frozen_disk_has_on_it_every_interval_that_could_be_read() {
    let sandbox = Sandbox::new();
    let [image, copy, history] =
        ["image", "copy", "history"].map(|name| sandbox.path(name).display().to_string());
    sh(&format!(
        "truncate -s 32M {image}; busybox mke2fs -F {image}; mkdir {history}; mount -o loop {image} {history}"
    ));
    let mut daemon = Daemon::with(&sandbox, CONFIG, &[]);
    Running::run(&mut sandbox.unit("a.service").workload("job", ""));
    await_exits(&sandbox, "job", 1);
    // The image has only what has reached the device, as after a power cut.
    daemon.while_stopped(|| sh(&format!("cp {image} {copy}")));
    sh(&format!("fsfreeze -f {history}"));
    daemon.scrape_until(|metrics| !is_up(metrics));
    sh(&format!("fsfreeze -u {history}"));
    daemon.scrape_until(is_up);
    daemon.stop(Signal::KILL);
    sh(&format!("umount {history}; mount -o loop {copy} {history}"));
    let report = json_lines(&output_of(&mut read(&sandbox, "report --json"))).remove(0);
    sh(&format!("umount {history}"));
    assert_eq!(sum(&report, "job", "exits"), 1.0);
}
