//! What `observer profile` prints when it is done.

use crate::profile::model::{Binary, FrameKind, Profile};
use foldhash::{HashMap, HashSet};
use std::{fmt::Write, hash::Hash};

const FUNCTIONS_SHOWN: usize = 10;
const BINARIES_SHOWN: usize = 5;

const HOW_TO_GET_SYMBOLS: &str = "\
To name them, install their debug packages (NAME-dbgsym on Debian and Ubuntu,
`dnf debuginfo-install NAME` on Fedora), or set DEBUGINFOD_URLS to your distribution's server.";

pub fn summary(profile: &Profile) -> String {
    let mut text = String::new();
    let _ = write_summary(&mut text, profile);
    text
}

fn write_summary(text: &mut String, profile: &Profile) -> std::fmt::Result {
    let total = profile.ticks();
    let seconds = profile.duration.as_secs_f64();
    if total == 0 {
        return writeln!(
            text,
            "No samples in {seconds:.1} s: nothing that was selected used the CPU for long enough. \
             Profile for longer, raise the rate with -F, or check that any filters and --cgroup \
             select what `observer top` shows."
        );
    }
    let percent = |ticks: u64| 100.0 * ticks as f64 / total as f64;
    let mut whole = 0;
    let mut functions = HashMap::<&str, u64>::default();
    let mut unnamed = HashMap::<&Binary, u64>::default();
    for (stack, ticks) in profile.stacks() {
        whole += if stack.is_whole() { ticks } else { 0 };
        if let Some(leaf) = stack.frames.last() {
            *functions.entry(&leaf.name).or_default() += ticks;
        }
        let binaries = stack.frames.iter().filter_map(|frame| match &frame.kind {
            // Nobody ships symbols for the vDSO.
            FrameKind::Native { binary, stripped: true, .. } if binary.path.starts_with('/') => {
                Some(&**binary)
            }
            _ => None,
        });
        for binary in binaries.collect::<HashSet<_>>() {
            *unnamed.entry(binary).or_default() += ticks;
        }
    }

    let cpu_seconds = profile.period.as_secs_f64() * total as f64;
    writeln!(
        text,
        "{total} samples in {seconds:.1} s ({cpu_seconds:.2} s of CPU), {:.1}% with whole stacks",
        percent(whole)
    )?;
    writeln!(text, "\nHottest functions, by their own time:")?;
    for (name, ticks) in heaviest(functions, FUNCTIONS_SHOWN, |name| *name) {
        writeln!(text, "{:6.1}%  {name}", percent(ticks))?;
    }
    if !unnamed.is_empty() {
        writeln!(text, "\nBinaries that lack symbols, by the share of stacks affected:")?;
        for (binary, ticks) in heaviest(unnamed, BINARIES_SHOWN, |binary| &binary.path) {
            writeln!(text, "{:6.1}%  {}", percent(ticks), binary.path)?;
        }
        writeln!(text, "{HOW_TO_GET_SYMBOLS}")?;
    }
    profile.notes.iter().try_for_each(|note| writeln!(text, "\nNote: {note}"))
}

fn heaviest<'a, T: Hash + Eq>(
    ticks: HashMap<T, u64>,
    count: usize,
    name: impl Fn(&T) -> &'a str,
) -> Vec<(T, u64)> {
    let mut rows: Vec<_> = ticks.into_iter().collect();
    rows.sort_unstable_by_key(|(item, ticks)| (std::cmp::Reverse(*ticks), name(item)));
    rows.truncate(count);
    rows
}
