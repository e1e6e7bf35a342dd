//! The lines about the host that stand above every table.

use crate::{analysis::Frame, text};

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// `shares` are from 0 to 1, oldest first; `floor` is the least that the full height stands for.
fn sparkline(shares: &[f64], floor: f64, width: usize) -> String {
    let shown = &shares[shares.len().saturating_sub(width)..];
    let top = shown.iter().copied().fold(floor, f64::max);
    let bars: String =
        shown.iter().map(|share| BARS[((share / top * 7.0).round() as usize).min(7)]).collect();
    format!("{bars:<width$}")
}

fn busy_share(frame: &Frame) -> Option<f64> {
    frame.host_cpu.map(|(cpus, busy)| busy / f64::from(cpus.max(1)))
}

/// `history` ends with the frame to describe. With a `spark_width` of 0 there are no sparklines.
pub fn lines(history: &[&Frame], spark_width: usize) -> [String; 2] {
    let Some(frame) = history.last() else { return Default::default() };
    let gauge = |pick: &dyn Fn(&Frame) -> Option<f64>, floor, of: &str| {
        let shares: Vec<f64> = history.iter().map(|frame| pick(frame).unwrap_or(0.0)).collect();
        let line =
            format!("{:5.1}%{of} {}", pick(frame)? * 100.0, sparkline(&shares, floor, spark_width));
        Some(if spark_width == 0 { line.trim().to_owned() } else { line })
    };

    let cores = frame.host_cpu.map(|(cpus, _)| format!(" of {cpus}")).unwrap_or_default();
    let cpu = gauge(&busy_share, 1.0, &cores).unwrap_or_else(|| "unknown".to_owned());
    let coverage = frame.coverage().map(|share| format!("  rows cover {:.0}%", share * 100.0));
    let first = format!(
        "CPU {cpu}{}{}  {} spawns/s",
        coverage.unwrap_or_default(),
        if frame.scoped { " (--cgroup)" } else { "" },
        text::count(frame.per_second(frame.all.starts)),
    );

    let resources = ["cpu", "mem", "io"].into_iter().enumerate().filter_map(|(at, name)| {
        Some(format!("{name} {}", gauge(&|frame| frame.host_pressure[at][0], 0.1, "")?))
    });
    let resources: Vec<String> = resources.collect();
    [
        first,
        format!(
            "PSI {}",
            if resources.is_empty() { "is off".to_owned() } else { resources.join("  ") }
        ),
    ]
}

/// For a frame from history: its time, in the local zone.
pub fn past(frame: &Frame) -> Option<String> {
    let past = frame.past.as_ref()?;
    let mut line =
        format!("HISTORY {} on {}", text::times::span(past.span), text::printable(&past.host));
    if past.left_out > 0 {
        line += &format!("; {} exits not kept", text::count(past.left_out as f64));
    }
    Some(line)
}

/// What detail the observer has lost, if any, and whether some was lost in this interval.
pub fn losses(frame: &Frame) -> Option<(String, bool)> {
    let each = frame.losses.iter().map(|(reason, count, _)| {
        format!("{} {}", text::count(*count as f64), text::printable(reason))
    });
    let each: Vec<String> = each.collect();
    let is_new = frame.losses.iter().any(|(.., new)| *new > 0);
    (!each.is_empty()).then(|| (format!("Detail lost: {}", each.join(", ")), is_new))
}
