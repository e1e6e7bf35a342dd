//! What the observer costs.

use crate::{cpu_seconds, median, metered, rival::Rival};
use observer_tests::*;
use std::time::Instant;

const GZIP: &[&str] = &["Accept-Encoding: gzip"];

pub fn idle() {
    const SCRAPES: u32 = 4;
    let sandbox = Sandbox::new();
    let ((daemon, meter), rival) = (metered(&sandbox, ""), Rival::start(&sandbox));
    let mut crowd =
        Running::start(&mut rival.workload(&sandbox.unit("a.service"), "idle-children 1000"));
    crowd.hear();
    daemon.scrape_until(|metrics| metrics.try_sum("command_running", &[]) >= Some(1000.0));
    rival.scrape(GZIP);
    let before = [&meter, &rival.cgroup].map(cpu_seconds);
    for _ in 0..SCRAPES {
        sleep(15.0);
        daemon.get("/metrics", GZIP);
        rival.scrape(GZIP);
    }
    let after = [&meter, &rival.cgroup].map(cpu_seconds);
    let [ours, theirs] = [0, 1].map(|at| (after[at] - before[at]) * 1e3 / f64::from(SCRAPES));
    println!(
        "1,000 idle processes, CPU in each 15 s: {ours:.1} ms against process-exporter's {theirs:.1} ms (1/{:.0}); \
         resident: {:.1} against {:.1} MiB",
        theirs / ours,
        daemon.resident_mib(),
        status_mib(rival.pid, "VmRSS"),
    );
    crowd.finish();
}

pub fn start() {
    let sandbox = Sandbox::new();
    let once = |_| {
        let mut command = Daemon::command(&sandbox, "", &[]);
        let began = Instant::now();
        let mut daemon = command.stderr(std::process::Stdio::piped()).spawn().unwrap();
        let lines = std::io::BufRead::lines(std::io::BufReader::new(daemon.stderr.take().unwrap()));
        assert!(lines.map_while(Result::ok).any(|line| line.contains("ready: ")));
        let seconds = began.elapsed().as_secs_f64();
        daemon.kill().and_then(|()| daemon.wait()).unwrap();
        seconds
    };
    println!("start to ready: {:.2} s", median((0..7).map(once).collect()));
}

/// The milliseconds of a scrape, on the clock and of the daemon's CPU, once `fill` has started
/// `count` of something. Each scrape comes late enough to have a sweep of its own.
fn scrape_ms(count: usize, fill: fn(&Sandbox, usize) -> Vec<Running>) -> [f64; 2] {
    let sandbox = Sandbox::new();
    let (daemon, meter) = metered(&sandbox, "[series]\nmax = 10000");
    let _running = fill(&sandbox, count);
    sleep(1.1);
    daemon.scrape();
    let times = (0..5).map(|_| {
        sleep(1.05);
        let (began, before) = (Instant::now(), cpu_seconds(&meter));
        assert_eq!(daemon.get("/metrics", GZIP).status, 200);
        (began.elapsed().as_secs_f64() * 1e3, (cpu_seconds(&meter) - before) * 1e3)
    });
    let (clock, cpu) = times.unzip();
    [median(clock), median(cpu)]
}

pub fn scale() {
    type Fill = fn(&Sandbox, usize) -> Vec<Running>;
    let label_sets: Fill = |sandbox, count| {
        Running::run(
            &mut sandbox
                .unit("a.service")
                .workload("name-0", &format!("spawn {count} 4 @name-{{}}")),
        );
        Vec::new()
    };
    let processes: Fill = |sandbox, count| {
        let mut crowd = Running::start(
            &mut sandbox.unit("a.service").workload("crowd", &format!("idle-children {count}")),
        );
        crowd.hear();
        vec![crowd]
    };
    let cgroups: Fill = |sandbox, count| {
        let start = |number| {
            Running::start(
                &mut sandbox.unit(&format!("job@{number}.service")).workload("job", "wait"),
            )
        };
        (0..count).map(start).collect()
    };
    for (what, count, fill) in
        [("label sets", 500, label_sets), ("processes", 1000, processes), ("cgroups", 40, cgroups)]
    {
        let [[clock, cpu], [_, tenfold]] = [count, count * 10].map(|count| scrape_ms(count, fill));
        println!(
            "a scrape with {count} {what}: {clock:.1} ms, {cpu:.1} ms of CPU; with ten times as many: {tenfold:.1} ms of CPU ({:.1}×)",
            tenfold / cpu
        );
    }
}
