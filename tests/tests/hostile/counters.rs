//! No scraper sees a counter fall, or misses its first rise.

use observer_tests::*;
use std::time::{Duration, Instant};

const A: &[&str] = &["X-Prometheus-Scrape-Timeout-Seconds: 10", "User-Agent: a"];
const B: &[&str] = &["X-Prometheus-Scrape-Timeout-Seconds: 10", "User-Agent: b"];

#[test]
fn a_scraper_that_returns_after_another_took_over_is_shown_no_zero() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::start(&sandbox);
    let began = Instant::now();
    (0..3).for_each(|_| drop(daemon.scrape_with(A)));
    // However slow those were, A is now away for longer than two of its intervals.
    let back_at = Instant::now() + 2 * began.elapsed() + Duration::from_secs(1);
    daemon.scrape_with(B);
    Running::run(&mut sandbox.unit("a.service").workload("server", "spawn 5 1 @job"));
    daemon.settled(&[("cmd", "job")], 5);
    let exits = |scraper| {
        daemon
            .scrape_with(scraper)
            .value("command_exits_total", &[("cmd", "job"), ("outcome", "success")])
    };
    assert_eq!([exits(B), exits(B), exits(B)], [0.0, 5.0, 5.0]);
    std::thread::sleep(back_at.saturating_duration_since(Instant::now()));
    assert_eq!([exits(A), exits(A)], [5.0, 5.0]);
}

#[test]
fn a_services_pressure_is_first_shown_as_zero() {
    const WAITING: &str = "service_pressure_cpu_waiting_seconds_total";
    let sandbox = Sandbox::new();
    let (daemon, filter) = (Daemon::start(&sandbox), &[("service_name", "a.service")]);
    daemon.scrape_with(A);
    let unit = sandbox.unit("a.service");
    let threads = 4 * std::thread::available_parallelism().unwrap().get();
    Running::run(&mut unit.workload("crowd", &format!("burn-in-threads {threads} 0.1")));
    let truth = unit.figure("cpu.pressure", "total=") / 1e6;
    daemon.scrape_until(|metrics| metrics.try_sum(WAITING, filter) >= Some(truth));
    let [first, second] = [(); 2].map(|()| daemon.scrape_with(A).value(WAITING, filter));
    assert!(first == 0.0 && truth > 0.1, "{first} of {truth}");
    assert_between("the rise", second, [truth, unit.figure("cpu.pressure", "total=") / 1e6]);
}

#[test]
fn no_reload_lowers_a_counter_or_a_bucket() {
    let sandbox = Sandbox::new();
    let config = |requests: bool, buckets: &str| {
        let requests =
            if requests { "[requests]\noutput = '/dev/full'\nlinger = '1ms'" } else { "" };
        format!("{requests}\n[histogram.duration]\nbuckets = {buckets}")
    };
    let daemon = Daemon::with(&sandbox, &config(true, "[30, 60]"), &[]);
    let mut dropped = 0.0;
    for (round, (requests, buckets)) in
        (1..).zip([(true, "[30, 60]"), (false, "[60, 90]"), (true, "[90]"), (true, "[30, 60]")])
    {
        sandbox.write("observer.toml", config(requests, buckets));
        daemon.reload("reloaded");
        let lost = |metrics: &Metrics| {
            metrics.value("events_lost_total", &[("reason", "request_line_dropped")])
        };
        assert_eq!(lost(&daemon.scrape()), dropped);
        Running::run(sandbox.unit("a.service").workload("job", "").env("CORRELATION_ID", "r"));
        dropped += f64::from(requests);
        let count = |metrics: &Metrics| metrics.try_sum("command_duration_seconds_count", &[]);
        let metrics =
            daemon.scrape_until(|it| lost(it) == dropped && count(it) == Some(f64::from(round)));
        let bounds = metrics.sum_by("le", "command_duration_seconds_bucket", &[]);
        assert_eq!(bounds.len(), buckets.split(',').count() + 1, "{bounds:?}");
        assert!(bounds.values().all(|below| *below == f64::from(round)), "{bounds:?}");
    }
}
