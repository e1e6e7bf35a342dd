//! Compares two profiles: what is hotter than it was.

use super::{Format, Rendered, flamegraph, folded};
use crate::profile::model::Profile;
use anyhow::{Result, bail};
use flate2::{Compression, write::GzEncoder};
use foldhash::HashMap;
use std::{collections::BTreeMap, io::Write};

/// The rarest of more stacks are compared as `[other]`.
const MAX_STACKS: usize = 50_000;
const FUNCTIONS_SHOWN: usize = 10;

pub struct Comparison {
    before: Profile,
    now: Profile,
}

impl Comparison {
    pub fn new(mut before: Profile, mut now: Profile) -> Self {
        [&mut before, &mut now].into_iter().for_each(|profile| profile.fold_rare(MAX_STACKS));
        Self { before, now }
    }

    /// The cores that one tick of each stands for.
    fn cores_a_tick(&self) -> [f64; 2] {
        [&self.before, &self.now]
            .map(|it| it.period.as_secs_f64() / it.duration.as_secs_f64().max(1e-3))
    }

    /// Folded stacks with two counts. The first is scaled to the length and the rate of the second.
    fn lines(&self) -> Vec<String> {
        let ([before, now], mut both) = (self.cores_a_tick(), BTreeMap::<String, [u64; 2]>::new());
        for (at, (profile, scale)) in
            [(&self.before, before / now), (&self.now, 1.0)].into_iter().enumerate()
        {
            // With no line numbers, so that a method is the same in both.
            for (stack, ticks) in folded::counts(profile, |_, _, _| 0) {
                both.entry(stack).or_default()[at] = (ticks as f64 * scale).round() as u64;
            }
        }
        both.into_iter().map(|(stack, [before, now])| format!("{stack} {before} {now}")).collect()
    }

    pub fn render(&self, format: Format) -> Result<Rendered> {
        let (lines, mut output) = (self.lines(), GzEncoder::new(Vec::new(), Compression::fast()));
        match format {
            Format::Folded => lines.iter().try_for_each(|line| writeln!(output, "{line}"))?,
            Format::Flamegraph => {
                let since = humantime::format_rfc3339_seconds(self.before.started);
                let title = format!("On-CPU time: red is more than at {since}, and blue is less");
                flamegraph::draw(&self.now, title, &lines, &mut output)?;
            }
            Format::Pprof => bail!("pprof has no form for a difference"),
        }
        Ok(Rendered { format, gzip: output.finish()? })
    }

    pub fn summary(&self) -> String {
        let (scales, mut functions) = (self.cores_a_tick(), HashMap::<_, [f64; 2]>::default());
        for (at, profile) in [&self.before, &self.now].into_iter().enumerate() {
            for (leaf, ticks) in
                profile.stacks().filter_map(|(it, ticks)| Some((it.frames.last()?, ticks)))
            {
                functions.entry(&leaf.name).or_default()[at] += ticks as f64 * scales[at];
            }
        }
        let table = |title: &str, sign: f64| {
            let change = |[was, is]: &[f64; 2]| sign * (is - was);
            let mut rows = Vec::from_iter(functions.iter().filter(|(_, it)| change(it) >= 0.001));
            rows.sort_by(|a, b| change(b.1).total_cmp(&change(a.1)).then(a.0.cmp(b.0)));
            let rows = rows.iter().take(FUNCTIONS_SHOWN);
            match &*String::from_iter(
                rows.map(|(name, [was, is])| format!("{was:7.3} {is:7.3}  {name}\n")),
            ) {
                "" => format!("\nNo function is {title}.\n"),
                rows => format!(
                    "\nFunctions that are {title}, by their own time in cores:\n    WAS      IS\n{rows}"
                ),
            }
        };
        let [was, is] =
            [self.before.ticks() as f64 * scales[0], self.now.ticks() as f64 * scales[1]];
        format!(
            "{is:.2} cores, against {was:.2} before\n{}{}",
            table("hotter", 1.0),
            table("cooler", -1.0)
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::model::tests::stack;
    use std::time::Duration;

    #[test]
    fn windows_of_other_lengths_and_rates_are_compared_by_their_cores() {
        let profile = |hertz, seconds, stacks: &[(&str, u64)]| {
            let mut profile = Profile::new(Duration::from_secs(1) / hertz, usize::MAX);
            profile.duration = Duration::from_secs(seconds);
            stacks.iter().for_each(|(name, ticks)| profile.add(&stack("a", &[name]), *ticks));
            profile
        };
        let before = profile(100, 20, &[("same", 1000), ("gone", 200)]);
        let comparison = Comparison::new(before, profile(20, 10, &[("same", 100), ("new", 50)]));
        assert_eq!(comparison.lines(), ["a;a;gone 20 0", "a;a;new 0 50", "a;a;same 100 100"]);
        let summary = comparison.summary();
        assert!(summary.contains("IS\n  0.000   0.250  new\n\n"), "{summary}");
        assert!(summary.ends_with("IS\n  0.100   0.000  gone\n"), "{summary}");
    }
}
