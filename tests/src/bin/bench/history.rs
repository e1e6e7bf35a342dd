//! What history costs, with 100 active label sets.

use crate::{cpu_seconds, median};
use observer_tests::*;
use rustix::process::Signal;
use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    time::Instant,
};

/// One block, with the interval before it.
const SECONDS: f64 = 310.0;
const HOURS: u64 = 14 * 24;
/// 2026-12-01, in UTC.
const FIRST_HOUR: u64 = 1_796_083_200;

fn sqlite(file: &Path, script: &str) -> String {
    output_of(Command::new("sqlite3").arg(file).arg(script))
}

pub fn run() {
    let sandbox = Sandbox::new();
    // Two daemons watch the same load. Nothing scrapes them, so history pays for all of its sweeps.
    let mut daemons = [("without", &["--no-history"][..]), ("with", &[])].map(|(name, args)| {
        let (cgroup, plain) =
            (sandbox.root.child(name), Daemon::command(&sandbox, "[incidents]", args));
        (
            Daemon::spawn(&sandbox, cgroup.command(plain.get_program()).args(plain.get_args())),
            cgroup,
        )
    });
    let workload = program("OBSERVER_WORKLOAD");
    // Each of ten services has a shell, its launcher and eight commands, which run every second.
    let script = format!(
        "while :; do {workload:?} sleep 1 spawn 8 1 @job-{{}} burn 0.004 > /dev/null; done"
    );
    let _load: Vec<Running> = (0..10)
        .map(|unit| Running::start(&mut sandbox.unit(&format!("s{unit}.service")).shell(&script)))
        .collect();
    sleep(20.0);
    let before = daemons.each_ref().map(|(_, cgroup)| cpu_seconds(cgroup));
    sleep(SECONDS);
    let [without, with] =
        [0, 1].map(|at| (cpu_seconds(&daemons[at].1) - before[at], daemons[at].0.resident_mib()));
    let label_sets = daemons[1].0.scrape().value("label_sets", &[]);
    println!(
        "{label_sets} label sets: {:.3}% of a core more ({:.3}% in all), and {:.1} MiB more",
        100.0 * (with.0 - without.0) / SECONDS,
        100.0 * with.0 / SECONDS,
        with.1 - without.1
    );
    daemons.iter_mut().for_each(|(daemon, _)| _ = daemon.stop(Signal::TERM));

    let folder = fill_a_fortnight(&sandbox);
    let bytes: u64 =
        fs::read_dir(&folder).unwrap().map(|file| file.unwrap().metadata().unwrap().len()).sum();
    println!("{:.1} MB a day", bytes as f64 / 14e6);
    let page = format!("-o{}", sandbox.path("day.html").display());
    for (what, args) in [
        ("report on an hour", &["report", "--since=2026-12-07 03:00", "--until=04:00"][..]),
        ("report on a day", &["report", "--since=2026-12-07 03:03", "--until=2026-12-08 03:03"]),
        (
            "the same, as a page",
            &["report", "--since=2026-12-07 03:03", "--until=2026-12-08 03:03", &page],
        ),
        ("report on 14 days", &["report", "--since=2026-12-01", "--until=2026-12-15"]),
        ("top --at, from start to exit", &["top", "--at=2026-12-07 03:04:55"]),
    ] {
        let once = |_| {
            let began = Instant::now();
            output_of(
                observer().args(args).arg("--history.directory").arg(&folder).env("TZ", "UTC"),
            );
            began.elapsed().as_secs_f64() * 1e3
        };
        println!("{what}: {:.0} ms", median((0..3).map(once).collect()));
    }
}

/// Repeats the recorded block to make an hour, and the hour to make 14 days.
fn fill_a_fortnight(sandbox: &Sandbox) -> PathBuf {
    let files = fs::read_dir(sandbox.path("history")).unwrap().map(|file| file.unwrap().path());
    let recorded = files.max_by_key(|file| file.metadata().unwrap().len()).unwrap();
    let has_a_block = sqlite(&recorded, "SELECT is_sum FROM periods WHERE id = 31").trim() == "1";
    assert!(has_a_block, "the hour ended during the recording: run this again");
    let mut script = String::new();
    for table in ["periods", "usage", "rare_usage", "service_usage", "kept_processes"] {
        let (key, step) = if table == "periods" { ("id", 31) } else { ("key", 31 << 19) };
        let end = step / 31 * 32;
        script += &format!(
            "DELETE FROM {table} WHERE {key} >= {end}; CREATE TEMP TABLE copy AS SELECT * FROM {table};"
        );
        script += &format!(
            "UPDATE copy SET {key} = {key} + {step}; INSERT INTO {table} SELECT * FROM copy;"
        )
        .repeat(11);
        script += "DROP TABLE copy;";
    }
    script += "UPDATE periods SET block = id - (id - 1) % 31;
        UPDATE periods SET since_ms = (block / 31 * 30 + iif(is_sum, 0, id - block)) * 10000;
        UPDATE periods SET until_ms = since_ms + iif(is_sum, 300000, 10000);";
    sqlite(&recorded, &script);

    let folder = sandbox.path("fortnight");
    fs::create_dir(&folder).unwrap();
    for hour in 0..HOURS {
        let name = |hour: u64| format!("202612{:02}T{:02}0000Z", 1 + hour / 24, hour % 24);
        let file = folder.join(format!("{:06}_{}_{}.db", hour + 1, name(hour), name(hour + 1)));
        fs::copy(&recorded, &file).unwrap();
        let ms = (FIRST_HOUR + hour * 3600) * 1000;
        sqlite(
            &file,
            &format!(
                "PRAGMA synchronous = OFF; UPDATE periods SET since_ms = since_ms + {ms}, until_ms = until_ms + {ms}"
            ),
        );
    }
    folder
}
