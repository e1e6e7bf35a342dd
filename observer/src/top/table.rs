//! A table that can be sorted, filtered and fitted to a width, for the screen and for plain text.

use super::drill::Drill;
use crate::text;
use std::cmp::Ordering;

/// The least that a column of names is given before a column of figures is dropped.
const MIN_NAME_WIDTH: usize = 16;

#[derive(Clone, Copy)]
pub struct Column {
    /// Stays the same between rates and totals.
    pub id: &'static str,
    pub title: &'static str,
    /// 0 for names, which share what is left.
    pub width: usize,
    /// The lowest goes first on a narrow screen.
    pub priority: u8,
}

impl Column {
    pub const fn names(title: &'static str) -> Self {
        Self { id: title, title, width: 0, priority: u8::MAX }
    }

    pub const fn figures(
        id: &'static str,
        title: &'static str,
        width: usize,
        priority: u8,
    ) -> Self {
        Self { id, title, width, priority }
    }
}

pub struct Cell {
    pub text: String,
    /// What it sorts by, if not its text.
    pub value: Option<f64>,
}

impl Cell {
    pub fn name(text: impl Into<String>) -> Self {
        Self { text: text.into(), value: None }
    }

    /// A zero or an unknown is a dash, so that the figures that matter stand out.
    pub fn figure(value: f64, show: impl Fn(f64) -> String) -> Self {
        let value = if value.is_finite() { value } else { 0.0 };
        Self { text: if value == 0.0 { "-".to_owned() } else { show(value) }, value: Some(value) }
    }

    pub fn duration(ns: u64) -> Self {
        Self::figure(ns as f64, |ns| text::duration(ns as u64))
    }

    pub fn size(bytes: u64) -> Self {
        Self::figure(bytes as f64, text::bytes)
    }

    pub fn percent(share: f64) -> Self {
        Self::figure(share * 100.0, |percent| {
            if percent < 999.5 { format!("{percent:.1}") } else { format!("{percent:.0}") }
        })
    }

    fn compare(&self, other: &Self) -> Ordering {
        match (self.value, other.value) {
            (Some(own), Some(other)) => other.total_cmp(&own),
            _ => self.text.cmp(&other.text),
        }
    }
}

#[derive(Default)]
pub struct Row {
    pub cells: Vec<Cell>,
    /// Tells it from the others from one frame to the next.
    pub key: String,
    /// Where Enter leads.
    pub drill: Option<Drill>,
    /// It has failed, or is to blame.
    pub failed: bool,
    /// It has ended, or did nothing in this interval.
    pub faint: bool,
}

#[derive(Default)]
pub struct Table {
    pub columns: Vec<Column>,
    pub rows: Vec<Row>,
    /// The id of the column that it is sorted by.
    pub sorted_by: &'static str,
    pub inverted: bool,
    /// Shown in place of no rows.
    pub if_empty: &'static str,
}

impl Table {
    /// Largest or alphabetically first on top. An `id` that it lacks leaves its own order.
    pub fn sort(&mut self, id: Option<&'static str>, inverted: bool) {
        let position = |id| self.columns.iter().position(|column| column.id == id);
        let Some(at) = id.and_then(position).or_else(|| position(self.sorted_by)) else { return };
        (self.sorted_by, self.inverted) = (self.columns[at].id, inverted);
        self.rows.sort_by(|a, b| {
            let order = a.cells[at].compare(&b.cells[at]);
            if inverted { order.reverse() } else { order }.then(a.faint.cmp(&b.faint))
        });
    }

    pub fn remove_column(&mut self, id: &str) {
        if let Some(at) = self.columns.iter().position(|column| column.id == id) {
            self.columns.remove(at);
            self.rows.iter_mut().for_each(|row| drop(row.cells.remove(at)));
        }
    }

    pub fn filter(&mut self, needle: &str) {
        let needle = needle.to_lowercase();
        let searched = |column: &Column| column.width == 0 || column.id == "pid";
        self.rows.retain(|row| {
            let mut cells =
                row.cells.iter().zip(&self.columns).filter(|(_, column)| searched(column));
            cells.any(|(cell, _)| cell.text.to_lowercase().contains(&needle))
        });
    }

    fn title(&self, column: &Column) -> String {
        let is_descending = (column.width > 0) != self.inverted;
        match (column.id == self.sorted_by, is_descending) {
            (false, _) => column.title.to_owned(),
            (true, true) => format!("{}▼", column.title),
            (true, false) => format!("{}▲", column.title),
        }
    }

    /// The position and width of each column that fits in `width`.
    pub fn layout(&self, width: usize) -> Vec<(usize, usize)> {
        let least = |column: &Column| match column.width {
            0 => MIN_NAME_WIDTH,
            width => width.max(self.title(column).chars().count()),
        };
        let mut shown: Vec<(usize, usize)> = self.columns.iter().map(least).enumerate().collect();
        let used =
            |shown: &[(usize, usize)]| shown.iter().map(|(_, width)| width + 1).sum::<usize>();
        while used(&shown) > width + 1 {
            let droppable = shown.iter().map(|(at, _)| &self.columns[*at]).enumerate().skip(1);
            let droppable = droppable.filter(|(_, column)| column.id != self.sorted_by);
            let Some((drop, _)) = droppable.min_by_key(|(_, column)| column.priority) else {
                break;
            };
            shown.remove(drop);
        }
        let names = shown.iter().filter(|(at, _)| self.columns[*at].width == 0).count().max(1);
        let spare = ((width + 1).saturating_sub(used(&shown)) / names)
            .min(if self.columns.len() == 1 { width } else { 32 });
        for (at, width) in &mut shown {
            *width += if self.columns[*at].width == 0 { spare } else { 0 };
        }
        shown
    }

    /// The titles, or `row`, as one line.
    pub fn line(&self, layout: &[(usize, usize)], row: Option<&Row>) -> String {
        let cells = layout.iter().map(|&(at, width)| {
            let column = &self.columns[at];
            let content = row.map_or_else(|| self.title(column), |row| row.cells[at].text.clone());
            if column.width == 0 {
                text::fit(&content, width)
            } else {
                format!("{content:>width$}")
            }
        });
        cells.collect::<Vec<_>>().join(" ")
    }

    /// Every column, as wide as it needs to be.
    pub fn plain(&self) -> String {
        if self.rows.is_empty() {
            return format!("{}\n", self.if_empty);
        }
        let titles = self.columns.iter().map(|column| column.title.to_owned()).collect();
        let rows =
            self.rows.iter().map(|row| row.cells.iter().map(|cell| cell.text.clone()).collect());
        let names = self.columns.iter().take_while(|column| column.width == 0).count();
        text::table(&std::iter::once(titles).chain(rows).collect::<Vec<_>>(), names)
    }
}
