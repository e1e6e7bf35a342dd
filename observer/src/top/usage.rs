//! The figures of the tables of services and commands. The table of counters gives some, and the
//! rest are worked out here.

use super::table::{Cell, Column};
use crate::{
    analysis::frame::{Command, Frame},
    model::{
        Totals, Waits,
        counters::{self, Unit},
    },
    text,
};
use std::sync::LazyLock;

/// The usage of one or more commands.
#[derive(Default)]
pub struct Sum {
    pub interval: Totals,
    pub since_start: Totals,
    running: u64,
    memory_bytes: u64,
}

impl Sum {
    pub fn add(&mut self, command: &Command) {
        self.interval.add(&command.row.totals);
        self.since_start.add(&command.since_start);
        self.running += command.row.running;
        // Processes that are gone have no resident size, but did have a peak.
        let peak_bytes = command.row.max_rss_bytes.filter(|_| command.row.totals.exit_count() > 0);
        self.memory_bytes += command.row.resident_bytes.max(peak_bytes.unwrap_or(0));
    }
}

/// Where the figure of a column comes from.
#[derive(Clone, Copy)]
enum Figure {
    /// The sum of the counters that name the column.
    Counters(Unit),
    Failures,
    Running,
    MeanLifetime,
    Memory,
    CpuSinceStart,
}

/// From left to right.
static FIGURES: LazyLock<Vec<(counters::Column, Figure)>> = LazyLock::new(|| {
    let column =
        |id, titles, position, priority| counters::Column { id, titles, position, priority };
    let mut figures = vec![
        (column("failures", ["FAIL/s", "FAILS"], 40, 5), Figure::Failures),
        (column("running", ["RUN"; 2], 50, 4), Figure::Running),
        (column("life", ["LIFE"; 2], 60, 3), Figure::MeanLifetime),
        (column("memory", ["MEM"; 2], 70, 6), Figure::Memory),
        (column("time", ["TIME"; 2], 100, 0), Figure::CpuSinceStart),
    ];
    figures.extend(
        counters::known(Waits::ALL).filter_map(|it| Some((it.column?, Figure::Counters(it.unit)))),
    );
    figures.sort_by_key(|(column, _)| column.position);
    figures.dedup_by_key(|(column, _)| column.id);
    figures
});

pub fn columns(totals: bool) -> impl Iterator<Item = Column> {
    FIGURES.iter().map(move |(column, figure)| {
        let width = match figure {
            Figure::Counters(Unit::Nanoseconds) => 5 + usize::from(totals),
            Figure::Counters(_) | Figure::Failures | Figure::Memory => 5,
            Figure::Running => 4,
            Figure::MeanLifetime | Figure::CpuSinceStart => 6,
        };
        Column::figures(column.id, column.titles[usize::from(totals)], width, column.priority)
    })
}

/// Rates for `interval`, or without one, sums since the observer started.
pub fn cells(sum: &Sum, interval: Option<&Frame>) -> impl Iterator<Item = Cell> {
    let usage = if interval.is_some() { &sum.interval } else { &sum.since_start };
    let scaled = move |amount: u64| interval.map_or(amount as f64, |it| it.per_second(amount));
    FIGURES.iter().map(move |(column, figure)| match *figure {
        Figure::Counters(unit) => {
            let parts = counters::known(Waits::ALL)
                .filter(|it| it.column.is_some_and(|it| it.id == column.id));
            let amount = parts.map(|counter| (counter.get)(usage)).fold(0, u64::saturating_add);
            match unit {
                Unit::Nanoseconds if interval.is_some() => Cell::percent(scaled(amount) / 1e9),
                Unit::Nanoseconds => Cell::duration(amount),
                Unit::Count => Cell::figure(scaled(amount), text::count),
                Unit::Bytes => Cell::figure(scaled(amount), text::bytes),
            }
        }
        Figure::Failures => Cell::figure(scaled(usage.failures()), text::count),
        Figure::Running => Cell::figure(sum.running as f64, |running| {
            if running < 1e4 { running.to_string() } else { format!("{:.0}k", running / 1e3) }
        }),
        Figure::MeanLifetime => {
            Cell::duration(usage.lifetime_ns.checked_div(usage.exit_count()).unwrap_or(0))
        }
        Figure::Memory => Cell::size(sum.memory_bytes),
        Figure::CpuSinceStart => Cell::duration(sum.since_start.cpu_ns()),
    })
}
