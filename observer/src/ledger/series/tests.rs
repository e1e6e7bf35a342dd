use super::*;
use proptest::prelude::*;

const MS: u64 = 1_000_000;

fn series(config: &str) -> Series {
    let mut series = Series::default();
    series.configure(Arc::new(Config::parse(config).unwrap()));
    series
}

fn labels(service: &str, cmd: &str) -> Arc<Labels> {
    Arc::new(Labels { service: Service::named(service), cmd: cmd.into(), ..Labels::default() })
}

fn cpu(user_ns: u64) -> Totals {
    Totals { user_ns, ..Totals::default() }
}

fn cpu_of(series: &mut Series, reader: Option<Reader>, cmd: &str, now_ns: u64) -> Option<u64> {
    let rows = series.report(reader, now_ns).0;
    rows.iter().find(|row| *row.labels.cmd == *cmd).map(|row| row.totals.cpu_ns())
}

#[test]
fn junk_does_not_starve_heavy_commands() {
    let mut series = series("");
    for junk in 0..20_000 {
        series.credit(&labels("a", &junk.to_string()), &cpu(MS), 0, 1);
    }
    // Far more than the reserve, one a second, with a scrape every 15 s.
    for second in 1..300 {
        let (name, now_ns) = (format!("heavy-{second}"), second * SECOND_NS);
        for _ in 0..5 {
            series.credit(&labels("a", &name), &cpu(SECOND_NS), 0, now_ns);
        }
        series.maintain(now_ns);
        let reader = (second % 15 == 0).then_some(Reader::Other);
        assert!(cpu_of(&mut series, reader, &name, now_ns).is_some(), "{name} has no series");
        assert!(series.rows.len() <= 500);
    }
}

#[test]
fn a_scraper_sees_zero_then_the_value_before_a_series_expires() {
    let mut series = series("[series]\nexpire_after = '1s'");
    let (first, second) = (Some(Reader::Scraper(1)), Some(Reader::Scraper(2)));
    for (reader, at) in [(first, 1), (second, 1), (first, 16), (second, 16)] {
        series.report(reader, at * SECOND_NS);
    }
    series.credit(&labels("a", "once"), &cpu(7), 0, 17 * SECOND_NS);
    let visits = [(None, 7), (first, 0), (first, 7), (second, 0), (second, 7)];
    for (at, (reader, expected)) in (25..).zip(visits) {
        series.maintain(at * SECOND_NS);
        assert_eq!(cpu_of(&mut series, reader, "once", at * SECOND_NS), Some(expected));
    }
    series.maintain(35 * SECOND_NS);
    assert_eq!(cpu_of(&mut series, first, "once", 35 * SECOND_NS), None);
}

#[test]
fn a_label_has_at_most_its_max_values() {
    let mut series = series("[[label]]\nname = 'm'\nenv = 'M'\nmax_values = 2");
    for value in ["a", "b", "c", "d", "a"] {
        let extra = [("m".into(), value.into())].into();
        series.credit(&Arc::new(Labels { extra, ..Labels::default() }), &cpu(1), 0, 1);
    }
    let rows = series.report(None, 2).0;
    let seen: Vec<_> =
        rows.iter().map(|row| (&*row.labels.extra["m"], row.totals.user_ns)).collect();
    assert_eq!(seen, [("a", 2), ("b", 1), ("other", 2)]);
}

#[test]
fn a_peak_is_forgotten_after_a_few_minutes() {
    let mut series = series("");
    series.credit(&labels("a", "big"), &cpu(1), 4096, 1);
    let peaks = (1..=5).map(|minute| {
        series.maintain(minute * PERIOD_NS);
        series.report(None, minute * PERIOD_NS).0[0].max_rss_bytes
    });
    assert_eq!(peaks.collect::<Vec<_>>(), [Some(4096), Some(4096), Some(4096), Some(4096), None]);
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn the_limit_holds_and_a_reader_sees_all_credit(
        max in 2..40usize,
        credits in prop::collection::vec((0..12u8, 0..40u8, 0..2 * SECOND_NS, 0..8u8), 0..300),
    ) {
        let mut series = series(&format!("[series]\nmax = {max}\nexpire_after = '5s'"));
        let mut last_seen = HashMap::<(Arc<Labels>, u64), u64>::default();
        let (mut truth, mut now_ns) = (0, 0);
        let name = |n: u8| if n == 0 { OTHER.to_owned() } else { n.to_string() };
        for (service, cmd, cpu_ns, then) in credits.into_iter().chain([(0, 0, 0, 0)]) {
            now_ns += SECOND_NS / 2;
            truth += cpu_ns;
            series.credit(&labels(&name(service), &name(cmd)), &cpu(cpu_ns), 0, now_ns);
            series.maintain(now_ns);
            prop_assert!(series.rows.len() <= max);
            if then == 0 {
                for row in series.report(Some(Reader::Other), now_ns).0 {
                    let before = last_seen.insert((row.labels, row.born_ns), row.totals.user_ns);
                    prop_assert!(before.unwrap_or(0) <= row.totals.user_ns);
                }
            }
        }
        prop_assert_eq!(last_seen.values().sum::<u64>(), truth);
    }
}
