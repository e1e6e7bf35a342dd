//! What a report says, as tables. The text and the page show the same ones.

use super::Report;
use crate::{
    analysis::services::{self, command_of, name_of},
    export::mask::masked,
    model::{CommandRow, Name, ProcessRow, Ranked, SECOND_NS, Totals, seconds, shown_value},
    text::{self, times},
};
use foldhash::HashMap;
use std::{cmp::Reverse, collections::BTreeMap};

const LONG: usize = 8;
const SHORT: usize = 5;
/// So much of a window may have no record, because its last interval has not ended.
const UNREMARKED_NS: u64 = 30 * SECOND_NS;

/// Its cells are hostile.
pub struct Section {
    pub title: String,
    /// So many columns of names come first, and then figures. A title in lower case marks a last
    /// column of free text.
    pub name_columns: usize,
    pub titles: Vec<&'static str>,
    pub rows: Vec<Vec<String>>,
    pub note: Option<String>,
}

impl Section {
    fn new(
        title: &str,
        name_columns: usize,
        titles: &[&'static str],
        rows: impl Iterator<Item = Vec<String>>,
    ) -> Self {
        Self {
            title: title.to_owned(),
            name_columns,
            titles: titles.to_vec(),
            rows: rows.collect(),
            note: None,
        }
    }

    /// Keeps the first `count` rows, and says how many more there are.
    fn first(mut self, count: usize) -> Self {
        self.note =
            (self.rows.len() > count).then(|| format!("and {} more", self.rows.len() - count));
        self.rows.truncate(count);
        self
    }

    /// Drops the columns that say nothing in any row.
    fn without_blanks(mut self) -> Self {
        for at in (self.name_columns..self.titles.len()).rev() {
            if self.rows.iter().all(|row| matches!(&*row[at], "" | "-")) {
                self.titles.remove(at);
                self.rows.iter_mut().for_each(|row| drop(row.remove(at)));
            }
        }
        self
    }

    pub fn has_free_text(&self) -> bool {
        self.titles.last().is_some_and(|title| title.starts_with(char::is_lowercase))
    }
}

fn unless_zero(amount: u64, show: impl Fn(u64) -> String) -> String {
    if amount == 0 { "-".to_owned() } else { show(amount) }
}

fn duration(ns: u64) -> String {
    unless_zero(ns, text::duration)
}

fn size(bytes: u64) -> String {
    unless_zero(bytes, |bytes| text::bytes(bytes as f64))
}

fn count(count: u64) -> String {
    unless_zero(count, |count| text::count(count as f64))
}

fn share(part: u64, whole: u64) -> String {
    format!("{:.1}%", 100.0 * part as f64 / whole.max(1) as f64)
}

fn pairs<'a>(
    values: impl IntoIterator<Item = (&'a Name, &'a Name)>,
) -> impl Iterator<Item = String> {
    values.into_iter().map(|(name, value)| format!("{name}={value}"))
}

const USAGE: [&str; 7] = ["CPU", "SHARE", "RUNS", "FAILED", "WAIT", "PEAK", "IO"];

impl Report {
    pub(super) fn title(&self) -> String {
        let host = &self.total.host.name;
        let subject = self
            .filter
            .0
            .as_ref()
            .map_or(host.to_string(), |service| format!("{service} on {host}"));
        format!("{subject}, {}", times::span(self.total.span))
    }

    /// With the day, if the window has more than one.
    pub(super) fn time(&self, unix_ns: u64) -> String {
        let [first, last] =
            [self.total.span.since_ns, self.total.span.until_ns].map(|at| times::local(at, "%F"));
        times::local(unix_ns, if first == last { "%T" } else { "%b %d %T" })
    }

    /// A few sentences about the whole.
    pub(super) fn summary(&self) -> Vec<String> {
        let (frame, all) = (&self.frame, &self.frame.all);
        let cores = |cpu_ns: u64, elapsed_ns: u64| cpu_ns as f64 / elapsed_ns.max(1) as f64;
        let mut cpu = format!("CPU: {:.2} cores on average", cores(all.cpu_ns(), frame.elapsed_ns));
        // A scrap of an interval says nothing of a peak.
        let points = self.course.points.iter().filter(|point| point.elapsed_ns >= SECOND_NS / 2);
        let peak = points
            .map(|it| (cores(it.cpu_ns, it.elapsed_ns), it.span.since_ns))
            .max_by(|a, b| a.0.total_cmp(&b.0));
        cpu.extend(peak.map(|(cores, at)| format!(", and {cores:.2} at {}", self.time(at))));
        cpu.extend(
            frame.host_cpu.map(|(cpus, busy)| format!("; the host used {busy:.2} of {cpus}")),
        );
        let mut lines = vec![cpu + if frame.scoped { " (recorded with --cgroup)" } else { "" }];

        let stalls = ["CPU", "memory", "I/O"].into_iter().enumerate().filter_map(|(at, name)| {
            let points =
                self.course.points.iter().filter(|point| point.elapsed_ns >= SECOND_NS / 2);
            let shares = points.filter_map(|it| {
                Some(it.pressure[at].waiting_us? as f64 * 1e3 / it.elapsed_ns as f64)
            });
            let mean = frame.host_pressure[at][0]?;
            Some(format!(
                "{name} {:.1}% (peak {:.0}%)",
                mean * 100.0,
                shares.fold(mean, f64::max).min(1.0) * 100.0
            ))
        });
        let stalls: Vec<String> = stalls.collect();
        lines.extend(
            (!stalls.is_empty()).then(|| format!("Pressure on the host: {}", stalls.join(", "))),
        );
        let [_, errors, signals, oom] = all.exits.map(|count| text::count(count as f64));
        lines.push(format!(
            "Processes: {} started; {errors} ended in an error, {signals} by a signal and {oom} for want of memory",
            text::count(all.starts as f64)
        ));
        let losses: Vec<String> =
            self.total.losses.iter().map(|(reason, count)| format!("{count} {reason}")).collect();
        lines.extend((!losses.is_empty()).then(|| format!("Detail lost: {}", losses.join(", "))));
        if self.asked.len_ns() > self.total.span.len_ns() + UNREMARKED_NS {
            lines.push(format!("There is no record of the rest of {}", times::span(self.asked)));
        }
        if self.before.is_none() {
            lines.push("To see what rose, give a --since that has some record before it".into());
        }
        lines
    }

    /// Those that have anything to say.
    pub(super) fn sections(&self) -> Vec<Section> {
        let mut sections =
            vec![self.services(), self.commands(), self.rises(), self.waiting(), self.kills()];
        sections.extend([self.failures(), self.processes(), self.requests()]);
        sections.extend(self.fields().chain([self.gaps()]));
        sections.retain(|section| !section.rows.is_empty());
        sections.into_iter().map(Section::without_blanks).collect()
    }

    fn usage(&self, names: &[String], totals: &Totals, peak_bytes: u64) -> Vec<String> {
        let cpu_ns = totals.cpu_ns();
        let figures = [
            duration(cpu_ns),
            share(cpu_ns, self.frame.all.cpu_ns()),
            count(totals.starts.max(totals.exit_count())),
            count(totals.failures()),
            duration(totals.cpu_wait_ns.saturating_add(totals.io_wait_ns)),
            size(peak_bytes),
            size(totals.io_bytes()),
        ];
        [names, &figures].concat()
    }

    fn by_cpu(&self) -> Vec<&CommandRow> {
        let mut rows: Vec<&CommandRow> = self.total.commands.iter().collect();
        rows.sort_by_key(|row| Reverse(row.totals.cpu_ns()));
        rows
    }

    fn services(&self) -> Section {
        let mut sums = BTreeMap::<String, (Totals, u64)>::new();
        for row in &self.total.commands {
            let (totals, peak_bytes) = sums.entry(name_of(&row.labels.service)).or_default();
            totals.add(&row.totals);
            *peak_bytes = row.max_rss_bytes.unwrap_or(0).max(*peak_bytes);
        }
        let mut sums = Vec::from_iter(sums);
        sums.sort_by_key(|(_, (totals, _))| Reverse(totals.cpu_ns()));
        let rows =
            sums.into_iter().map(|(name, (totals, peak))| self.usage(&[name], &totals, peak));
        Section::new("Top services", 1, &[&["SERVICE"][..], &USAGE].concat(), rows).first(SHORT)
    }

    fn commands(&self) -> Section {
        let rows = self.by_cpu().into_iter().map(|row| {
            let names = [command_of(&row.labels), name_of(&row.labels.service)];
            self.usage(&names, &row.totals, row.max_rss_bytes.unwrap_or(0))
        });
        Section::new("Top commands", 2, &[&["COMMAND", "SERVICE"][..], &USAGE].concat(), rows)
            .first(LONG)
    }

    /// The commands whose rate of CPU use rose, most first, each with its usage in the window before.
    pub(super) fn risers(&self) -> Vec<(&CommandRow, Totals)> {
        let Some(before) = &self.before else { return Vec::new() };
        let earlier: HashMap<_, _> =
            before.commands.iter().map(|row| (&row.labels, row.totals)).collect();
        let rise = |(row, before_totals): &(&CommandRow, Totals)| {
            self.frame.per_second(row.totals.cpu_ns())
                - before_totals.cpu_ns() as f64 / seconds(before.elapsed_ns.max(1))
        };
        let rows = self
            .total
            .commands
            .iter()
            .map(|row| (row, earlier.get(&row.labels).copied().unwrap_or_default()));
        // By a thousandth of a core, and by a tenth of what it uses now.
        let has_risen = |it: &(&CommandRow, Totals)| {
            rise(it) >= (self.frame.per_second(it.0.totals.cpu_ns()) / 10.0).max(1e6)
        };
        let mut rows: Vec<_> = rows.filter(has_risen).collect();
        rows.sort_by(|a, b| rise(b).total_cmp(&rise(a)));
        rows
    }

    fn rises(&self) -> Section {
        let before_ns = self.before.as_ref().map_or(0, |before| before.elapsed_ns);
        let rows = self.risers().into_iter().map(|(row, before)| {
            let sides = [(before, before_ns), (row.totals, self.total.elapsed_ns)];
            let cpu = sides.map(|(totals, elapsed_ns)| share(totals.cpu_ns(), elapsed_ns));
            let starts = sides
                .map(|(totals, ns)| text::count(totals.starts as f64 * 60.0 / seconds(ns.max(1))));
            [[command_of(&row.labels), name_of(&row.labels.service)], cpu, starts].concat()
        });
        let title = format!(
            "What rose most against the {} before (100% is one core)",
            text::duration(before_ns)
        );
        Section::new(
            &title,
            2,
            &["COMMAND", "SERVICE", "CPU WAS", "CPU IS", "RUNS/MIN WAS", "RUNS/MIN IS"],
            rows,
        )
        .first(SHORT)
    }

    fn waiting(&self) -> Section {
        let sums = services::sums(&self.frame);
        let mut rows = Vec::new();
        for (service, sum) in sums.iter().filter(|(_, sum)| !sum.only_hosts_others()) {
            let mut spells: Vec<_> =
                self.course.spells.iter().filter(|spell| spell.service == *service).collect();
            spells.sort_by_key(|spell| Reverse(spell.duration_ns));
            let waited_ns = sum.interval.cpu_wait_ns.saturating_add(sum.interval.io_wait_ns);
            if spells.is_empty() && waited_ns < self.total.elapsed_ns / 100 {
                continue;
            }
            let stalled = |at: usize| {
                duration(
                    sum.pressure
                        .and_then(|it| it.since_start[at].waiting_us)
                        .unwrap_or(0)
                        .saturating_mul(1000),
                )
            };
            let fill = sum.quotas.and_then(|it| it.now.memory_worst_ratio);
            let why = spells.iter().map(|it| {
                format!(
                    "{} for {} from {}",
                    it.cause.describe(),
                    text::duration(it.duration_ns),
                    self.time(it.since_ns)
                )
            });
            let cells = vec![
                services::linked_name_of(service, &sum.runs_in),
                duration(sum.interval.cpu_wait_ns),
                duration(sum.quotas.map_or(0, |it| it.throttled_ns)),
                duration(sum.interval.io_wait_ns),
                stalled(2),
                stalled(1),
                fill.map_or("-".to_owned(), |fill| format!("{:.0}%", fill * 100.0)),
                why.collect::<Vec<_>>().join("; "),
            ];
            let gravest = spells.iter().map(|spell| spell.cause).min();
            rows.push(((gravest.is_none(), gravest, Reverse(waited_ns)), cells));
        }
        rows.sort();
        let titles = [
            "SERVICE",
            "CPU WAIT",
            "THROTTLED",
            "IO WAIT",
            "IO STALL",
            "MEM STALL",
            "PEAK FILL",
            "why",
        ];
        Section::new("Who waited", 1, &titles, rows.into_iter().map(|(_, cells)| cells)).first(LONG)
    }

    /// All that tells a process from others of its command.
    fn describe(&self, row: &ProcessRow) -> String {
        let parent =
            if row.parent_cmd.is_empty() { String::new() } else { format!("{}/", row.parent_cmd) };
        let mut facts = vec![
            format!("pid={}", row.process.pid),
            format!("parent={parent}{}", row.process.ppid),
        ];
        facts.extend(row.user_or_uid().map(|user| format!("user={user}")));
        facts.extend(
            pairs(&row.identity.fields)
                .chain(row.identity.request_id.iter().map(|id| format!("request={id}"))),
        );
        facts.extend(
            (self.with_args && !row.args.is_empty())
                .then(|| format!("args: {}", text::command_line(&masked(&row.args)))),
        );
        facts.join(" ")
    }

    fn process_section<'a>(
        &self,
        title: &str,
        rows: impl Iterator<Item = (&'a ProcessRow, u64)>,
    ) -> Section {
        let rows = rows.map(|(row, cpu_ns)| {
            vec![
                self.time(row.end_ns()),
                command_of(row.labels()),
                name_of(&row.labels().service),
                row.process.exit.map_or("running".to_owned(), |exit| exit.describe()),
                duration(cpu_ns),
                duration(row.process.usage.real_ns),
                size(row.process.memory_bytes()),
                self.describe(row),
            ]
        });
        Section::new(
            title,
            4,
            &["TIME", "COMMAND", "SERVICE", "STATUS", "CPU", "LIFE", "MEM", "process"],
            rows,
        )
    }

    fn kills(&self) -> Section {
        let is_killed =
            |row: &&ProcessRow| row.process.exit.is_some_and(|exit| exit.signal().is_some());
        let mut killed: Vec<&ProcessRow> = self.total.kept.exits.iter().filter(is_killed).collect();
        // The first of each command and signal comes before the second of any.
        let mut seen = HashMap::<_, usize>::default();
        killed.sort_by_cached_key(|row| {
            let earlier =
                seen.entry((row.labels(), row.process.exit.map(|exit| exit.status))).or_default();
            *earlier += 1;
            let gravity = row.process.exit.map_or(0, |exit| exit.gravity());
            (
                !row.process.exit.is_some_and(|exit| exit.oom) && *earlier > 1,
                Reverse(gravity),
                *earlier,
            )
        });
        let [.., signals, oom] = self.frame.all.exits;
        let mut section = self.process_section(
            "Kills",
            killed.into_iter().take(LONG).map(|it| (it, it.process.usage.cpu_ns())),
        );
        let more = signals.saturating_add(oom).saturating_sub(section.rows.len() as u64);
        section.note = (more > 0).then(|| {
            format!(
                "and {more} more; `observer events --failed --since` lists those that were kept"
            )
        });
        section
    }

    fn failures(&self) -> Section {
        let errors = |row: &CommandRow| row.totals.exits[observer_common::Outcome::Error as usize];
        let mut failing: Vec<&CommandRow> =
            self.total.commands.iter().filter(|row| errors(row) > 0).collect();
        failing.sort_by_key(|row| Reverse(errors(row)));
        let rows = failing.into_iter().map(|row| {
            let mut exits =
                self.total.kept.exits.iter().rev().filter(|it| *it.labels() == row.labels);
            let example = exits.find_map(|it| {
                let exit =
                    it.process.exit.filter(|exit| exit.code().is_some_and(|code| code != 0))?;
                Some(format!(
                    "{} {} {}",
                    self.time(exit.time_ns),
                    exit.describe(),
                    self.describe(it)
                ))
            });
            let figures = [
                count(errors(row)),
                share(errors(row), row.totals.exit_count()),
                example.unwrap_or_default(),
            ];
            [command_of(&row.labels), name_of(&row.labels.service)]
                .into_iter()
                .chain(figures)
                .collect()
        });
        Section::new(
            "Failures",
            2,
            &["COMMAND", "SERVICE", "ERRORS", "OF RUNS", "for example"],
            rows,
        )
        .first(SHORT)
    }

    fn processes(&self) -> Section {
        let kept = &self.total.kept;
        let ended = kept.exits.iter().map(|row| (row, row.process.usage.cpu_ns()));
        let mut rows: Vec<_> =
            ended.chain(kept.running.iter().map(|(row, cpu_ns)| (row, *cpu_ns))).collect();
        rows.sort_by_key(|(_, cpu_ns)| Reverse(*cpu_ns));
        self.process_section("Heaviest processes", rows.into_iter().take(SHORT))
    }

    fn requests(&self) -> Section {
        let rows = self.total.kept.requests.iter().take(SHORT).map(|row| {
            let (request, usage) = (&row.request, &row.cost.usage);
            let id =
                Some(&request.id).filter(|id| !id.is_empty()).map(|id| format!("request={id}"));
            vec![
                self.time(row.time_ns),
                request.service_name.to_string(),
                row.heaviest.to_string(),
                duration(usage.cpu_ns()),
                duration(usage.real_ns),
                count(usage.starts),
                count(usage.failures()),
                id.into_iter().chain(pairs(&request.values)).collect::<Vec<_>>().join(" "),
            ]
        });
        let titles = ["TIME", "SERVICE", "HEAVIEST", "CPU", "WALL", "RUNS", "FAILED", "request"];
        let is_withheld = self.total.kept.requests.iter().all(|row| row.request.id.is_empty());
        let note = "the daemon serves ids only with serve_ids, and fields only with serve";
        Section {
            note: is_withheld.then(|| note.into()),
            ..Section::new("Heaviest requests", 3, &titles, rows)
        }
    }

    fn fields(&self) -> impl Iterator<Item = Section> {
        self.total.fields.iter().map(|field| {
            let is_shown = |(at, it): &(usize, &Ranked)| *at < SHORT || it.value.is_empty();
            let rows = field.cpu_ns.rows().enumerate().filter(is_shown).map(|(_, ranked)| {
                let io = field.io_bytes.rows().find(|it| it.value == ranked.value);
                vec![
                    ranked.commands.first().map(|it| it.labels.command()).unwrap_or_default(),
                    duration(ranked.weight),
                    share(ranked.weight, field.cpu_ns.whole()),
                    size(io.map_or(0, |it| it.weight)),
                    shown_value(&ranked.value).to_owned(),
                ]
            });
            Section::new(
                &format!("Heaviest values of {}", field.name),
                1,
                &["TOP COMMAND", "CPU", "SHARE", "IO", "value"],
                rows,
            )
        })
    }

    fn gaps(&self) -> Section {
        let rows = self.course.gaps.iter().map(|gap| {
            let why = gap.reason.as_deref().unwrap_or("nothing was recorded").to_owned();
            vec![
                self.time(gap.span.since_ns),
                self.time(gap.span.until_ns),
                text::duration(gap.span.len_ns()),
                why,
            ]
        });
        Section::new("Gaps", 2, &["FROM", "TO", "LENGTH", "why"], rows).first(LONG)
    }
}
