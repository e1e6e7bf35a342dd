//! What a process and a thread cost, in this build and in the last release. The two take turns.

use crate::{cpu_seconds, median, metered};
use observer_tests::{bpf::Kind, *};

const ROUNDS: usize = 5;
const NAMES: [&str; 2] = ["released", "this build"];

/// `config` is for this build alone.
fn start(sandbox: &Sandbox, name: &str, config: &str) -> (Daemon, Cgroup) {
    if name != NAMES[0] {
        return metered(sandbox, config);
    }
    let meter = sandbox.root.child("observer");
    let mut serve = meter.command(program("OBSERVER_RELEASED_BIN"));
    serve.args(["serve", "--web.listen-address=127.0.0.1:0", "--cgroup", &sandbox.scope.path]);
    (Daemon::spawn(sandbox, &mut serve), meter)
}

/// For each of [`NAMES`], the median of each figure that `measure` gives.
fn compare<const N: usize>(measure: impl Fn(&str) -> [f64; N]) -> [[f64; N]; 2] {
    let rounds = [(); ROUNDS].map(|()| NAMES.map(&measure));
    let of = |at: usize, figure: usize| median(rounds.map(|round| round[at][figure]).into());
    [0, 1].map(|at| std::array::from_fn(|figure| of(at, figure)))
}

pub fn storm() {
    const COUNT: usize = 20_000;
    let each_us = |seconds: f64| seconds * 1e6 / COUNT as f64;
    let medians = compare(|name| {
        let sandbox = Sandbox::new();
        let (daemon, meter) = start(&sandbox, name, "");
        let (_timing, before) = (bpf::time_programs(), cpu_seconds(&meter));
        let steps = format!("spawn {COUNT} 16 /bin/true");
        let storm = each_us(
            Running::run(&mut sandbox.unit("storm.service").workload("spawner", &steps)).cpu(),
        );
        sleep(0.3);
        assert_eq!(daemon.scrape().exits(&[("cmd", "true")]), COUNT);
        let (own, objects) = (each_us(cpu_seconds(&meter) - before), daemon.bpf_objects());
        // The sweep runs on the daemon's own time.
        let probes =
            objects.iter().filter(|it| it.kind == Kind::Program && !it.name().starts_with("sweep"));
        let probes =
            Vec::from_iter(probes.map(|it| (it.name(), each_us(it.figure("run_time_ns") / 1e9))));
        let in_probes: f64 = probes.iter().map(|(_, us)| us).sum();
        let listed = Vec::from_iter(
            probes.iter().filter(|(_, us)| *us > 0.005).map(|(name, us)| format!("{name} {us:.2}")),
        );
        println!("{name}: {storm:.0} µs a process; daemon {own:.2}, {}", listed.join(", "));
        let maps = objects.iter().filter(|object| object.kind == Kind::Map);
        let maps = maps.map(|map| map.figure("memlock")).sum::<f64>() / f64::from(1 << 20);
        let peak = status_mib(daemon.pid(), "VmHWM");
        [own + in_probes, own, 100.0 * (own + in_probes) / storm, daemon.resident_mib(), peak, maps]
    });
    for (name, [all, own, share, resident, peak, maps]) in NAMES.into_iter().zip(medians) {
        println!(
            "{name}: {all:.2} µs a process ({:.0}% of the release's), {own:.2} of them in the daemon; \
             {share:.2}% of the storm; {resident:.1} MiB resident ({peak:.1} at the peak) and {maps:.1} in maps",
            100.0 * all / medians[0][0]
        );
    }
}

pub fn sweep() {
    const COUNT: usize = 10_000;
    for kind in ["threads", "children"] {
        let sandbox = Sandbox::new();
        let steps =
            format!("idle-{kind} {COUNT} {}", if kind == "threads" { "say wait" } else { "" });
        let mut crowd = Running::start(&mut sandbox.unit("a.service").workload("crowd", &steps));
        crowd.hear();
        let [[released], [own]] = compare(|name| {
            // Or a scrape could be served from history's sweep.
            let (daemon, meter) = start(&sandbox, name, "[history]\ninterval = '10m'");
            daemon.scrape();
            // Long enough for the next scrape to have a sweep of its own.
            sleep(4.1);
            let before = cpu_seconds(&meter);
            daemon.scrape();
            [(cpu_seconds(&meter) - before) * 1e6 / COUNT as f64]
        });
        println!(
            "a scrape with {COUNT} idle {kind}, for each: {own:.2} µs; released: {released:.2} µs"
        );
        crowd.finish();
    }
}
