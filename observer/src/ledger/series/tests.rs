use super::*;
use crate::model::Service;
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

fn cpu_of(series: &Series, cmd: &str) -> Option<u64> {
    series.report().iter().find(|row| *row.labels.cmd == *cmd).map(|row| row.totals.cpu_ns())
}

#[test]
fn junk_does_not_starve_heavy_commands() {
    let (mut series, mut fetches) = (series(""), Fetches::default());
    for junk in 0..20_000 {
        series.credit(&labels("a", &junk.to_string()), &cpu(MS), 0, 1);
    }
    // Far more than the reserve, one a second, with a scrape every 15 s.
    for second in 1..300 {
        let (name, now_ns) = (format!("heavy-{second}"), second * SECOND_NS);
        for _ in 0..5 {
            series.credit(&labels("a", &name), &cpu(SECOND_NS), 0, now_ns);
        }
        series.maintain(&fetches, now_ns);
        if second % 15 == 0 {
            fetches.last_fetch_ns = now_ns + 1;
        }
        assert!(cpu_of(&series, &name).is_some(), "{name} has no series");
        assert!(series.rows.len() <= 500);
    }
}

#[test]
fn a_label_has_at_most_its_max_values() {
    let mut series = series("[[label]]\nname = 'm'\nenv = 'M'\nmax_values = 2");
    for value in ["a", "b", "c", "d", "a"] {
        let extra = [("m".into(), value.into())].into();
        series.credit(&Arc::new(Labels { extra, ..Labels::default() }), &cpu(1), 0, 1);
    }
    let rows = series.report();
    let seen: Vec<_> =
        rows.iter().map(|row| (&*row.labels.extra["m"], row.totals.user_ns)).collect();
    assert_eq!(seen, [("a", 2), ("b", 1), ("other", 2)]);
}

#[test]
fn a_row_forgets_a_cgroup_only_once_it_runs_in_another() {
    let (mut series, labels) = (series(""), labels("a", "job"));
    let mut owners_after = |owner: Option<&str>, second: u64| {
        if let Some(owner) = owner {
            series.credit(&labels, &cpu(1), 0, second * SECOND_NS);
            let identity =
                Identity { labels: labels.clone(), runs_in: Some(owner.into()), ..<_>::default() };
            series.note_cgroup_owner(&identity, second * SECOND_NS);
        }
        series.maintain(&Fetches::default(), second * SECOND_NS);
        series.report()[0].runs_in.join(" ")
    };
    let steps = [(Some("y"), 1), (Some("x"), 2), (None, 99), (Some("x"), 100)];
    assert_eq!(steps.map(|(owner, second)| owners_after(owner, second)), ["y", "x y", "x y", "x"]);
}

#[test]
fn a_peak_is_forgotten_after_a_few_minutes() {
    let mut series = series("");
    series.credit(&labels("a", "big"), &cpu(1), 4096, 1);
    let peaks = (1..=5).map(|minute| {
        series.maintain(&Fetches::default(), minute * PERIOD_NS);
        series.report()[0].max_rss_bytes
    });
    assert_eq!(peaks.collect::<Vec<_>>(), [Some(4096), Some(4096), Some(4096), Some(4096), None]);
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn the_limit_holds_and_a_reader_and_history_see_all_credit(
        max in 2..40usize,
        credits in prop::collection::vec((0..12u8, 0..40u8, 0..2 * SECOND_NS, 0..8u8), 0..300),
        is_recorded: bool,
    ) {
        let mut series = series(&format!("[series]\nmax = {max}\nexpire_after = '5s'"));
        series.is_recorded = is_recorded;
        let take_cpu = |series: &mut Series| series.take_rises().iter().map(|row| row.totals.user_ns).sum::<u64>();
        let mut recorded = 0;
        let mut last_seen = HashMap::<(Arc<Labels>, u64), u64>::default();
        let (mut truth, mut now_ns, mut fetches) = (0, 0, Fetches::default());
        let name = |n: u8| if n == 0 { OTHER.to_owned() } else { n.to_string() };
        for (service, cmd, cpu_ns, then) in credits.into_iter().chain([(0, 0, 0, 0)]) {
            now_ns += SECOND_NS / 2;
            truth += cpu_ns;
            series.credit(&labels(&name(service), &name(cmd)), &cpu(cpu_ns), 0, now_ns);
            series.maintain(&fetches, now_ns);
            prop_assert!(series.rows.len() <= max);
            recorded += if then == 1 { take_cpu(&mut series) } else { 0 };
            if then == 0 {
                fetches.last_fetch_ns = now_ns + 1;
                for row in series.report() {
                    let before = last_seen.insert((row.labels, row.born_ns), row.totals.user_ns);
                    prop_assert!(before.unwrap_or(0) <= row.totals.user_ns);
                }
            }
        }
        prop_assert_eq!(last_seen.values().sum::<u64>(), truth);
        prop_assert!(!is_recorded || recorded + take_cpu(&mut series) == truth);
    }
}
