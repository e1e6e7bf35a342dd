//! A searchable flamegraph, as SVG.

use super::{TooLarge, folded, within};
use crate::profile::model::Profile;
use anyhow::Result;
use foldhash::HashMap;
use inferno::flamegraph::{Options, TextTruncateDirection, from_lines};
use std::io::Write;

/// What inferno keeps for each box, even one that is too narrow to draw, in a vector that doubles.
const BOX_BYTES: usize = 128;

const EMPTY: &str = r#"<svg xmlns="http://www.w3.org/2000/svg" width="600" height="60">
<text x="10" y="35" font-family="sans-serif">No samples: nothing that was selected used the CPU.</text>
</svg>
"#;

pub(super) fn write(
    profile: &Profile,
    max_memory: usize,
    output: &mut impl Write,
) -> Result<Result<(), TooLarge>> {
    let text_size = folded::lines_size(profile);
    if let too_large @ Err(_) = within(max_memory, text_size) {
        return Ok(too_large);
    }
    let hottest = hottest_lines(profile);
    let lines = folded::lines(profile, |name, file, _| hottest[&(name, file)].1);
    if let too_large @ Err(_) = within(max_memory, text_size + BOX_BYTES * boxes(&lines)) {
        return Ok(too_large);
    }
    draw(profile, "On-CPU time".into(), &lines, output).map(Ok)
}

/// `lines` are the folded stacks of `profile`.
pub(super) fn draw(
    profile: &Profile,
    title: String,
    lines: &[String],
    output: &mut impl Write,
) -> Result<()> {
    if profile.ticks() == 0 {
        return Ok(output.write_all(EMPTY.as_bytes())?);
    }
    let mut options = Options::default();
    options.title = title;
    options.subtitle = Some(format!(
        "{} samples at {:.0} Hz in {:.1} s from {}",
        profile.ticks(),
        profile.period.as_secs_f64().recip(),
        profile.duration.as_secs_f64(),
        humantime::format_rfc3339_seconds(profile.started),
    ));
    options.deterministic = true;
    options.min_width = 0.02;
    options.text_truncate_direction = TextTruncateDirection::Right;
    Ok(from_lines(&mut options, lines.iter().map(String::as_str), output)?)
}

/// Each of the sorted `lines` adds a box for every frame after those that it shares with the last.
fn boxes(lines: &[String]) -> usize {
    let previous = [""].into_iter().chain(lines.iter().map(String::as_str));
    let new_boxes = |(line, previous): (&String, &str)| {
        let shared = line.split(';').zip(previous.split(';')).take_while(|(a, b)| a == b).count();
        line.split(';').count() - shared
    };
    lines.iter().zip(previous).map(new_boxes).sum()
}

/// The ticks and number of each method's hottest line. A box for each line would cut a method
/// into slivers, so it gets one box, labelled with that line.
fn hottest_lines(profile: &Profile) -> HashMap<(&str, &str), (u64, u32)> {
    let mut lines = HashMap::<_, u64>::default();
    for (stack, ticks) in profile.stacks() {
        for frame in stack.frames.iter() {
            if let Some((file, line)) = frame.source() {
                *lines.entry((frame.name.as_str(), file, line)).or_default() += ticks;
            }
        }
    }
    let mut hottest = HashMap::<_, (u64, u32)>::default();
    for ((name, file, line), ticks) in lines {
        let best = hottest.entry((name, file)).or_default();
        if line != 0 {
            *best = (ticks, line).max(*best);
        }
    }
    hottest
}
