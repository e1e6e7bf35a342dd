//! A searchable flamegraph, as SVG.

use super::folded;
use crate::profile::model::{Place, Profile};
use anyhow::Result;
use foldhash::HashMap;
use inferno::flamegraph::{Options, TextTruncateDirection, from_lines};

const EMPTY: &str = r#"<svg xmlns="http://www.w3.org/2000/svg" width="600" height="60">
<text x="10" y="35" font-family="sans-serif">No samples: nothing that was selected used the CPU.</text>
</svg>
"#;

pub fn flamegraph(profile: &Profile) -> Result<Vec<u8>> {
    if profile.ticks() == 0 {
        return Ok(EMPTY.into());
    }
    let hottest = hottest_lines(profile);
    let text = folded::with_lines(profile, |name, file, _| hottest[&(name, file)].1);

    let mut options = Options::default();
    options.title = "On-CPU time".into();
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
    let mut svg = Vec::new();
    from_lines(&mut options, text.lines(), &mut svg)?;
    Ok(svg)
}

/// The ticks and number of each method's hottest line. A box for each line would cut a method
/// into slivers, so it gets one box, labelled with that line.
fn hottest_lines(profile: &Profile) -> HashMap<(&str, &str), (u64, u32)> {
    let mut lines = HashMap::<_, u64>::default();
    for (stack, ticks) in profile.stacks() {
        for frame in stack.frames.iter() {
            if let Place::Source { file, line } = &frame.place {
                *lines.entry((frame.name.as_str(), file.as_str(), *line)).or_default() += ticks;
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
