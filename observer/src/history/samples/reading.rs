//! Reads the samples of a window from one file.

use crate::{
    history::{
        columns::MICROSECOND_NS,
        queries::{Cells, connect, keys_of, select},
    },
    model::{MILLISECOND_NS, Name, NamedFrame, SampleFilter, Samples, Span},
};
use anyhow::Result;
use foldhash::HashMap;
use std::{path::Path, sync::Arc, time::Instant};

/// An id, as an index. One that is missing or too large leads nowhere.
fn index(cells: &mut Cells) -> u32 {
    u32::try_from(cells.count()).unwrap_or(0).wrapping_sub(1)
}

fn text(cells: &mut Cells) -> Name {
    cells.text().unwrap_or_default().into()
}

/// Of every period that overlaps `window`. `None` if none does.
pub fn read(
    path: &Path,
    deadline: Option<Instant>,
    window: Span,
    filter: &SampleFilter,
) -> Result<Option<Samples>> {
    let db = connect(path, deadline)?;
    let mut periods = select(&db, "SELECT * FROM periods ORDER BY id", |cells| {
        let id = cells.count();
        let span =
            Span { since_ns: cells.scaled(MILLISECOND_NS), until_ns: cells.scaled(MILLISECOND_NS) };
        (id, span, cells.scaled(MICROSECOND_NS), cells.count())
    })?;
    periods.retain(|(_, span, ..)| span.overlaps(window));
    let Some((&(first_id, first, _, period_ns), &(last_id, last, ..))) =
        periods.first().zip(periods.last())
    else {
        return Ok(None);
    };

    let labels = select(&db, "SELECT * FROM label_sets ORDER BY id", |cells| {
        cells.skip(1);
        Arc::new(cells.labels())
    })?;
    let files =
        select(&db, "SELECT path, build_id FROM files ORDER BY id", |it| (text(it), text(it)))?;
    let frames =
        select(&db, "SELECT name, kind, file, position FROM frames ORDER BY id", |cells| {
            let (name, kind) = (text(cells), text(cells));
            let (file, build_id) = files.get(index(cells) as usize).cloned().unwrap_or_default();
            NamedFrame { name, kind, file, build_id, position: cells.count() }
        })?;
    let nodes = select(&db, "SELECT caller, frame FROM nodes ORDER BY id", |cells| {
        (index(cells).wrapping_add(1), index(cells))
    })?;

    let is_wanted: Vec<bool> = labels.iter().map(|labels| filter.wants(labels)).collect();
    let mut stacks = HashMap::<(u32, u32), u64>::default();
    let query = format!(
        "SELECT label_set, node, ticks FROM samples WHERE {}",
        keys_of(&(first_id..=last_id))
    );
    select(&db, &query, |cells| {
        let stack = (index(cells), index(cells));
        if is_wanted.get(stack.0 as usize) == Some(&true) {
            let sum_ns = stacks.entry(stack).or_default();
            *sum_ns = sum_ns.saturating_add(cells.scaled(period_ns));
        }
    })?;

    let (callers, node_frames) = nodes.into_iter().unzip();
    let ((stack_labels, stack_nodes), stack_cpu_ns) = stacks.into_iter().unzip();
    Ok(Some(Samples {
        span: first.join(last),
        sampled_ns: periods.iter().fold(0, |sum, (_, _, ns, _)| ns.saturating_add(sum)),
        period_ns,
        labels,
        frames,
        callers,
        node_frames,
        stack_labels,
        stack_nodes,
        stack_cpu_ns,
    }))
}
