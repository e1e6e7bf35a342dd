//! Which black-box tests run in which guest.

use super::{
    Args, Report, output,
    programs::{Programs, has_test},
    shipped,
};
use crate::guest::{Cgroups, Kernel, Machine, Prepared, quote};
use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;
use std::{
    fs::File,
    sync::{Mutex, mpsc},
    thread,
    time::Instant,
};
use xshell::Shell;

/// A test binary, and the filters that choose among its tests. None means all of them.
type Suite = (&'static str, &'static [&'static str]);

pub struct Guest {
    name: &'static str,
    machine: Machine,
    suites: &'static [Suite],
}

const ON_EACH_KERNEL: &[Suite] = &[
    ("accounting", &[]),
    (
        "waiting",
        &[
            "queue::brief",
            "queue::threads",
            "it_agrees",
            "a_quota",
            "a_busy_disk",
            "details::a_process",
            "swapped",
        ],
    ),
    ("naming", &["a_running_process", "sources::", "programs::"]),
    (
        "overload",
        &["a_tiny_ring_and_a_stopped_reader", "a_clock_step", "a_full_process_map", "hooks::"],
    ),
    ("profile", &["without_a_compiler"]),
    ("ruby", &["containers::"]),
    ("hostile", &["only_ticks", "is_killed"]),
    ("endpoint", &["what_is_kept", "a_sound_host"]),
];

pub const GUESTS: &[Guest] = &[
    Guest {
        name: "6.1",
        machine: Machine::new(Kernel::Linux6_1, Cgroups::V2),
        suites: ON_EACH_KERNEL,
    },
    Guest {
        name: "6.12",
        machine: Machine::new(Kernel::Linux6_12, Cgroups::V2),
        suites: ON_EACH_KERNEL,
    },
    Guest {
        name: "systemd",
        machine: Machine::new(Kernel::Linux6_12, Cgroups::V2),
        suites: &[("package", &[]), ("hosts", &[])],
    },
    Guest {
        name: "capped",
        machine: Machine::new(Kernel::Linux6_12, Cgroups::V2),
        suites: &[
            ("hostile", &["eight_flamegraphs", "the_last_line", "long_chains"]),
            ("history", &["an_oom_kill", "steps_of_the_clock", "a_frozen_disk"]),
            ("incidents", &["a_limit_on"]),
        ],
    },
    Guest {
        name: "hybrid",
        machine: Machine::new(Kernel::Linux6_1, Cgroups::Hybrid),
        suites: &[("hosts", &[])],
    },
    Guest {
        name: "v1",
        machine: Machine::new(Kernel::Linux6_1, Cgroups::V1),
        suites: &[("hosts", &[])],
    },
    Guest {
        name: "no-psi",
        machine: Machine { psi: false, ..Machine::new(Kernel::Linux6_1, Cgroups::V2) },
        suites: &[("hosts", &["pressure", "each_unit"])],
    },
];

pub const CLUSTERS: &[Guest] = &[
    Guest {
        name: "kubernetes",
        machine: Machine { minutes: 40, ..Machine::new(Kernel::Linux6_12, Cgroups::V2) },
        suites: &[("kubernetes", &[])],
    },
    Guest {
        name: "kubernetes-v1",
        machine: Machine { minutes: 20, ..Machine::new(Kernel::Linux6_1, Cgroups::V1) },
        suites: &[("kubernetes", &["manifest"])],
    },
];

pub fn names() -> PossibleValuesParser {
    PossibleValuesParser::new(GUESTS.iter().chain(CLUSTERS).map(|guest| guest.name))
}

pub fn run(
    sh: &Shell,
    (guests, at_once): (&[Guest], usize),
    programs: &Programs,
    args: &Args,
    report: &mut Report,
) -> Result<()> {
    let chosen = |only: &Option<String>, name| only.as_deref().is_none_or(|only| only == name);
    let mut queue = Vec::new();
    for guest in guests.iter().filter(|guest| chosen(&args.guest, guest.name)) {
        let suites = guest.suites.iter().filter(|(binary, _)| chosen(&args.binary, binary));
        let suites: Vec<Suite> = suites.copied().collect();
        if !suites.is_empty() {
            queue.push((
                format!("guest {}", guest.name),
                guest.prepare(sh, programs, &suites, args),
            ));
        }
    }
    ensure!(!queue.is_empty() || args.part.is_none(), "no such guest runs that test binary");
    if queue.len() > 1 && at_once > 1 {
        return side_by_side(sh, queue, at_once, report);
    }
    for (name, guest) in queue {
        report.step(&name, || output::follow_with(|output| guest?.run(output)));
    }
    Ok(())
}

/// The output of each is shown when it ends.
fn side_by_side(
    sh: &Shell,
    queue: Vec<(String, Result<Prepared>)>,
    at_once: usize,
    report: &mut Report,
) -> Result<()> {
    eprintln!("\nRunning {} guests, {at_once} at a time", queue.len());
    let (folder, queue) = (sh.create_temp_dir()?, Mutex::new(queue.into_iter()));
    let (folder, next) = (folder.path(), || queue.lock().ok()?.next());
    let (done, results) = mpsc::channel();
    thread::scope(|scope| {
        for done in std::iter::repeat_n(done, at_once) {
            scope.spawn(move || {
                while let Some((name, guest)) = next() {
                    let (start, output) = (Instant::now(), File::create(folder.join(&name)));
                    let result = guest.and_then(|guest| guest.run(output?.into()));
                    _ = done.send((name, start.elapsed(), result));
                }
            });
        }
        for (name, elapsed, result) in results {
            let output = sh.read_binary_file(folder.join(&name)).unwrap_or_default();
            let output = String::from_utf8_lossy(&output);
            eprintln!("\n=== {name}\n{output}");
            report.record(&name, elapsed, output::with_panics(result, &output));
        }
    });
    Ok(())
}

impl Guest {
    fn prepare(
        &self,
        sh: &Shell,
        programs: &Programs,
        suites: &[Suite],
        args: &Args,
    ) -> Result<Prepared> {
        let mut payload = programs.in_guest(sh, self.name)?;
        payload.export("OBSERVER_TEST_CGROUPS", self.machine.cgroups.name());
        let mut script = "uname -sr; failed=0\n".to_owned();
        let mut is_matched = false;
        for &(name, filters) in suites {
            let binary =
                programs.tests.get(name).with_context(|| format!("no tests/tests/{name}"))?;
            for filter in filters {
                ensure!(has_test(sh, binary, filter)?, "no test of {name} matches {filter:?}");
            }
            is_matched |= has_test(sh, binary, args.filter.as_deref().unwrap_or_default())?;
            let binary = payload.add(&format!("tests/{name}"), binary)?;
            shipped::provide(sh, name, &mut payload)?;
            // libtest runs what matches any filter, so the caller's must replace the table's.
            let filters = if args.filter.is_some() { &[] } else { filters };
            let words: Vec<String> =
                args.for_libtest().iter().chain(filters).map(|word| quote(word)).collect();
            let words = words.join(" ");
            // One at a time, because each watches the whole guest.
            script += &format!(
                "echo '--- {name}'; {binary} --include-ignored --test-threads=1 --color=never {words} || failed=1\n"
            );
        }
        ensure!(is_matched, "no test in this guest matches the filter: choose one with --guest");
        self.machine.prepare(sh, payload, &(script + "exit $failed"))
    }
}
