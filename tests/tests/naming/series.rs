//! The series limit, and how series begin and end.

use observer_tests::*;

#[test]
fn junk_names_stay_within_the_limit_and_do_not_starve_a_heavy_command() {
    const JUNK: usize = 20_000;
    let sandbox = Sandbox::new();
    let (daemon, unit) = (Daemon::start(&sandbox), sandbox.unit("a.service"));
    (0..JUNK).for_each(|number| drop(sandbox.link(format!("junk{number}"), "/bin/true")));
    let steps = format!("spawn {JUNK} 8 {}", sandbox.path("junk{}").display());
    let junk = Running::run(&mut unit.workload("spawner", &steps));
    daemon.settled(&[], JUNK + 1);

    let mut gc = Running::start(&mut unit.workload("git-gc", "burn 1 say wait"));
    gc.hear();
    daemon
        .scrape_until(|metrics| metrics.try_cpu(&[("cmd", "git"), ("subcmd", "gc")]) >= Some(0.8));
    let gc = gc.finish();

    let metrics = daemon.settled(&[], JUNK + 2);
    let label_sets = metrics.select("command_starts_total", &[]).count();
    assert!(
        label_sets <= 500 && metrics.sum("label_sets", &[]) == label_sets as f64,
        "{label_sets}"
    );
    assert!(metrics.exits(&[("service_name", "a.service"), ("cmd", "other")]) >= JUNK - 500);
    assert_close("CPU", metrics.cpu(&[]), junk.cpu() + gc.cpu(), 0.005, 0.0);
    let faults = metrics.sum("command_minor_page_faults_total", &[]);
    assert_eq!(faults, junk.minor_faults + gc.minor_faults);
}

#[test]
fn a_series_with_a_live_process_never_expires() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::with(&sandbox, "[series]\nexpire_after = '1ms'", &[]);
    let unit = sandbox.unit("a.service");
    let mut sleeper = Running::start(&mut unit.workload("sleeper", "burn 0.1 say wait"));
    sleeper.hear();
    Running::run(&mut unit.workload("brief", ""));
    sleep(1.0);
    assert_eq!(daemon.scrape().exits(&[("cmd", "brief")]), 1);
    let metrics = daemon.scrape_until(|metrics| metrics.values("cmd", &[]) == ["sleeper"]);
    assert!(metrics.cpu(&[]) >= 0.1);
    sleeper.finish();
}

#[test]
fn a_prometheus_sees_a_new_series_at_zero_unless_that_is_turned_off() {
    for (config, expected) in [("", [0, 1]), ("[series]\nfirst_zero = false", [1, 1])] {
        let sandbox = Sandbox::new();
        let daemon = Daemon::with(&sandbox, config, &[]);
        let scrape = || daemon.scrape_with(&["X-Prometheus-Scrape-Timeout-Seconds: 10"]);
        scrape();
        Running::run(&mut sandbox.unit("a.service").workload("once", ""));
        daemon.settled(&[], 1);
        assert_eq!([scrape().exits(&[]), scrape().exits(&[])], expected, "{config}");
    }
}
