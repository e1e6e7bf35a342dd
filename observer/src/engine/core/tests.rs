//! The whole core, run from lists of events.

use super::{Core, Settings};
use crate::{
    config::Config,
    model::{
        Accounts, CommandLine, ContainerNames, Details, Event, Lookup, MILLISECOND_NS as MS,
        Question, RequestRecord, RequestRow, SECOND_NS, Service, Totals,
    },
};
use observer_common::{Command, Key, Origin, Reading, Usage, flag, kind};
use proptest::{collection::vec, prelude::*};
use std::{collections::BTreeMap, path::Path, sync::Arc};

const UNIT: u64 = 1;
const CONTAINER: u64 = 2;

/// The core with a clock, and the sources' part in answering it.
struct Run {
    core: Core,
    now_ns: u64,
    /// The questions that take a worker, and so have had no answer.
    unanswered: Vec<Question>,
}

impl Run {
    fn new(config: &str) -> Self {
        let config = Arc::new(Config::parse(config).unwrap());
        let settings = Settings {
            page_bytes: 4096,
            max_processes: usize::MAX,
            is_daemon: true,
            records: true,
            streams_finished: false,
        };
        Self { core: Core::new(config, settings, SECOND_NS), now_ns: SECOND_NS, unanswered: vec![] }
    }

    fn apply(&mut self, events: impl IntoIterator<Item = Event>) -> &mut Self {
        for event in events {
            self.core.apply(event, self.now_ns);
            self.answer();
        }
        self
    }

    fn answer(&mut self) {
        while let Some(question) = self.core.next_question() {
            let answer = match question {
                Question::CgroupPath(id) => Event::CgroupPath { id, path: Some(path_of(id)) },
                Question::StoredCgroups => Event::StoredCgroups(vec![UNIT, CONTAINER]),
                question => {
                    self.unanswered.push(question);
                    continue;
                }
            };
            self.core.apply(answer, self.now_ns);
        }
    }

    /// The accounts, `wait_ns` from now.
    fn after(&mut self, wait_ns: u64) -> Accounts {
        self.now_ns += wait_ns;
        self.core.catch_up(self.now_ns);
        self.answer();
        self.core.accounts(self.now_ns)
    }

    fn end_sweep(&mut self) -> &mut Self {
        let began_ns = self.now_ns;
        self.apply([Event::SweepEnded { began_ns, later_runtimes_ns: <_>::default() }])
    }
}

fn path_of(cgroup: u64) -> String {
    match cgroup {
        UNIT => "/system.slice/a.service".into(),
        _ => format!("/system.slice/docker-{cgroup:064x}.scope"),
    }
}

/// A process whose pid is also the id of its context.
#[derive(Clone, Copy, Debug)]
struct Process {
    pid: u32,
    origin: Origin,
}

impl Process {
    fn new(pid: u32, parent: u32, cgroup: u64) -> Self {
        let (context, parent_context, cgroups) = (pid.into(), parent.into(), [cgroup, 0, 0]);
        let comm = *b"comm\0\0\0\0\0\0\0\0\0\0\0\0";
        Self { pid, origin: Origin { context, parent_context, cgroups, comm, ..<_>::default() } }
    }

    /// Both are split at spaces.
    fn exec(self, args: &str, env: &str) -> Event {
        let text = |words: &str| words.split_whitespace().flat_map(|word| [word, "\0"]).collect();
        let [args, env]: [String; 2] = [args, env].map(text);
        let (Self { pid, origin }, previous_context) = (self, self.origin.parent_context);
        let command = Command { pid, at_exec: 1, previous_context, origin, ..Command::default() };
        let (args, env, comm) = (args.as_bytes().into(), env.as_bytes().into(), origin.comm);
        let line = CommandLine { args, env, comm, is_init: pid == 1, ..CommandLine::default() };
        Event::Exec { command, line }
    }

    /// It began at 1 ms. In each millisecond on a CPU it has had a fault and a nanosecond of waiting.
    fn reading(self, kind: u8, cpu_ms: u64) -> Reading {
        let time_ns = MS + cpu_ms * MS;
        Reading {
            kind,
            flags: flag::EXECED,
            key: Key { start_ns: MS, pid: self.pid, pad: 0 },
            origin: self.origin,
            usage: Usage {
                runtime_ns: cpu_ms * MS,
                minor_faults: cpu_ms,
                cpu_wait_ns: cpu_ms,
                ..Usage::default()
            },
            time_ns,
            exit_ns: if kind == kind::ALIVE { 0 } else { time_ns },
            ..Reading::default()
        }
    }

    fn ends(self, cpu_ms: u64) -> Event {
        Event::Reading(self.reading(kind::FINAL, cpu_ms))
    }
}

/// Each row, as its service and command, with its CPU time in milliseconds.
fn cpu_ms(accounts: &Accounts) -> Vec<(String, u64)> {
    let rows = accounts.commands.iter().map(|row| {
        let name = format!("{} {}", row.labels.service.service_name, row.labels.command());
        (name, row.totals.cpu_ns() / MS)
    });
    rows.collect()
}

fn sum(accounts: &Accounts) -> Totals {
    let mut sum = Totals::default();
    accounts.commands.iter().for_each(|row| sum.add(&row.totals));
    sum
}

#[test]
fn a_request_gets_its_names_its_totals_and_its_line() {
    let mut run = Run::new("[requests]\n[[service]]\nname = 'git-server'\ncmd = 'gitaly'");
    let (server, git) = (Process::new(10, 0, UNIT), Process::new(11, 10, UNIT));
    run.apply([
        server.exec("/usr/bin/gitaly", ""),
        git.exec("git archive HEAD", "CORRELATION_ID=r1"),
        git.ends(30),
        server.ends(5),
    ]);
    let expected = [("git-server git archive".into(), 30), ("git-server gitaly".into(), 5)];
    assert_eq!(cpu_ms(&run.after(0)), expected);

    run.core.review_requests(10 * SECOND_NS);
    let [RequestRecord::One(RequestRow { request, cost, heaviest, is_partial: false, .. })] =
        &run.core.take_requests()[..]
    else {
        panic!("not one whole line");
    };
    assert_eq!((&*request.id, cost.usage.cpu_ns(), &**heaviest), ("r1", 30 * MS, "git archive"));
    assert_eq!(run.after(0).commands[0].runs_in, ["a.service".into()]);
}

#[test]
fn no_storm_pushes_the_process_that_matters_out_of_an_interval() {
    let mut run = Run::new("");
    let end = |run: &mut Run, pid, name, cpu_ms, status, flags| {
        let process = Process::new(pid, 0, UNIT);
        let last = Reading { status, flags, ..process.reading(kind::FINAL, cpu_ms) };
        run.apply([process.exec(name, ""), Event::Reading(last)]);
    };
    for pid in 10..6000 {
        match (pid, pid % 3) {
            (100, _) => end(&mut run, pid, "leak", 1, 9, flag::OOM),
            (200, _) => end(&mut run, pid, "crash", 1, 11, 0),
            (300, _) => end(&mut run, pid, "rare", 1, 256, 0),
            (400, _) => end(&mut run, pid, "heavy", 900, 0, 0),
            (_, 0) => end(&mut run, pid, "true", 2, 0, 0),
            (_, 1) => end(&mut run, pid, "false", 2, 256, 0),
            _ => end(&mut run, pid, "yes", 2, 13, 0),
        }
    }
    run.after(MS);
    let interval = run.core.take_interval(run.now_ns).unwrap();
    let kept: Vec<&str> = interval.kept.exits.iter().map(|row| &*row.labels().cmd).collect();
    assert!(["leak", "crash", "rare", "heavy"].iter().all(|cmd| kept.contains(cmd)), "{kept:?}");
    assert!(kept.len() < 40 && interval.left_out() + kept.len() as u64 == 5990);
    assert_eq!(run.core.take_interval(run.now_ns).unwrap(), Default::default());
}

#[test]
fn details_are_asked_for_one_round_at_a_time_and_leave_with_their_process() {
    let mut run = Run::new("[details]\ncmd = 'db'");
    let processes = [(10, "db"), (11, "db"), (12, "web")].map(|(pid, name)| {
        let process = Process::new(pid, 0, UNIT);
        let alive = Reading { time_ns: run.now_ns, ..process.reading(kind::ALIVE, 1) };
        run.apply([process.exec(name, ""), Event::Reading(alive)]);
        process
    });
    let take_rounds = |run: &mut Run| {
        let rounds = run.unanswered.drain(..).filter_map(|question| match question {
            Question::Details { keys, .. } => Some(keys),
            _ => None,
        });
        rounds.collect::<Vec<_>>()
    };
    let open_files = |accounts: Accounts| {
        Vec::from_iter(accounts.commands.iter().map(|row| row.details?.open_files))
    };
    assert_eq!(open_files(run.end_sweep().after(MS)), [None, None]);
    let [keys] = &take_rounds(&mut run)[..] else { panic!("not one round") };

    let each = Details { open_files: Some(7), ..Details::ZERO };
    let by_process = keys.iter().map(|key| (*key, each)).collect();
    run.apply([Event::Details { by_process, next_ns: 5 * SECOND_NS }]);
    assert_eq!(open_files(run.after(MS)), [Some(14), None]);
    assert_eq!(open_files(run.apply([processes[0].ends(2)]).after(MS)), [Some(7), None]);
    assert_eq!(take_rounds(&mut run).len(), 0);
    run.after(5 * SECOND_NS);
    assert_eq!(take_rounds(&mut run).len(), 1);
}

#[test]
fn a_parent_whose_command_line_was_lost_passes_on_its_service_in_either_order() {
    let (parent, mut child) = (Process::new(10, 0, UNIT), Process::new(11, 10, UNIT));
    child.origin.comm[0] = b'C';
    for events in [[parent.ends(1), child.ends(2)], [child.ends(2), parent.ends(1)]] {
        let accounts = Run::new("[[service]]\nname = 's'\ncmd = 'comm'").apply(events).after(0);
        assert_eq!(cpu_ms(&accounts), [("s Comm".into(), 2), ("s comm".into(), 1)]);
    }
}

#[test]
fn reading_the_accounts_changes_nothing() {
    let (mut run, process) = (Run::new(""), Process::new(10, 0, UNIT));
    let alive = Reading { time_ns: run.now_ns, ..process.reading(kind::ALIVE, 7) };
    let first = run.apply([process.exec("job", ""), Event::Reading(alive)]).end_sweep().after(0);
    assert_eq!((first.commands[0].running, sum(&first).cpu_ns()), (1, 7 * MS));
    assert_eq!(run.core.accounts(run.now_ns), first);
    assert_eq!(run.after(0), first);
}

#[test]
fn counters_and_samples_wait_for_the_same_late_name() {
    let (mut run, task) = (Run::new(""), Process::new(10, 0, CONTAINER));
    let created = Event::CgroupCreated { id: CONTAINER, time_ns: MS, path: path_of(CONTAINER) };
    assert_eq!(cpu_ms(&run.apply([created, task.exec("task", ""), task.ends(9)]).after(MS)), []);
    assert_eq!(run.core.labels(&task.origin, false), None);
    let guess = run.core.labels(&task.origin, true).unwrap();
    assert_eq!(&*guess.service.service_name, "docker");

    let Some(Question::ContainerName { key, .. }) = run.unanswered.pop() else {
        panic!("the name was not asked for");
    };
    let names = ContainerNames { service: Service::named("web"), ..ContainerNames::default() };
    let accounts = run.apply([Event::ContainerName { key, lookup: Lookup::Done(names) }]).after(0);
    assert_eq!(cpu_ms(&accounts), [("web task".into(), 9)]);
    assert_eq!(run.core.labels(&task.origin, false).as_ref(), Some(&accounts.commands[0].labels));
}

#[test]
fn a_command_line_that_comes_late_names_all_that_follows() {
    let (mut run, old) = (Run::new(""), Process::new(10, 0, UNIT));
    let adopted = |cpu_ms, time_ns| {
        let flags = flag::EXECED | flag::ADOPTED;
        Event::Reading(Reading { flags, time_ns, ..old.reading(kind::ALIVE, cpu_ms) })
    };
    assert_eq!(cpu_ms(&run.apply([adopted(4, SECOND_NS)]).end_sweep().after(MS)), []);
    assert!(matches!(run.unanswered[..], [Question::CommandLine { context: 10, .. }]));
    assert_eq!(cpu_ms(&run.after(2 * SECOND_NS)), [("a.service comm".into(), 4)]);

    let line = Some(CommandLine { args: b"/sbin/init\0"[..].into(), ..CommandLine::default() });
    let later = adopted(10, run.now_ns);
    let accounts =
        run.apply([Event::CommandLine { context: 10, line }, later]).end_sweep().after(0);
    assert_eq!(cpu_ms(&accounts), [("a.service comm".into(), 4), ("a.service init".into(), 6)]);
}

#[test]
fn a_rule_reaches_the_end_of_a_chain_of_any_length() {
    const DEPTH: u32 = 20_000;
    let mut run = Run::new("[[service]]\nname = 'ruled'\ncmd = 'first'");
    let chain = (10..10 + DEPTH).map(|pid| Process::new(pid, pid - 1, UNIT));
    let name = |link: Process| if link.pid == 10 { "first" } else { "link" };
    run.apply(chain.clone().map(|link| link.exec(name(link), "")));
    // The deepest ends first, so that no ancestor has been named yet.
    let accounts = run.apply(chain.rev().map(|link| link.ends(1))).after(0);
    let links = u64::from(DEPTH - 1);
    assert_eq!(cpu_ms(&accounts), [("ruled first".into(), 1), ("ruled link".into(), links)]);
}

/// What becomes of one event on its way: how many times it arrives, and where among the others.
fn fate() -> impl Strategy<Value = Vec<u16>> {
    vec(any::<u16>(), 0..3)
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    /// Only the final reading must arrive. Without its exec, a process still counts, under `comm`.
    #[test]
    fn totals_are_exact_however_events_are_dropped_repeated_and_reordered(
        processes in vec((0..4u8, 3..500u64, [fate(), fate(), fate(), fate(), fate()], any::<u16>()), 1..12),
        sweeps in vec(any::<u16>(), 0..8),
        max_series in 2..8usize,
        execs_come_first: bool,
    ) {
        let (mut arrivals, mut truth) = (Vec::new(), BTreeMap::new());
        for (pid, (name, cpu_ms, mut fates, last)) in (10..).zip(processes.clone()) {
            let process = Process::new(pid, pid - 1, UNIT);
            *truth.entry(format!("a.service job{name}")).or_insert(0) += cpu_ms;
            let mut events = [(kind::ALIVE, 1), (kind::ALIVE, cpu_ms / 2), (kind::EXIT, cpu_ms - 1), (kind::FINAL, cpu_ms)]
                .map(|(kind, cpu_ms)| Event::Reading(process.reading(kind, cpu_ms)))
                .to_vec();
            events.push(process.exec(&format!("job{name}"), ""));
            fates[3].push(last);
            if execs_come_first {
                arrivals.push((None, events.pop()));
            }
            for (event, places) in events.into_iter().zip(fates) {
                arrivals.extend(places.into_iter().map(|place| (Some(place), Some(event.clone()))));
            }
        }
        arrivals.extend(sweeps.into_iter().map(|place| (Some(place), None)));
        arrivals.sort_by_key(|(place, _)| *place);

        let max_series = if execs_come_first { 500 } else { max_series };
        let (mut run, mut last) = (Run::new(&format!("[series]\nmax = {max_series}")), Totals::default());
        for (_, event) in arrivals {
            match event {
                Some(event) => run.apply([event]),
                None => run.end_sweep(),
            };
            let now = sum(&run.after(MS));
            prop_assert_eq!(last.since(&now), Totals::default(), "a counter fell");
            last = now;
        }
        let (count, all_ms) = (processes.len() as u64, truth.values().sum::<u64>());
        prop_assert_eq!(
            (last.cpu_ns(), last.minor_faults, last.cpu_wait_ns, last.starts, last.exit_count()),
            (all_ms * MS, all_ms, all_ms, count, count)
        );
        if execs_come_first {
            prop_assert_eq!(cpu_ms(&run.after(0)), Vec::from_iter(truth));
        }
    }
}

#[test]
fn the_core_names_no_probe_file_thread_or_clock() {
    const FORBIDDEN: [&str; 9] = [
        "source::",
        "aya::",
        "rustix",
        "libc",
        "fs::",
        "File",
        "thread::",
        "Instant",
        "SystemTime",
    ];
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let parts = ["model", "naming", "ledger", "analysis", "incident", "engine/core.rs"];
    let entries = parts.iter().flat_map(|part| walkdir::WalkDir::new(source.join(part)));
    for file in entries.map(Result::unwrap).filter(|entry| entry.file_type().is_file()) {
        let text = std::fs::read_to_string(file.path()).unwrap();
        let code = text.split("#[cfg(test)]").next().unwrap().lines();
        for line in code.filter(|line| !line.trim_start().starts_with("//")) {
            let is_used = |word: &&str| {
                line.match_indices(word).any(|(at, _)| !line[..at].ends_with(char::is_alphanumeric))
            };
            assert_eq!(
                FORBIDDEN.into_iter().find(is_used),
                None,
                "{}: {line}",
                file.path().display()
            );
        }
    }
}
