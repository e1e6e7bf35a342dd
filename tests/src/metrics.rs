//! A parsed `/metrics` page.

use std::{
    collections::BTreeMap,
    io::Write,
    process::{Command, Stdio},
};

const CPU: &str = "command_cpu_seconds_total";
const EXITS: &str = "command_exits_total";

#[derive(Clone, Debug)]
pub struct Sample {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub value: f64,
}

/// Labels that a sample must have.
pub type Filter<'a> = &'a [(&'a str, &'a str)];

pub struct Metrics {
    pub text: String,
    pub samples: Vec<Sample>,
}

fn parse(line: &str) -> Option<Sample> {
    let (series, value) = line.rsplit_once(' ')?;
    let (name, mut rest) = series.split_once('{').unwrap_or((series, ""));
    let mut labels = BTreeMap::new();
    while let Some((label, quoted)) = rest.split_once("=\"") {
        let (mut chars, mut value) = (quoted.chars(), String::new());
        loop {
            value.push(match chars.next()? {
                '"' => break,
                '\\' => chars.next().map(|escaped| if escaped == 'n' { '\n' } else { escaped })?,
                plain => plain,
            });
        }
        labels.insert(label.trim_start_matches(',').to_owned(), value);
        rest = chars.as_str();
    }
    Some(Sample { name: name.to_owned(), labels, value: value.parse().ok()? })
}

impl Metrics {
    pub fn parse(text: String) -> Self {
        let lines = text.split_terminator('\n').filter(|line| !line.starts_with('#'));
        let samples =
            lines.map(|line| parse(line).unwrap_or_else(|| panic!("bad line: {line}"))).collect();
        Self { text, samples }
    }

    /// `name` is without `observer_`.
    pub fn select<'a>(
        &'a self,
        name: &'a str,
        filter: Filter<'a>,
    ) -> impl Iterator<Item = &'a Sample> {
        self.samples.iter().filter(move |sample| {
            let label = |name: &str| sample.labels.get(name).map_or("", String::as_str);
            sample.name.strip_prefix("observer_") == Some(name)
                && filter.iter().all(|(name, value)| label(name) == *value)
        })
    }

    /// `None` if no series matches. For waits; an assertion uses [`Self::sum`].
    pub fn try_sum(&self, name: &str, filter: Filter) -> Option<f64> {
        self.select(name, filter).map(|sample| sample.value).reduce(|sum, value| sum + value)
    }

    /// Fails if no series matches.
    #[track_caller]
    pub fn sum(&self, name: &str, filter: Filter) -> f64 {
        let Some(sum) = self.try_sum(name, filter) else {
            panic!("no series of {name} has {filter:?}:\n{}", self.summary());
        };
        sum
    }

    /// The sum for each value of `label`.
    pub fn sum_by(&self, label: &str, name: &str, filter: Filter) -> BTreeMap<String, f64> {
        let mut sums = BTreeMap::new();
        for sample in self.select(name, filter) {
            let value = sample.labels.get(label).cloned().unwrap_or_default();
            *sums.entry(value).or_default() += sample.value;
        }
        sums
    }

    pub fn has(&self, name: &str) -> bool {
        self.select(name, &[]).next().is_some()
    }

    pub fn try_cpu(&self, filter: Filter) -> Option<f64> {
        self.try_sum(CPU, filter)
    }

    #[track_caller]
    pub fn cpu(&self, filter: Filter) -> f64 {
        self.sum(CPU, filter)
    }

    pub fn try_exits(&self, filter: Filter) -> Option<usize> {
        self.try_sum(EXITS, filter).map(|exits| exits as usize)
    }

    #[track_caller]
    pub fn exits(&self, filter: Filter) -> usize {
        self.sum(EXITS, filter) as usize
    }

    #[track_caller]
    pub fn lost(&self, reason: &str) -> f64 {
        self.value("events_lost_total", &[("reason", reason)])
    }

    #[track_caller]
    pub fn limit_hits(&self, limit: &str) -> f64 {
        self.value("limit_hits_total", &[("limit", limit)])
    }

    /// Of the one series that matches.
    #[track_caller]
    pub fn value(&self, name: &str, filter: Filter) -> f64 {
        let found: Vec<_> = self.select(name, filter).collect();
        assert_eq!(found.len(), 1, "series for {name} {filter:?}: {found:?}");
        found[0].value
    }

    /// The values of `label` among the command label sets that match, in order, each once.
    pub fn values(&self, label: &str, filter: Filter) -> Vec<String> {
        let samples = self.select("command_starts_total", filter);
        let values: std::collections::BTreeSet<_> =
            samples.filter_map(|s| s.labels.get(label)).collect();
        values.into_iter().cloned().collect()
    }

    /// The label sets that have had an exit or CPU time, for a failure's message.
    pub fn summary(&self) -> String {
        let wanted = ["exits_total", "cpu_seconds_total", "lost_total", "command_running"];
        let lines =
            self.text.lines().filter(|line| !line.starts_with('#') && !line.ends_with(" 0"));
        lines
            .filter(|line| wanted.iter().any(|name| line.contains(name)))
            .take(90)
            .collect::<Vec<_>>()
            .join("\n")
    }

    #[track_caller]
    pub fn assert_none_fell_since(&self, earlier: &Self) {
        let now: BTreeMap<_, _> =
            self.samples.iter().map(|s| ((&s.name, &s.labels), s.value)).collect();
        for sample in earlier.samples.iter().filter(|sample| sample.name.ends_with("_total")) {
            let value = now.get(&(&sample.name, &sample.labels));
            assert!(
                value.is_some_and(|value| *value >= sample.value),
                "{sample:?} fell to {value:?}"
            );
        }
    }

    #[track_caller]
    pub fn assert_promtool_accepts(&self) {
        let mut promtool = Command::new("promtool");
        let mut promtool =
            promtool.args(["check", "metrics"]).stdin(Stdio::piped()).spawn().unwrap();
        promtool.stdin.take().unwrap().write_all(self.text.as_bytes()).unwrap();
        assert!(promtool.wait().unwrap().success(), "promtool rejects the page");
    }
}
