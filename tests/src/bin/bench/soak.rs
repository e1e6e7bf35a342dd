//! Very many processes with ever new names, cgroups and request ids, under twenty scrapers.

use crate::metered;
use observer_tests::*;
use rustix::process::Signal;
use std::{
    collections::{BTreeMap, HashMap},
    io::{BufRead, BufReader},
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

const BATCH: usize = 250;
const SCRAPERS: usize = 20;
const SCRAPE_INTERVAL: f64 = 5.0;
const COUNTERS: [&str; 3] =
    ["command_exits_total", "command_minor_page_faults_total", "command_cpu_seconds_total"];

/// The sum of each counter's rises, as Prometheus would have it, with series coming and going.
#[derive(Default)]
struct Increases {
    last: HashMap<(usize, BTreeMap<String, String>), f64>,
    sums: [f64; 3],
}

impl Increases {
    fn scrape(&mut self, daemon: &Daemon) -> Metrics {
        let metrics = daemon.scrape_with(&["X-Prometheus-Scrape-Timeout-Seconds: 10"]);
        let before = std::mem::take(&mut self.last);
        for (at, counter) in COUNTERS.iter().enumerate() {
            for sample in metrics.select(counter, &[]) {
                let key = (at, sample.labels.clone());
                let was = before.get(&key).copied().unwrap_or(sample.value);
                self.sums[at] += if sample.value < was { sample.value } else { sample.value - was };
                self.last.insert(key, sample.value);
            }
        }
        assert!(metrics.sum("label_sets", &[]) <= 500.0);
        metrics
    }
}

pub fn run(count: usize) {
    let (sandbox, batches) = (Sandbox::new(), count.div_ceil(BATCH).max(10));
    let log = sandbox.path("requests.log");
    let config = format!(
        "[series]\nexpire_after = '20s'\n[[field]]\nname = 'repo'\nenv = 'REPO'\n[requests]\noutput = '{}'",
        log.display()
    );
    let (mut daemon, _) = metered(&sandbox, &config);
    let (done, mut increases) = (AtomicBool::new(false), Increases::default());
    let (mut truth, mut resident) = (Rusage::default(), Vec::new());
    increases.scrape(&daemon);
    thread::scope(|threads| {
        let (daemon, done, increases) = (&daemon, &done, &mut increases);
        let repeat = move |offset: usize, scrape: &mut dyn FnMut()| {
            sleep(SCRAPE_INTERVAL * offset as f64 / SCRAPERS as f64);
            while !done.load(Ordering::Relaxed) {
                scrape();
                sleep(SCRAPE_INTERVAL);
            }
        };
        threads.spawn(move || repeat(0, &mut || drop(increases.scrape(daemon))));
        for offset in 1..SCRAPERS {
            let scrape =
                move || assert_eq!(daemon.get("/metrics", &["Accept-Encoding: gzip"]).status, 200);
            threads.spawn(move || repeat(offset, &mut { scrape }));
        }
        for batch in 0..batches {
            let unit = sandbox.unit(&format!("batch-{batch}.service"));
            let steps = format!(
                "spawn {BATCH} 8 CORRELATION_ID={batch}-{{}} REPO={batch}-{{}} /bin/true@name-{batch}-{{}}"
            );
            truth = Rusage::sum(&[truth, Running::run(&mut unit.workload("spawner", &steps))]);
            unit.remove();
            resident.push(daemon.resident_mib());
            if (batch + 1) % (batches / 10) == 0 {
                println!(
                    "{:>9} processes: {:.1} MiB resident",
                    (batch + 1) * BATCH,
                    resident[batch]
                );
            }
        }
        done.store(true, Ordering::Relaxed);
    });

    increases.scrape(&daemon);
    let metrics = increases.scrape(&daemon);
    let losses = metrics.select("events_lost_total", &[]).filter(|sample| sample.value > 0.0);
    losses.for_each(|sample| println!("lost: {} {}", sample.value, sample.labels["reason"]));
    assert!(daemon.stop(Signal::TERM).success());
    let lines = BufReader::new(std::fs::File::open(log).unwrap()).lines().count();
    assert_close("exits", increases.sums[0], (batches * (BATCH + 1)) as f64, 0.0, 0.0);
    assert_close("page faults", increases.sums[1], truth.minor_faults, 0.0001, 0.0);
    assert_close("CPU", increases.sums[2], truth.cpu(), 0.005, 0.0);
    assert_close("request lines", lines as f64, (batches * BATCH) as f64, 0.0, 0.0);
    let [middle, end] = [2, 4].map(|fifth| {
        resident[fifth * batches / 5..][..batches / 5].iter().copied().fold(0.0, f64::max)
    });
    println!("peak resident memory: {middle:.1} MiB in the middle fifth, {end:.1} MiB in the last");
    assert!(end <= middle * 1.1 + 1.0, "memory is not flat");
}
