//! Sums a window, one period at a time.

use super::{Listed, Reader, best::Best, incidents};
use crate::{
    analysis::{CourseBuilder, Total},
    history::reading::{Entry, FileReader},
    model::{Gap, Period, ServiceFilter, Span, Window},
};
use anyhow::{Result, bail};

/// A block's sum stands in for its intervals if it is no longer than this part of the window.
const LEAST_COLUMNS: u64 = 36;
/// Past this many, the shortest are left out.
const MAX_GAPS: usize = 1000;

/// The periods of a file that together are its intervals in `window`.
fn plan(file: &FileReader, window: Span, longest_sum_ns: u64) -> Vec<&Entry> {
    let blocks = file.entries.chunk_by(|one, next| one.block == next.block);
    let chosen = blocks.flat_map(|block| {
        let overlapping: Vec<&Entry> =
            block.iter().filter(|it| !it.is_sum && it.period.span.overlaps(window)).collect();
        match block.last() {
            Some(sum)
                if sum.is_sum
                    && overlapping.len() == block.len() - 1
                    && sum.period.span.len_ns() <= longest_sum_ns =>
            {
                vec![sum]
            }
            _ => overlapping,
        }
    });
    chosen.collect()
}

#[derive(Default)]
struct Sum {
    total: Total,
    recorded: Vec<Span>,
    unreadable: Vec<(Span, String)>,
}

/// `also` gets each period, and `each_file` each file with the periods that were read from it.
fn sum(
    (reader, files): (&Reader, &[Listed]),
    (window, longest_sum_ns): (Span, u64),
    mut also: impl FnMut(&Period),
    mut each_file: impl FnMut(&FileReader, &[&Entry]) -> Result<()>,
) -> Result<Sum> {
    let mut sum = Sum::default();
    for listed in files.iter().filter(|file| file.span.overlaps(window)) {
        let file = match reader.open(listed)? {
            Ok(file) => file,
            Err(why) => {
                sum.unreadable.push((listed.span.within(window), why));
                continue;
            }
        };
        let entries = plan(&file, window, longest_sum_ns);
        for (at, entry) in entries.iter().enumerate() {
            let (span, is_whole) =
                (entry.period.span, at == 0 || entry.is_sum || entry.id == entry.block);
            match reader.attempt(listed, || {
                if is_whole { file.whole_period(entry) } else { file.period(entry) }
            })? {
                Ok(period) => {
                    sum.total.add(&period, is_whole);
                    also(&period);
                    match sum.recorded.last_mut() {
                        Some(last) if last.until_ns == span.since_ns => {
                            last.until_ns = span.until_ns
                        }
                        _ => sum.recorded.push(span),
                    }
                }
                Err(why) => match sum.unreadable.last_mut() {
                    Some((last, _)) if last.until_ns == span.since_ns => {
                        last.until_ns = span.until_ns
                    }
                    _ => sum.unreadable.push((span, why)),
                },
            }
        }
        if let Err(why) = reader.attempt(listed, || each_file(&file, &entries))? {
            tracing::warn!("single processes are missing: {why}");
        }
    }
    Ok(sum)
}

/// The parts of `whole` that are not `recorded`.
fn gaps(whole: Span, mut recorded: Vec<Span>, unreadable: &[(Span, String)]) -> Vec<Gap> {
    recorded.push(Span { since_ns: whole.until_ns, until_ns: whole.until_ns });
    recorded.sort_unstable();
    let (mut gaps, mut reached_ns) = (Vec::new(), whole.since_ns);
    for next in recorded {
        if next.since_ns > reached_ns {
            let span = Span { since_ns: reached_ns, until_ns: next.since_ns };
            let reason =
                unreadable.iter().find(|(bad, _)| bad.overlaps(span)).map(|(_, why)| why.clone());
            gaps.push(Gap { span, reason });
        }
        reached_ns = reached_ns.max(next.until_ns);
    }
    gaps.sort_by_key(|gap| std::cmp::Reverse(gap.span.len_ns()));
    gaps.truncate(MAX_GAPS);
    gaps.sort_by_key(|gap| gap.span);
    gaps
}

pub fn read(
    reader: &Reader,
    files: &[Listed],
    asked: Span,
    filter: &ServiceFilter,
) -> Result<Window> {
    let spans = files.iter().map(|file| file.span).filter(|span| span.overlaps(asked));
    let known = spans.reduce(Span::join).unwrap_or(asked).within(asked);
    let (mut course, mut best) = (CourseBuilder::new(known, filter.clone()), Best::default());
    let Sum { total, recorded, unreadable } = sum(
        (reader, files),
        (asked, known.len_ns() / LEAST_COLUMNS),
        |period| course.add(period),
        |file, entries| {
            let Some((first, last)) = entries.first().zip(entries.last()) else { return Ok(()) };
            let first_id = if first.is_sum { first.block } else { first.id };
            best.add(file, &file.condition(&(first_id..=last.id), filter))
        },
    )?;
    let Some(mut total) = total.finish() else {
        bail!(reader.no_record(files, asked, unreadable.first().map(|(_, why)| why)));
    };
    total.span = unreadable.iter().map(|(span, _)| *span).fold(total.span, Span::join);
    total.kept = best.finish();
    let mut course = course.finish();
    course.gaps = gaps(total.span, recorded, &unreadable);

    let until_ns = total.span.since_ns;
    let earlier = Span { since_ns: until_ns.saturating_sub(total.span.len_ns()), until_ns };
    let before = sum((reader, files), (earlier, u64::MAX), |_| {}, |_, _| Ok(()))?.total.finish();
    let before = before.map(|before| Period { services: Vec::new(), fields: Vec::new(), ..before });
    let incidents = incidents::read(reader, files, total.span)?;
    Ok(Window { total, before, course, incidents })
}
