//! What continuous profiles cost at the default 19 Hz, on two busy cores.

use crate::{cpu_seconds, metered};
use observer_tests::{bpf::Kind, *};
use std::{path::Path, process::Command};

const CONFIG: &str = "[incidents]\n[profile]\ncontinuous = true";
const WARM_UP_SECONDS: f64 = 20.0;

/// One process after another on each of two CPUs, so that none waits. They are real programs, with
/// many stacks, and each runs for about a tenth of a second.
fn churn(sandbox: &Sandbox) -> [Running; 2] {
    let make = "git init -q repo; cd repo; for n in $(seq 30); do seq $n 7 60000 > a; git add a; \
        git -c user.name=a -c user.email=a@example.com commit -qm a; done";
    output_of(Command::new("sh").args(["-c", make]).current_dir(sandbox.path("")));
    let scripts = ["git log -p; git archive HEAD; git blame a", "sort -R a; xz -c a; gzip -9c a"];
    [0, 1].map(|cpu| {
        let script = format!("while :; do {}; done > /dev/null", scripts[cpu]);
        let mut command = sandbox.unit(&format!("cpu{cpu}.service")).command("taskset");
        command.args(["-c", &cpu.to_string(), "sh", "-c", &script]);
        Running::start(command.current_dir(sandbox.path("repo")))
    })
}

fn servers(sandbox: &Sandbox) -> [Running; 2] {
    [0, 1].map(|cpu| {
        let unit = sandbox.unit(&format!("cpu{cpu}.service"));
        Running::start(&mut unit.workload("server", &format!("pin {cpu} burn 99999")))
    })
}

fn resident_mib(daemon: &Daemon) -> f64 {
    daemon.pids().map(|pid| status_mib(pid, "VmRSS")).sum()
}

/// The pages in use: a write-ahead log has a fixed size.
fn stored_bytes(folder: &Path) -> f64 {
    let files = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size";
    let databases = files.filter(|file| file.extension().is_some_and(|it| it == "db"));
    let sizes = databases
        .map(|file| output_of(Command::new("sqlite3").arg("-readonly").arg(file).arg(query)));
    sizes.map(|size| size.trim().parse::<f64>().unwrap()).sum()
}

/// Prints the cost of `seconds` of `load`. Returns the resident MiB every 10 s, and the last metrics.
fn measure(name: &str, load: fn(&Sandbox) -> [Running; 2], seconds: usize) -> (Vec<f64>, Metrics) {
    let (sandbox, _timing) = (Sandbox::new(), bpf::time_programs());
    let (_load, (daemon, meter)) = (load(&sandbox), metered(&sandbox, CONFIG));
    let figures = || {
        let programs = daemon.bpf_objects().into_iter().filter(|it| it.kind == Kind::Program);
        let sampler = programs.filter(|program| program.name().starts_with("sample"));
        let in_probes = sampler.map(|program| program.figure("run_time_ns") / 1e9).sum();
        let stored = stored_bytes(&sandbox.path("history/profiles"));
        [cpu_seconds(&sandbox.scope), cpu_seconds(&meter), in_probes, stored]
    };
    sleep(WARM_UP_SECONDS);
    let (before, mut resident) = (figures(), Vec::new());
    for _ in 0..seconds / 10 {
        sleep(10.0);
        resident.push(resident_mib(&daemon));
    }
    let after = figures();
    let [load, own, probes, stored] = [0, 1, 2, 3].map(|at| after[at] - before[at]);
    println!(
        "{name}: {:.3}% of {:.2} cores (daemon and helper {:.3}%, sampler {:.3}%); {:.1} MiB resident, \
         of which the daemon has {:.1}; {:.1} MB a day",
        100.0 * (own + probes) / load,
        load / seconds as f64,
        100.0 * own / load,
        100.0 * probes / load,
        resident.iter().copied().fold(0.0, f64::max),
        daemon.resident_mib(),
        stored / seconds as f64 * 86_400.0 / 1e6,
    );
    (resident, daemon.scrape())
}

pub fn run() {
    measure("long-lived processes", servers, 60);
    measure("brief processes", churn, 120);
}

/// The load is healthy, so it must also give no incident.
pub fn soak(minutes: usize) {
    let (resident, metrics) = measure("brief processes", churn, 60 * minutes);
    let fifths = resident
        .chunks(resident.len().div_ceil(5))
        .map(|it| it.iter().copied().fold(0.0, f64::max));
    let fifths: Vec<f64> = fifths.collect();
    let (exits, incidents) = (metrics.exits(&[]), metrics.sum("incidents_total", &[]));
    println!("{exits} exits and {incidents} incidents; peak resident MiB by fifth: {fifths:.1?}");
    assert!(fifths[fifths.len() - 1] <= fifths[1] + 2.0, "memory is not flat");
    assert_eq!([incidents, metrics.sum("profile_failures_total", &[])], [0.0; 2]);
}
