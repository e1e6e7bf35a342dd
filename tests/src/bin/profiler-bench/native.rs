//! Two busy cores, with and without back-to-back pprof requests.

use crate::{median, probe_seconds};
use observer_tests::{
    Cgroup, Daemon, Running, Sandbox, daemon, profile::config, program, status_mib,
    truth::cpu_clock,
};
use std::{
    env, io,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

const ROUNDS: usize = 3;
const WINDOW: Duration = Duration::from_secs(2);
/// Of each of the two streams, in a window.
const PROCESSES: usize = 400;
/// A gap in a spinning thread's clock readings that is this long was an interrupt. A longer one
/// was another task's turn.
const INTERRUPT_NS: std::ops::Range<u128> = 500..150_000;

/// For each line of its input, spins for a window and prints the share that interrupts took.
pub fn spin() {
    for _ in io::stdin().lines() {
        let (began, mut last, mut ran, mut interrupted) = (Instant::now(), Instant::now(), 0, 0);
        while last < began + WINDOW {
            let now = Instant::now();
            let gap = (now - std::mem::replace(&mut last, now)).as_nanos();
            ran += if gap < INTERRUPT_NS.end { gap } else { 0 };
            interrupted += if INTERRUPT_NS.contains(&gap) { gap } else { 0 };
        }
        println!("{}", interrupted as f64 / ran as f64);
    }
}

/// Shares of the load's CPU time.
struct Window {
    daemon: f64,
    probes: f64,
    /// As the load gives it.
    in_load: f64,
}

fn daemon_seconds(daemon: &Daemon) -> f64 {
    daemon.pids().map(cpu_clock).sum()
}

fn window(daemon: &Daemon, unit: &Cgroup, load: &mut dyn FnMut() -> f64) -> Window {
    let used = || unit.figure("cpu.stat", "usage_usec ") / 1e6;
    let read = || [used(), daemon_seconds(daemon), probe_seconds(daemon)];
    let (before, in_load, after) = (read(), load(), read());
    let [used, daemon, probes] = [0, 1, 2].map(|at| after[at] - before[at]);
    Window { daemon: daemon / used, probes: probes / used, in_load }
}

/// `load` runs for a window. `slowdown` compares what it returned without and with profiling.
fn measure(
    title: &str,
    hz: u64,
    (sandbox, unit): (&Sandbox, &Cgroup),
    load: &mut dyn FnMut() -> f64,
    slowdown: fn(f64, f64) -> f64,
) {
    let (mut rounds, mut peak_mib, mut start_ms) = (Vec::new(), 0f64, Vec::new());
    for _ in 0..ROUNDS {
        let daemon = Daemon::with(sandbox, &config(sandbox, hz, ""), &["--profile"]);
        let without = window(&daemon, unit, load);
        let before = daemon_seconds(&daemon);
        assert_eq!(daemon.get("/debug/pprof/profile?seconds=0.01", &[]).status, 200);
        start_ms.push((daemon_seconds(&daemon) - before) * 1e3);

        let (is_done, path) = (AtomicBool::new(false), "/debug/pprof/profile?seconds=2");
        let with = thread::scope(|scope| {
            scope.spawn(|| {
                while !is_done.load(Relaxed) {
                    assert_eq!(daemon::get(&daemon.address, path, &[]).status, 200);
                }
            });
            // The first samples make it read the binaries.
            load();
            let with = window(&daemon, unit, load);
            is_done.store(true, Relaxed);
            with
        });
        rounds.push([
            with.daemon - without.daemon,
            with.probes,
            slowdown(without.in_load, with.in_load),
        ]);
        peak_mib = peak_mib.max(daemon.pids().map(|pid| status_mib(pid, "VmHWM")).sum());
    }
    let [daemon, probes, in_load] =
        [0, 1, 2].map(|at| 100.0 * median(rounds.iter().map(|r| r[at])));
    let total = daemon + in_load.max(probes);
    let start_ms = median(start_ms);
    println!(
        "{title:<16} {hz:>3} {daemon:>7.3}% {probes:>7.3}% {in_load:>7.3}% {total:>7.3}% \
         {peak_mib:>5.0} MiB {start_ms:>5.0} ms"
    );
}

pub fn run() {
    println!("load              Hz   daemon   probes  in load    total      peak    start");
    let sandbox = Sandbox::new();
    let unit = sandbox.unit("load.service");
    let mut spinners =
        [(); 2].map(|()| Running::start(unit.command(env::current_exe().unwrap()).arg("spin")));
    let mut spin = || {
        spinners.iter_mut().for_each(Running::proceed);
        spinners.iter_mut().map(Running::hear).sum::<f64>() / 2.0
    };
    for hz in [19, 99] {
        measure("long-lived", hz, (&sandbox, &unit), &mut spin, |without, with| with - without);
    }

    let workload = program("OBSERVER_WORKLOAD");
    let script = format!("for _ in $(seq {PROCESSES}); do {} burn 0.004; done", workload.display());
    let mut stream = || {
        let streams = [(); 2].map(|()| Running::start(&mut unit.shell(&script)));
        streams.map(|stream| stream.finish().cpu()).iter().sum()
    };
    measure("5 ms processes", 99, (&sandbox, &unit), &mut stream, |without, with| {
        with / without - 1.0
    });
}
