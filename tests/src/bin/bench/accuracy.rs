//! How much of the CPU time of processes of each lifetime the two tools report.

use crate::{metered, plot, rival::Rival};
use observer_tests::*;
use std::thread;

const LIFETIMES: [(&str, f64); 5] =
    [("1 ms", 0.001), ("10 ms", 0.01), ("100 ms", 0.1), ("1 s", 1.0), ("10 s", 10.0)];
/// About how long each stream of processes lasts.
const SECONDS: f64 = 60.0;
const SCRAPE_INTERVAL: f64 = 15.0;

pub fn compare(plot_path: &str) {
    let sandbox = Sandbox::new();
    let ((daemon, _), rival) = (metered(&sandbox, ""), Rival::start(&sandbox));
    let names: Vec<String> = (0..LIFETIMES.len()).map(|at| format!("life-{at}")).collect();
    rival.cpu(&names);
    let streams = LIFETIMES.iter().zip(&names).map(|((_, lifetime), name)| {
        // Busy for a tenth of its life, evenly. Starting up takes most of a millisecond.
        let (count, slices) = ((SECONDS / (lifetime + 0.001)).round(), (lifetime * 10.0).ceil());
        let slice = format!(
            "burn {} sleep {} ",
            lifetime * 0.1 / slices,
            (lifetime * 0.9 - 0.0007) / slices
        );
        let steps = format!("spawn {count} 1 @{name} {}", slice.repeat(slices as usize));
        let mut stream = rival.workload(&sandbox.unit("a.service"), &steps);
        thread::spawn(move || Running::spawned(&mut stream))
    });
    let streams: Vec<_> = streams.collect();
    // Out of step with the ten-second processes, as a real scrape would be.
    sleep(SCRAPE_INTERVAL / 4.0);
    while !streams.iter().all(thread::JoinHandle::is_finished) {
        daemon.scrape();
        rival.cpu(&names);
        sleep(SCRAPE_INTERVAL);
    }

    let (ours, theirs) = (daemon.scrape(), rival.cpu(&names));
    println!(
        "| Lifetime | Processes | CPU by `wait4` | observer | process-exporter |\n|---|--:|--:|--:|--:|"
    );
    let rows = streams.into_iter().enumerate().map(|(at, stream)| {
        let each = stream.join().unwrap();
        let (label, truth) = (LIFETIMES[at].0, Rusage::sum(&each).cpu());
        let shares =
            [ours.cpu(&[("cmd", &names[at])]), theirs[at]].map(|seen| 100.0 * seen / truth);
        println!(
            "| {label} | {} | {truth:.2} s | {:.2}% | {:.2}% |",
            each.len(),
            shares[0],
            shares[1]
        );
        (label, shares)
    });
    std::fs::write(plot_path, plot::bars(&rows.collect::<Vec<_>>())).unwrap();
}
