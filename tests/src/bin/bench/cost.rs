//! What the observer costs.

use crate::{cpu_seconds, median, metered, rival::Rival};
use observer_tests::{bpf::Kind, *};
use std::time::Instant;

const GZIP: &[&str] = &["Accept-Encoding: gzip"];
const STORM: usize = 20_000;

/// Seconds and runs of each probe so far. The sweep runs on the daemon's own time.
fn probe_times(daemon: &Daemon) -> Vec<(String, f64)> {
    let programs = daemon.bpf_objects().into_iter().filter(|object| object.kind == Kind::Program);
    let times = programs.map(|program| (program.name(), program.figure("run_time_ns") / 1e9));
    times.filter(|(name, _)| name != "sweep").collect()
}

pub fn storm() {
    let steps = format!("spawn {STORM} 16 /bin/true");
    let (mut alone, mut observed, mut shares) = (Vec::new(), Vec::new(), Vec::new());
    for round in 1..=3 {
        let sandbox = Sandbox::new();
        let unit = sandbox.unit("storm.service");
        alone.push(Running::run(&mut unit.workload("spawner", &steps)).cpu());

        let (daemon, meter) = metered(&sandbox, "");
        let (_timing, before) = (bpf::time_programs(), cpu_seconds(&meter));
        let storm = Running::run(&mut unit.workload("spawner", &steps)).cpu();
        sleep(0.3);
        assert_eq!(daemon.scrape().exits(&[("cmd", "true")]), STORM);
        let (own, probes) = (cpu_seconds(&meter) - before, probe_times(&daemon));
        let in_probes: f64 = probes.iter().map(|(_, seconds)| seconds).sum();
        let each = |seconds: f64| seconds * 1e6 / STORM as f64;
        println!(
            "round {round}: {:.0} µs a process; daemon {:.2} µs, probes {:.2} µs ({})",
            each(storm),
            each(own),
            each(in_probes),
            probes
                .iter()
                .map(|(name, seconds)| format!("{name} {:.2}", each(*seconds)))
                .collect::<Vec<_>>()
                .join(", "),
        );
        observed.push(storm);
        shares.push((own + in_probes) / storm);
        if round == 3 {
            let maps = daemon.bpf_objects().into_iter().filter(|object| object.kind == Kind::Map);
            println!(
                "memory after a storm: {:.1} MiB resident, {:.1} MiB at its peak; {:.1} MiB in maps",
                daemon.resident_mib(),
                status_mib(daemon.pid(), "VmHWM"),
                maps.map(|map| map.figure("memlock")).sum::<f64>() / f64::from(1 << 20),
            );
        }
    }
    println!("probes and daemon: {:.2}% of the storm's CPU", median(shares) * 100.0);
    println!(
        "the storm's own CPU: {:.2} s alone, {:.2} s observed",
        median(alone),
        median(observed)
    );
}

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
