//! The store and the reader together, on made-up intervals.

use super::{
    Archive, Reader,
    file_name::FileName,
    store::{Record, Store},
};
use crate::{
    config,
    model::{
        CommandRow, Cost, Exit, FieldRanking, Host, HostCpu, Identity, Incident, Kept, Labels,
        Period, Process, ProcessRow, Quotas, Ranked, RankedCommand, Ranking, Request, RequestRow,
        SECOND_NS, SampleFilter, Seek, Service, ServiceFilter, ServiceRow, Span, Stall, Totals,
        Waits, Window, made_up,
    },
};
use bytesize::ByteSize;
use proptest::{collection::vec, prelude::*};
use std::{fs, path::PathBuf, sync::Arc, time::Duration};

/// 2026-12-26 02:00 UTC.
const START: u64 = 1_798_250_400;

fn span(since: u64, until: u64) -> Span {
    Span { since_ns: (START + since) * SECOND_NS, until_ns: (START + until) * SECOND_NS }
}

fn labels(cmd: &str) -> Arc<Labels> {
    Arc::new(Labels { service: Service::named("a"), cmd: cmd.into(), ..Labels::default() })
}

fn busy(cmd: &str, user_us: u64) -> CommandRow {
    CommandRow {
        labels: labels(cmd),
        totals: Totals { user_ns: user_us * 1000, ..Totals::default() },
        ..<_>::default()
    }
}

fn asleep(cmd: &str, seconds: u64) -> CommandRow {
    let totals = Totals { real_ns: seconds * SECOND_NS, ..Totals::default() };
    CommandRow {
        totals,
        running: 1,
        resident_bytes: 4096,
        max_rss_bytes: Some(4096),
        ..busy(cmd, 0)
    }
}

struct Fixture {
    folder: tempfile::TempDir,
    store: Store,
    settings: config::History,
    monotonic_ns: u64,
    /// Stored with each interval.
    incidents: Vec<Incident>,
}

impl Fixture {
    fn new() -> Self {
        // In memory, since every interval is synced.
        let folder = tempfile::tempdir_in("/dev/shm").unwrap();
        Self {
            store: Store::new(folder.path()),
            folder,
            settings: <_>::default(),
            monotonic_ns: 0,
            incidents: Vec::new(),
        }
    }

    fn try_write(&mut self, period: Period, is_last: bool) -> anyhow::Result<()> {
        self.monotonic_ns += period.elapsed_ns;
        self.store.write(Record {
            period,
            incidents: self.incidents.clone(),
            monotonic_ns: self.monotonic_ns,
            settings: self.settings,
            is_last,
        })
    }

    fn write(&mut self, span: Span, commands: Vec<CommandRow>) {
        self.try_write(
            Period { span, elapsed_ns: span.len_ns(), commands, ..<_>::default() },
            false,
        )
        .unwrap();
    }

    /// One interval for each of these hours, and so one file.
    fn with_hours(hours: u64) -> Self {
        let mut fixture = Self::new();
        (0..hours).for_each(|hour| {
            fixture.write(span(hour * 3600, (hour + 1) * 3600), vec![busy("job", 7)])
        });
        fixture
    }

    fn restart(&mut self) {
        self.store = Store::new(self.folder.path());
    }

    fn reader(&self) -> Reader {
        Reader::new(self.folder.path(), None)
    }

    fn window(&self, span: Span) -> anyhow::Result<Window> {
        self.reader().window(span, &ServiceFilter(None))
    }

    fn files(&self) -> Vec<PathBuf> {
        let names = FileName::list(self.folder.path()).unwrap();
        names.iter().map(|name| self.folder.path().join(name.to_string())).collect()
    }

    fn bytes(&self) -> u64 {
        fs::read_dir(self.folder.path())
            .unwrap()
            .map(|entry| entry.unwrap().metadata().unwrap().len())
            .sum()
    }
}

/// Every counter has a value of its own, so one that has no column is noticed.
fn every_counter() -> Totals {
    let mut counters = serde_json::to_value(Totals::default()).unwrap();
    for (value, number) in counters.as_object_mut().unwrap().values_mut().zip(1u64..) {
        *value = if value.is_array() {
            serde_json::json!([91, 92, 93, 94])
        } else {
            (number * 64_000).into()
        };
    }
    serde_json::from_value(counters).unwrap()
}

#[test]
fn an_interval_reads_back_as_it_was_written() {
    let hostile = "'); DROP TABLE usage; --\n\u{0}";
    let extra = [("method".into(), hostile.into())].into();
    let service =
        Service { service_name: "s".into(), k8s_namespace: "n".into(), k8s_container: "c".into() };
    let labels = Arc::new(Labels {
        service: service.clone(),
        cmd: hostile.into(),
        subcmd: "x".into(),
        extra,
    });
    let (span, totals) = (span(0, 10), every_counter());
    let usage = Totals { starts: 0, exits: [0; 4], ended_cpu_ns: 0, lifetime_ns: 0, ..totals };
    let fields = [("repo".into(), hostile.into())].into();
    let running = ProcessRow {
        process: Process {
            pid: 7,
            ppid: 6,
            start_ns: span.since_ns,
            usage,
            resident_bytes: 8192,
            ..<_>::default()
        },
        identity: Identity {
            labels: labels.clone(),
            fields,
            request_id: Some("r1".into()),
            ..<_>::default()
        }
        .into(),
        uid: Some(33),
        user: "www".into(),
        parent_cmd: "sh".into(),
        args: b"git\0--token=***\0"[..].into(),
    };
    let exit = Some(Exit { time_ns: running.end_ns(), status: 9, oom: true });
    let ended = ProcessRow {
        process: Process { exit, resident_bytes: 0, peak_bytes: 4096, ..running.process },
        ..running.clone()
    };
    let request = RequestRow {
        time_ns: span.until_ns,
        request: Request::of(&running.identity),
        cost: Cost {
            usage: Totals { ended_cpu_ns: 0, lifetime_ns: 0, ..totals },
            peak_bytes: 2048,
        },
        heaviest: "git gc".into(),
        is_partial: true,
    };
    let mut pressure =
        [1, 3, 5, 7].map(|us| Stall { waiting_us: Some(us), stalled_us: Some(us + 1) });
    pressure[3].waiting_us = None;
    let ranking = |commands: Vec<RankedCommand>| Ranking {
        total: 9000,
        max_error: 1000,
        no_value: Ranked { value: "".into(), weight: 7000, commands: commands.clone() },
        values: vec![Ranked { value: hostile.into(), weight: 5000, commands }],
    };
    let period = Period {
        span,
        elapsed_ns: 9 * SECOND_NS,
        host: Host { name: "host".into(), boot_id: "boot".into() },
        scoped: true,
        waits: Waits { cpu: true, io: false },
        host_cpu: Some(HostCpu { cpus: 2, busy_ns: 3000, total_ns: 4000 }),
        host_pressure: pressure,
        losses: [("ring_full".into(), 3)].into(),
        commands: vec![CommandRow {
            labels: labels.clone(),
            totals,
            running: 2,
            threads: 3,
            blocked_threads: 1,
            resident_bytes: 8192,
            max_rss_bytes: Some(4096),
            runs_in: vec!["unit".into()],
            ..<_>::default()
        }],
        services: vec![ServiceRow {
            service,
            cgroups: 2,
            pressure,
            quotas: Quotas {
                throttled_ns: Some(5000),
                cpu_limit_cores: Some(0.25),
                memory_bytes: Some(1024),
                memory_limit_bytes: Some(2048),
                memory_worst_ratio: Some(0.5),
            },
        }],
        fields: vec![FieldRanking {
            name: "repo".into(),
            window_ns: 9 * SECOND_NS,
            cpu_ns: ranking(vec![RankedCommand { labels, weight: 4000 }]),
            io_bytes: ranking(Vec::new()),
        }],
        kept: Kept { exits: vec![ended], running: vec![(running, 6000)], requests: vec![request] },
    };
    for is_last in [false, true] {
        let mut fixture = Fixture::new();
        fixture.try_write(period.clone(), is_last).unwrap();
        assert_eq!(
            fixture.reader().interval(Seek::At, span.since_ns).unwrap(),
            Some(period.clone())
        );
    }
}

#[test]
fn a_sleeping_command_is_in_every_interval_but_takes_few_rows() {
    let mut fixture = Fixture::new();
    for second in 0..100 {
        let commands = (second < 80).then(|| asleep("idle", 1)).into_iter().chain([busy("job", 1)]);
        fixture.write(span(second, second + 1), commands.collect());
    }
    for second in 0..100 {
        let interval =
            fixture.reader().interval(Seek::At, span(second, 0).since_ns).unwrap().unwrap();
        let resident: u64 = interval.commands.iter().map(|row| row.resident_bytes).sum();
        assert_eq!(resident, if second < 80 { 4096 } else { 0 }, "{second}");
    }
    assert_eq!(fixture.window(Span::ALL).unwrap().total.all().real_ns, 80 * SECOND_NS);
    let db = rusqlite::Connection::open(&fixture.files()[0]).unwrap();
    assert_eq!(
        db.query_row("SELECT count(*) FROM commands WHERE cmd = 'idle'", [], |row| row.get(0)),
        Ok(4)
    );
}

#[test]
fn a_damaged_file_is_a_gap_and_is_set_aside() {
    let damages: [fn(&mut Vec<u8>); 4] = [
        Vec::clear,
        |it| it.truncate(it.len() / 2),
        |it| it[..100].fill(7),
        |it| it[2048..].fill(7),
    ];
    for damage in damages {
        let mut fixture = Fixture::with_hours(3);
        let (file, mut bytes) = (fixture.files().remove(1), fs::read(&fixture.files()[1]).unwrap());
        damage(&mut bytes);
        fs::write(&file, bytes).unwrap();
        for is_set_aside in [false, true] {
            let Window { total, course, .. } = fixture.window(Span::ALL).unwrap();
            assert_eq!((total.all().user_ns, course.gaps[0].span), (14_000, span(3600, 7200)));
            assert!(course.gaps[0].reason.as_ref().unwrap().contains("damaged"), "{course:?}");
            assert_eq!(file.with_extension("db.damaged").exists(), is_set_aside);
            let next = fixture.reader().interval(Seek::After, span(0, 3600).until_ns).unwrap();
            assert_eq!(next.unwrap().span, span(7200, 10_800));
            fixture.restart();
            fixture.store.open().unwrap();
        }
    }
}

#[test]
fn a_file_of_a_later_release_is_named_and_never_touched() {
    let mut fixture = Fixture::with_hours(3);
    let newer = fixture.files().remove(0);
    rusqlite::Connection::open(&newer).unwrap().execute_batch("PRAGMA user_version = 2").unwrap();
    let bytes = fs::read(&newer).unwrap();
    assert!(fixture.window(span(0, 60)).unwrap_err().to_string().contains("upgrade observer"));
    fixture.restart();
    fixture.settings.max_age = Duration::from_secs(1);
    fixture.write(span(20_000, 20_001), Vec::new());
    assert_eq!((fixture.files().len(), fs::read(&newer).unwrap()), (2, bytes));
}

#[test]
fn the_size_holds_at_every_moment_and_the_newest_is_kept() {
    let mut fixture = Fixture::new();
    fixture.settings.max_size = ByteSize::kib(512);
    for second in 0..400 {
        fixture.write(
            span(second, second + 1),
            (0..60).map(|at| busy(&format!("job-{}", second + at), 1)).collect(),
        );
        assert!(fixture.bytes() <= 512 << 10, "{} after {second}", fixture.bytes());
    }
    let Window { total, course, .. } = fixture.window(Span::ALL).unwrap();
    assert!(course.gaps.is_empty() && total.span.until_ns == span(0, 400).until_ns);
    assert!((30..400).contains(&(total.span.len_ns() / SECOND_NS)), "{:?}", total.span);

    let commands = (0..9000).map(|at| busy(&at.to_string(), 1)).collect();
    let error = fixture
        .try_write(Period { span: span(400, 401), commands, ..<_>::default() }, false)
        .unwrap_err();
    assert!(error.to_string().contains("raise max_size") && fixture.window(span(399, 400)).is_ok());
}

#[test]
fn old_files_go_but_not_at_once_for_a_clock_that_jumps_ahead() {
    let mut fixture = Fixture::with_hours(5);
    fixture.settings.max_age = Duration::from_hours(2);
    fixture.write(span(18_000, 18_010), Vec::new());
    assert_eq!(fixture.window(Span::ALL).unwrap().total.span, span(10_800, 18_010));
    fixture.write(span(90_000_000, 90_000_010), Vec::new());
    assert!(fixture.window(span(10_800, 18_010)).is_ok());
    fixture.write(span(90_000_010, 90_003_610), Vec::new());
    let error = fixture.window(span(10_800, 18_010)).unwrap_err().to_string();
    assert!(error.contains("no record of") && error.contains("history covers 2029-11-"), "{error}");
}

proptest! {
    #![proptest_config(proptest::test_runner::Config { cases: 24, ..crate::testing::seeded() })]

    /// An interval is ten seconds or two minutes long, so that hours end.
    #[test]
    fn a_window_is_exactly_its_intervals_across_blocks_files_crashes_and_clock_steps(
        intervals in vec((vec(0..1000u64, 0..4), prop_oneof![9 => Just(10u64), 1 => Just(120)], 0..150u8), 1..200),
        windows in vec((0..8000u64, 1..8000u64), 6),
    ) {
        let (mut fixture, mut now, mut written) = (Fixture::new(), 3000, Vec::new());
        for (cpu_us, seconds, mishap) in intervals {
            match mishap {
                0 => fixture.restart(),
                1 => now += 500,
                2 => now -= 200,
                _ => {}
            }
            let commands: Vec<_> = cpu_us.iter().zip(["a", "b", "c"]).map(|(us, cmd)| busy(cmd, *us)).collect();
            written.push((span(now, now + seconds), cpu_us.iter().sum::<u64>() * 1000));
            fixture.write(span(now, now + seconds), commands);
            now += seconds;
        }
        for asked in windows.into_iter().map(|(since, length)| span(since, since + length)).chain([Span::ALL]) {
            let inside: Vec<_> = written.iter().filter(|(span, _)| span.overlaps(asked)).collect();
            let Ok(Window { total, course, .. }) = fixture.window(asked) else {
                prop_assert!(inside.is_empty());
                continue;
            };
            let cpu_ns: u64 = inside.iter().map(|(_, cpu_ns)| cpu_ns).sum();
            prop_assert_eq!((total.all().user_ns, course.points.iter().map(|it| it.cpu_ns).sum()), (cpu_ns, cpu_ns));
            prop_assert_eq!(Some(total.span), inside.iter().map(|(span, _)| *span).reduce(Span::join));
            for second_ns in (total.span.since_ns..total.span.until_ns).step_by(10 * SECOND_NS as usize) {
                let moment = Span { since_ns: second_ns, until_ns: second_ns + 1 };
                let is_in_a_gap = course.gaps.iter().any(|gap| gap.span.overlaps(moment));
                prop_assert_eq!(is_in_a_gap, !inside.iter().any(|(span, _)| span.overlaps(moment)));
            }
        }
    }
}

#[test]
fn an_incident_is_read_once_in_its_last_version_from_any_window_that_it_overlaps() {
    let mut history = Fixture::new();
    for minute in 0..200 {
        let incident = Incident {
            id: 7,
            span: span(3000, minute * 60 + 60),
            is_open: minute < 190,
            ..<_>::default()
        };
        history.incidents = Vec::from_iter((50..=190).contains(&minute).then_some(incident));
        history.write(span(minute * 60, minute * 60 + 60), vec![]);
    }
    let reader = Reader::new(history.folder.path(), None);
    let found = |since, until| {
        let incidents = reader.window(span(since, until), &ServiceFilter(None)).unwrap().incidents;
        incidents.into_iter().map(|it| (it.span, it.is_open)).collect::<Vec<_>>()
    };
    for (since, until) in [(0, 3060), (5000, 5100), (11_400, 12_000)] {
        assert_eq!(found(since, until), [(span(3000, 191 * 60), false)]);
    }
    assert!(found(0, 3000).is_empty() && found(11_460, 12_000).is_empty());
}

impl Fixture {
    fn sample(&mut self, span: Span, stacks: &[(String, u64)]) {
        let origin = (&Host::default(), false);
        self.store.write_samples(&made_up::samples(span, stacks), origin, &self.settings).unwrap();
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 20, ..crate::testing::seeded() })]

    #[test]
    fn the_samples_of_a_window_are_those_of_its_slices(
        slices in vec(vec(("[ab](;[a-d]){1,6}", 1..99u64), 0..12), 12),
        (first, count) in (0..12usize, 1..12usize),
    ) {
        let (mut history, mut expected) = (Fixture::new(), std::collections::BTreeMap::new());
        for (at, stacks) in slices.iter().enumerate() {
            history.sample(span(at as u64 * 900, at as u64 * 900 + 900), stacks);
        }
        let chosen = slices.iter().skip(first).take(count).flatten().filter(|it| it.0.starts_with('a'));
        chosen.for_each(|(stack, ticks)| *expected.entry(stack.clone()).or_default() += ticks);
        let window = span(first as u64 * 900, (first + count) as u64 * 900);
        let filter = SampleFilter { cmd: Some("a".into()), ..<_>::default() };
        let samples = Reader::new(history.folder.path(), None).samples(window, &filter).unwrap();
        prop_assert_eq!(made_up::folded(&samples), expected);
    }
}

#[test]
fn samples_keep_to_their_share_and_go_before_counters_do() {
    const MAX_BYTES: u64 = 2 << 20;
    let mut history = Fixture::new();
    history.settings.max_size = ByteSize(MAX_BYTES);
    let bytes_in = |folder: PathBuf| {
        let files = walkdir::WalkDir::new(folder).into_iter().flatten();
        files
            .map(|it| it.metadata().unwrap())
            .filter(|it| it.is_file())
            .map(|it| it.len())
            .sum::<u64>()
    };
    let (folder, mut most_bytes, mut first_counters) = (history.folder.path().to_owned(), 0, 1);
    for at in 0..600 {
        let stacks: Vec<_> = (0..100).map(|it| (format!("a;main;{at}-{it:0>60}"), 1)).collect();
        history.sample(span(at, at + 1), &stacks);
        history.write(span(at, at + 1), (0..100).map(|it| busy(&it.to_string(), 9999)).collect());
        let sample_bytes = bytes_in(folder.join("profiles"));
        assert!(bytes_in(folder.clone()) <= MAX_BYTES && sample_bytes <= MAX_BYTES / 2, "{at}");
        most_bytes = sample_bytes.max(most_bytes);
        let first = FileName::list(&folder).unwrap()[0].number;
        if std::mem::replace(&mut first_counters, first) != first {
            assert!(FileName::list(&folder.join("profiles")).unwrap().len() <= 2, "{at}");
        }
    }
    assert!(most_bytes > MAX_BYTES / 3 && first_counters > 1);
    Reader::new(&folder, None).samples(span(599, 600), &<_>::default()).unwrap();
}
