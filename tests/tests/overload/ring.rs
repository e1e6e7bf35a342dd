//! A full ring.

use observer_tests::*;

#[test]
fn totals_and_labels_survive_a_tiny_ring_and_a_stopped_reader() {
    let (sandbox, each) = (Sandbox::new(), scaled(25_000, 300));
    let config = "[[service]]\nname = 'by-ancestry'\ncmd = 'launcher'";
    let daemon = Daemon::with(&sandbox, config, &["--ring-size", "64KiB"]);
    let (a, b) = (sandbox.unit("a.service"), sandbox.unit("b.service"));
    let mut long = Running::start(&mut a.workload("long", "burn 0.5 say wait burn 0.5"));
    long.hear();
    daemon.scrape_until(|metrics| metrics.try_cpu(&[("cmd", "long")]) >= Some(0.49));
    let git = sandbox.link("git", "/bin/true");

    let (plain, varied, long) = daemon.while_stopped(|| {
        let plain =
            Running::spawned(&mut a.workload("spawner", &format!("spawn {each} 8 /bin/true")));
        // Its ancestor starts only once the ring is full.
        let steps = format!("spawn {each} 8 {} -C repo archive", git.display());
        let varied = Running::spawned(&mut b.workload("launcher", &steps));
        (Rusage::sum(&plain), Rusage::sum(&varied), long.finish())
    });

    for (filter, exits, truth) in [
        ([("service_name", "a.service"), ("cmd", "true"), ("subcmd", "")], each, plain),
        ([("service_name", "by-ancestry"), ("cmd", "git"), ("subcmd", "archive")], each, varied),
        ([("service_name", "a.service"), ("cmd", "long"), ("subcmd", "")], 1, long),
    ] {
        let metrics = daemon.settled(&filter, exits);
        assert_eq!(metrics.sum("command_starts_total", &filter), exits as f64);
        assert_close(filter[1].1, metrics.cpu(&filter), truth.cpu(), 0.005, 0.0);
        assert!(metrics.lost("ring_full") > 0.0);
    }
    // All that is left is the catch-all sum.
    eventually(|| match (daemon.map_entries("COMMANDS"), daemon.map_entries("OVERFLOW")) {
        (0, 1) => Ok(()),
        left => Err(format!("{left:?} entries are left")),
    });
    if !is_guest() {
        // And the entries whose free hook the kernel skipped, which go minutes later.
        daemon
            .scrape_until(|now| daemon.map_entries("PROCESSES") as f64 <= now.lost("final_missed"));
    }
    assert_eq!(daemon.scrape().exits(&[("cmd", "true")]), each);
}

#[test]
fn swept_processes_that_end_while_the_ring_is_full_are_all_counted() {
    let (sandbox, count) = (Sandbox::new(), 8000);
    let daemon = Daemon::with(&sandbox, "", &["--ring-size", "4KiB"]);
    let _room = crate::daemon::MANY_PIDS.lock();
    let steps = format!("idle-children {count}");
    let mut crowd = Running::start(&mut sandbox.unit("a.service").workload("crowd", &steps));
    crowd.hear();
    daemon.scrape_until(|metrics| {
        metrics.try_sum("command_running", &[]) == Some((count + 1) as f64)
    });
    let truth = daemon.while_stopped(|| crowd.finish());
    let metrics = daemon.settled(&[("cmd", "crowd")], count + 1);
    assert_close("CPU", metrics.cpu(&[]), truth.cpu(), 0.005, 0.0);
    assert!(metrics.lost("ring_full") > 0.0);
}

#[test]
fn with_every_command_line_different_only_the_subcommand_is_lost() {
    let (sandbox, count) = (Sandbox::new(), 3000);
    let daemon = Daemon::with(&sandbox, "", &["--ring-size", "4KiB"]);
    let steps = format!(
        "spawn {count} 8 {} -C repo{{}} archive",
        sandbox.link("git", "/bin/true").display()
    );
    let truth = daemon.while_stopped(|| {
        Running::spawned(&mut sandbox.unit("a.service").workload("spawner", &steps))
    });
    let filter = &[("service_name", "a.service"), ("cmd", "git")];
    let metrics = daemon.settled(filter, count);
    assert_close("CPU", metrics.cpu(filter), Rusage::sum(&truth).cpu(), 0.005, 0.0);
    assert!(
        metrics.lost("command_map_full") > 0.0 && metrics.exits(&[("subcmd", "archive")]) >= 500
    );
}

#[test]
fn long_command_lines_are_kept_too() {
    let (sandbox, count) = (Sandbox::new(), 100);
    let daemon = Daemon::with(&sandbox, "", &["--ring-size", "4KiB"]);
    let git = sandbox.link("git", "/bin/true");
    let steps = format!("spawn {count} 8 {} -C {}{{}} archive", git.display(), "x".repeat(5000));
    daemon.while_stopped(|| {
        Running::spawned(&mut sandbox.unit("a.service").workload("spawner", &steps))
    });
    assert_eq!(daemon.settled(&[("subcmd", "archive")], count).lost("command_map_full"), 0.0);
}

#[test]
fn with_every_name_different_the_catch_all_keeps_the_totals() {
    let (sandbox, count) = (Sandbox::new(), 6000);
    let daemon = Daemon::with(&sandbox, "", &["--ring-size", "4KiB"]);
    (0..count).for_each(|number| drop(sandbox.link(format!("n{number}"), "/bin/true")));
    let steps = format!("spawn {count} 8 {}", sandbox.path("n{}").display());
    let truth = daemon
        .while_stopped(|| Running::run(&mut sandbox.unit("a.service").workload("spawner", &steps)));
    let metrics = daemon.settled(&[], count + 1);
    assert_close("CPU", metrics.cpu(&[]), truth.cpu(), 0.005, 0.0);
    assert!(
        metrics.lost("overflow_map_full") > 0.0 && metrics.exits(&[("service_name", "other")]) > 0
    );
}

#[test]
fn a_ring_that_overflows_while_it_is_read_counts_nothing_twice() {
    let (sandbox, count) = (Sandbox::new(), 10_000);
    let daemon = Daemon::with(&sandbox, "", &["--ring-size", "4KiB"]);
    let mut storm =
        sandbox.unit("a.service").workload("spawner", &format!("spawn {count} 16 /bin/true"));
    let storm = std::thread::spawn(move || Running::run(&mut storm));
    let mut last = daemon.scrape();
    while !storm.is_finished() {
        daemon.while_stopped(|| sleep(0.05));
        let before = std::mem::replace(&mut last, daemon.scrape());
        last.assert_none_fell_since(&before);
    }
    let (truth, metrics) = (storm.join().unwrap(), daemon.settled(&[], count + 1));
    assert_eq!(metrics.sum("command_starts_total", &[]), count as f64 + 1.0);
    assert_close("CPU", metrics.cpu(&[]), truth.cpu(), 0.005, 0.0);
    assert!(metrics.lost("ring_full") > 0.0);
}
