//! Folded stacks: `service_name;cmd subcmd;outermost;…;leaf COUNT`.

use crate::profile::model::{Frame, Place, Profile, printable};
use std::{collections::BTreeMap, fmt::Write};

pub fn folded(profile: &Profile) -> String {
    with_lines(profile, |_, _, line| line)
}

/// `choose` gives the line to show for a method, from its name, its file and its real line.
pub fn with_lines(profile: &Profile, choose: impl Fn(&str, &str, u32) -> u32) -> String {
    let mut lines = BTreeMap::<String, u64>::new();
    for (stack, ticks) in profile.stacks() {
        let labels = &stack.labels;
        let mut parts = vec![printable(&labels.service.service_name), printable(&labels.command())];
        parts.extend(stack.frames.iter().map(|frame| text(frame, &choose)));
        let parts: Vec<String> = parts.iter().map(|part| part.replace(';', ":")).collect();
        *lines.entry(unambiguous(parts.join(";"))).or_default() += ticks;
    }
    lines.into_iter().fold(String::new(), |mut text, (line, ticks)| {
        let _ = writeln!(text, "{line} {ticks}");
        text
    })
}

fn text(frame: &Frame, choose: impl Fn(&str, &str, u32) -> u32) -> String {
    let name = &frame.name;
    match &frame.place {
        Place::Kernel => format!("{name}_[k]"),
        Place::Source { file, .. } if file.is_empty() => name.clone(),
        Place::Source { file, line } => match choose(name, file, *line) {
            0 => format!("{name} ({file})"),
            line => format!("{name} ({file}:{line})"),
        },
        _ => name.clone(),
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
    use crate::profile::model::tests::stack;
    use std::time::Duration;

    #[test]
    fn names_cannot_forge_frames_lines_or_counts() {
        let mut profile = Profile::new(Duration::from_millis(1), 4096);
        profile.add(&stack("# a;b", &["x;y\nz 9\x1b[2J", "leaf 500"]), 3);
        assert_eq!(folded(&profile), "_ a:b;# a:b;x:y\\nz 9\\u{1b}[2J;leaf_500 3\n");
    }
}
