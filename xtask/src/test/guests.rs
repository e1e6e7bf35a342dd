//! Which black-box tests run in which guest.

use super::{
    Args, Report, output,
    programs::{Programs, has_test},
    shipped,
};
use crate::{
    architecture::Architecture,
    guest::{Cgroups, Kernel, Machine, Prepared, quote},
};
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
    ("profile", &["without_a_compiler", "a_cpu_that"]),
    ("ruby", &["containers::"]),
    ("hostile", &["only_ticks", "is_killed"]),
    ("endpoint", &["what_is_kept", "a_sound_host"]),
];

/// Its verifier is the strictest, so every probe is loaded here.
const ON_THE_OLDEST: &[Suite] = &[
    ("accounting", &[]),
    ("waiting", &["queue::brief", "queue::threads"]),
    ("naming", &["sources::", "programs::"]),
    ("overload", &["a_tiny_ring_and_a_stopped_reader", "a_full_process_map", "hooks::"]),
    ("history", &["an_oom_kill"]),
    ("profile", &["without_a_compiler", "a_cpu_that"]),
    ("ruby", &["containers::"]),
    ("languages", &["python::an_extension"]),
    ("endpoint", &["what_is_kept", "a_sound_host", "locked_memory"]),
    ("package", &["deb::"]),
];

pub const ARM64: &[Guest] = &[Guest {
    name: "arm64",
    machine: Machine { minutes: 60, ..Machine::new(Kernel::Arm64, Cgroups::V2) },
    suites: &[
        ("accounting", &[]),
        ("overload", &["a_tiny_ring_and_a_stopped_reader"]),
        ("endpoint", &["a_sound_host"]),
        (
            "profile",
            &[
                "unwinding::a_",
                "unwinding::by",
                "unwinding::from",
                "unwinding::in_a",
                "unwinding::kernel",
                "unwinding::past",
                "unwinding::through",
                "without_a_compiler",
            ],
        ),
        (
            "languages",
            &[
                "python::frames",
                "python::what_c",
                "python::an_ext",
                "python::each_thread",
                "python::in_a_fork",
                "go::",
            ],
        ),
        ("ruby", &["v3_1::"]),
        ("package", &["binaries::"]),
    ],
}];

pub const GUESTS: &[Guest] = &[
    Guest {
        name: "5.10",
        machine: Machine::new(Kernel::Linux5_10, Cgroups::V2),
        suites: ON_THE_OLDEST,
    },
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
        suites: &[("package", &[]), ("hosts", &[]), ("migration", &["process_exporter::"])],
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

pub const UPGRADES: &[Guest] = &[Guest {
    name: "upgrade",
    machine: Machine::new(Kernel::Linux6_12, Cgroups::V2),
    suites: &[("upgrade", &[])],
}];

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
    let all = [GUESTS, UPGRADES, CLUSTERS, ARM64].into_iter().flatten();
    PossibleValuesParser::new(all.map(|guest| guest.name))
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
    pub fn binaries(&self) -> Vec<&'static str> {
        self.suites.iter().map(|(binary, _)| *binary).collect()
    }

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
            // A foreign binary cannot list its tests here, so its guest does that.
            let is_foreign = programs.architecture != Architecture::Amd64;
            let has = |filter| anyhow::Ok(is_foreign || has_test(sh, binary, filter)?);
            for filter in filters {
                ensure!(has(filter)?, "no test of {name} matches {filter:?}");
            }
            is_matched |= has(args.filter.as_deref().unwrap_or_default())?;
            let binary = payload.add(&format!("tests/{name}"), binary)?;
            shipped::provide(sh, name, programs.architecture, &mut payload)?;
            for filter in filters.iter().filter(|_| is_foreign) {
                let list = format!("{binary} --list --include-ignored {filter}");
                script += &format!(
                    "{list} | grep ': test' >/dev/null || {{ echo 'no test matches {filter}'; failed=1; }}\n"
                );
            }
            // libtest runs what matches any filter, so the caller's must replace the table's.
            let filters = if args.filter.is_some() { &[] } else { filters };
            let words: Vec<String> =
                args.for_libtest().iter().chain(filters).map(|word| quote(word)).collect();
            let words = words.join(" ");
            // An emulated program takes up to a second to start, so its work must last longer.
            if is_foreign {
                script += "export OBSERVER_TEST_STRETCH=10\n";
            }
            // One at a time, because each watches the whole guest.
            script += &format!(
                "echo '--- {name}'; {binary} --include-ignored --test-threads=1 --color=never {words} || failed=1\n"
            );
        }
        ensure!(is_matched, "no test in this guest matches the filter: choose one with --guest");
        self.machine.prepare(sh, payload, &(script + "exit $failed"))
    }
}
