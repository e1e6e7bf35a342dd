//! The view of who waits, and why.

use super::{
    drill::Drill,
    table::{Cell, Column, Row, Table},
};
use crate::{
    analysis::{
        Frame,
        services::{self, ServiceSum},
    },
    text,
};

/// It sorts by the gravest cause, and then by the time spent waiting.
fn why(sum: &ServiceSum, frame: &Frame) -> Cell {
    let words: Vec<&str> = sum.causes.iter().map(|cause| cause.describe()).collect();
    let rank = sum.causes.first().map_or(0, |cause| u8::MAX - *cause as u8);
    let waited =
        frame.per_second(sum.interval.cpu_wait_ns.saturating_add(sum.interval.io_wait_ns)) / 1e9;
    Cell {
        text: if words.is_empty() { "-".to_owned() } else { words.join(", ") },
        value: Some(f64::from(rank) + waited / (waited + 1.0)),
    }
}

/// Times are shares of the interval, or with `totals`, sums since the observer started.
pub fn table(frame: &Frame, totals: bool) -> Table {
    let time =
        |ns| if totals { Cell::duration(ns) } else { Cell::percent(frame.per_second(ns) / 1e9) };
    let timed = |id, titles: [&'static str; 2], priority| {
        Column::figures(id, titles[usize::from(totals)], 5 + usize::from(totals), priority)
    };
    let columns = vec![
        Column::names("SERVICE"),
        Column::figures("why", "WHY", 1, 10),
        timed("cpu", ["CPU%", "CPU"], 9),
        timed("wait", ["WAIT%", "WAIT"], 8),
        timed("throttled", ["THROT%", "THROT"], 7),
        Column::figures("quota", "QUOTA%", 5, 3),
        timed("io wait", ["IOWAIT%", "IOWAIT"], 4),
        Column::figures("blocked", "BLOCKED", 5, 0),
        Column::figures("memory", "MEM", 5, 6),
        Column::figures("memory limit", "LIMIT", 5, 5),
        Column::figures("memory fill", "FILL%", 5, 1),
    ];

    let sums = services::sums(frame);
    let rows = sums.iter().filter(|(_, sum)| !sum.only_hosts_others()).map(|(service, sum)| {
        let usage = if totals { &sum.since_start } else { &sum.interval };
        let quotas = sum.quotas.map(|quotas| quotas.now).unwrap_or_default();
        let throttled_ns =
            if totals { quotas.throttled_ns } else { sum.quotas.map(|it| it.throttled_ns) };
        let cells = vec![
            Cell::name(services::linked_name_of(service, &sum.runs_in)),
            why(sum, frame),
            time(usage.cpu_ns()),
            time(usage.cpu_wait_ns),
            time(throttled_ns.unwrap_or(0)),
            Cell::percent(quotas.cpu_limit_cores.unwrap_or(0.0)),
            time(usage.io_wait_ns),
            Cell::figure(sum.blocked_threads as f64, text::count),
            Cell::size(quotas.memory_bytes.unwrap_or(0)),
            Cell::size(quotas.memory_limit_bytes.unwrap_or(0)),
            Cell::percent(quotas.memory_worst_ratio.unwrap_or(0.0)),
        ];
        Row {
            cells,
            key: services::full_name_of(service),
            drill: Some(Drill::Service(services::name_of(service))),
            failed: sum.causes.first().is_some_and(|cause| cause.is_culprit()),
            faint: sum.causes.is_empty(),
        }
    });
    let (rows, if_empty) = (rows.collect(), "No process has run yet.");
    let mut table = Table { columns, rows, sorted_by: "why", inverted: false, if_empty };
    table.columns[1].width =
        table.rows.iter().map(|row| row.cells[1].text.len()).fold(1, usize::max);
    // Their room is better spent on names.
    if frame.quotas.iter().all(|row| row.now.cpu_limit_cores.is_none()) {
        table.remove_column("quota");
    }
    if frame.quotas.iter().all(|row| row.now.memory_worst_ratio.is_none()) {
        table.remove_column("memory fill");
    }
    table
}
