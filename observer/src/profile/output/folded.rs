//! Folded stacks: `service_name;cmd subcmd;outermost;…;leaf COUNT`.

use super::{TooLarge, within};
use crate::profile::model::{Frame, FrameKind, Profile, printable};
use std::{
    collections::BTreeMap,
    io::{self, Write},
};

/// What a line takes in memory besides its text.
const LINE_OVERHEAD: usize = 64;

pub(super) fn write(
    profile: &Profile,
    max_memory: usize,
    output: &mut impl Write,
) -> io::Result<Result<(), TooLarge>> {
    let fits = within(max_memory, lines_size(profile));
    if fits.is_ok() {
        lines(profile, |_, _, line| line).iter().try_for_each(|line| writeln!(output, "{line}"))?;
    }
    Ok(fits)
}

/// The memory that [`lines`] takes. Text repeats every name, so this can be many times the size of
/// the profile.
pub fn lines_size(profile: &Profile) -> usize {
    profile.stacks().map(|(stack, _)| stack.text_size() + LINE_OVERHEAD).sum()
}

/// In order. `choose` gives the line to show for a method, from its name, its file and its real line.
pub fn lines(profile: &Profile, choose: impl Fn(&str, &str, u32) -> u32) -> Vec<String> {
    let counts = counts(profile, choose).into_iter();
    counts.map(|(line, ticks)| [line, ticks.to_string()].join(" ")).collect()
}

/// The same, with each line apart from its count.
pub fn counts(profile: &Profile, choose: impl Fn(&str, &str, u32) -> u32) -> BTreeMap<String, u64> {
    let mut lines = BTreeMap::<String, u64>::new();
    for (stack, ticks) in profile.stacks() {
        let labels = &stack.labels;
        let mut parts = vec![printable(&labels.service.service_name), printable(&labels.command())];
        parts.extend(stack.frames.iter().map(|frame| text(frame, &choose)));
        let parts: Vec<String> = parts.iter().map(|part| part.replace(';', ":")).collect();
        *lines.entry(unambiguous(parts.join(";"))).or_default() += ticks;
    }
    lines
}

fn text(frame: &Frame, choose: impl Fn(&str, &str, u32) -> u32) -> String {
    let name = &frame.name;
    match frame.source().map(|(file, line)| (file, choose(name, file, line))) {
        Some((file, 0)) => format!("{name} ({file})"),
        Some((file, line)) => format!("{name} ({file}:{line})"),
        None if frame.kind == FrameKind::Kernel => format!("{name}_[k]"),
        None => name.clone(),
    }
}

/// Readers skip a line that starts with `#`, and take a last word that is a number for a count.
fn unambiguous(mut line: String) -> String {
    line.truncate(line.trim_end().len());
    if let Some(at) = line.rfind(' ')
        && line[at + 1..].bytes().all(|byte| byte.is_ascii_digit() || byte == b'.')
    {
        line.replace_range(at..=at, "_");
    }
    if line.starts_with(['#', ' ']) {
        line.replace_range(..1, "_");
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::{
        model::tests::stack,
        output::{Format, tests::rendered},
    };
    use std::time::Duration;

    #[test]
    fn names_cannot_forge_frames_lines_or_counts() {
        let mut profile = Profile::new(Duration::from_millis(1), 4096);
        profile.add(&stack("# a;b", &["x;y\nz 9\x1b[2J", "leaf 500"]), 3);
        let folded = String::from_utf8(rendered(Format::Folded, &profile, 4096)).unwrap();
        assert_eq!(folded, "_ a:b;# a:b;x:y\\nz 9\\u{1b}[2J;leaf_500 3\n");
    }
}
