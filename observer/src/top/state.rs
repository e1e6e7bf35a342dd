//! What the user is looking at, and what each key does to that.

use super::{
    drill::Drill,
    past::{Move, Past},
    source::{Answer, NOT_ADVANCING},
    table::Table,
    views::{View, Views},
};
use crate::{
    analysis::Frame,
    model::{Incident, SECOND_NS, Seek},
    source::clock,
    text::times::Clock,
};
use ratatui::crossterm::event::{KeyCode, KeyEvent};
use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

/// Intervals that can be stepped back through.
const HISTORY: usize = 150;
/// Fewer are kept if they would have more rows than this in all.
const HISTORY_ROWS: usize = 150_000;
const INCIDENTS_REFRESH: Duration = Duration::from_secs(10);
const MINUTE_NS: i64 = 60 * SECOND_NS as i64;

#[derive(Default)]
pub struct State {
    pub frames: VecDeque<Frame>,
    /// While paused, the position of the frame on show.
    pub paused_at: Option<usize>,
    pub past: Past,
    incidents: Vec<Incident>,
    /// When they were last asked for, unless the view has been left since.
    incidents_asked_at: Option<Instant>,
    /// The time to go to, while it is being typed.
    pub typed_time: Option<String>,
    /// Why the last key did not move in time.
    pub notice: Option<String>,
    /// Why there is no fresh frame.
    pub trouble: Option<String>,
    pub view: View,
    /// Each step down, with the key of the row that led there.
    pub drills: Vec<(Drill, String)>,
    pub totals: bool,
    sort: Option<&'static str>,
    inverted: bool,
    pub filter: String,
    pub editing_filter: bool,
    pub help: bool,
    /// The key of the selected row, which it follows as the order changes. `None` stays on top.
    selected: Option<String>,
    pub scroll: usize,
    /// Rows on the screen.
    pub page: usize,
}

impl State {
    pub fn new(view: View) -> Self {
        Self { view, ..Self::default() }
    }

    pub fn receive(&mut self, answer: anyhow::Result<Answer>) {
        self.trouble = None;
        match answer {
            Ok(Answer::Frame(frame)) => self.push(*frame),
            Ok(Answer::Restarted | Answer::Ended) => {}
            Ok(Answer::Stalled) => self.trouble = Some(format!("Retrying: {NOT_ADVANCING}")),
            Err(error) => self.trouble = Some(format!("Retrying: {error:#}")),
        }
    }

    /// What to ask history, if anything.
    pub fn next_question(&mut self) -> Option<(Seek, u64)> {
        let shown = self.history().pop()?.span();
        self.past.next_question(shown)
    }

    /// Whether to ask history for its incidents now.
    pub fn wants_incidents(&mut self) -> bool {
        let is_stale = self.incidents_asked_at.is_none_or(|at| at.elapsed() > INCIDENTS_REFRESH);
        let wants = is_stale && self.view == View::Incidents && self.past.is_open;
        if wants {
            self.incidents_asked_at = Some(Instant::now());
        }
        wants
    }

    pub fn receive_incidents(&mut self, answer: anyhow::Result<Vec<Incident>>) {
        match answer {
            Ok(incidents) => self.incidents = incidents,
            Err(error) => self.notice = Some(format!("{error:#}")),
        }
    }

    pub fn receive_past(&mut self, answer: anyhow::Result<Option<Frame>>) {
        let (frame, error) =
            answer.map_or_else(|error| (None, Some(format!("{error:#}"))), |it| (it, None));
        let reached_ns = frame.as_ref().map_or(u64::MAX, |frame| frame.span().since_ns);
        let Some(step) = self.past.receive(frame) else { return };
        let goes_forward = matches!(step, Move::Forward | Move::Jump(0..));
        let meets_live =
            self.frames.front().is_some_and(|first| first.span().since_ns <= reached_ns);
        if error.is_some() {
            self.notice = error;
        } else if goes_forward && meets_live {
            self.past.leave();
            let later = self.frames.iter().position(|frame| frame.unix_time_ns > reached_ns);
            self.paused_at = Some(later.unwrap_or(if step == Move::Forward {
                0
            } else {
                self.frames.len() - 1
            }));
        } else if reached_ns == u64::MAX {
            self.notice = Some(format!(
                "History has nothing {}.",
                if goes_forward { "so late" } else { "so early" }
            ));
        }
    }

    fn push(&mut self, frame: Frame) {
        while self.frames.len() == HISTORY
            || self.frames.iter().map(Frame::rows).sum::<usize>() > HISTORY_ROWS
        {
            // A pause keeps what was shown before it, and gives up new intervals instead.
            if self.paused_at.is_some() {
                return;
            }
            self.frames.pop_front();
        }
        let is_on_show = self.paused_at.is_some_and(|at| at + 1 == self.frames.len());
        if let Some(previous) = self.frames.back_mut().filter(|_| !is_on_show) {
            previous.shrink();
        }
        self.frames.push_back(frame);
    }

    /// The frames up to the one on show.
    pub fn history(&self) -> Vec<&Frame> {
        if !self.past.frames.is_empty() {
            return self.past.frames.iter().collect();
        }
        self.frames.iter().take(self.paused_at.map_or(usize::MAX, |at| at + 1)).collect()
    }

    pub fn table(&self) -> Table {
        let Some(frame) = self.history().pop() else {
            return Table { if_empty: "Measuring the first interval…", ..Table::default() };
        };
        let views = Views {
            frame,
            totals: self.totals,
            incidents: self.past.is_open.then_some(&self.incidents),
        };
        let mut table = views.table(self.view, self.drills.last().map(|(drill, _)| drill));
        if !self.filter.is_empty() {
            table.filter(&self.filter);
            table.if_empty = "Nothing matches the filter. Esc clears it.";
        }
        table.sort(self.sort, self.inverted);
        table
    }

    pub fn selection(&self, table: &Table) -> usize {
        table.rows.iter().position(|row| Some(&row.key) == self.selected.as_ref()).unwrap_or(0)
    }

    /// Says whether to go on.
    pub fn press(&mut self, key: KeyEvent) -> bool {
        self.notice = None;
        if let Some(typed) = self.typed_time.take() {
            self.edit_time(typed, key.code);
            return true;
        } else if self.editing_filter {
            self.edit_filter(key.code);
            return true;
        } else if std::mem::take(&mut self.help) {
            return true;
        }
        let (table, page) = (self.table(), self.page.max(1) as isize);
        match key.code {
            KeyCode::Char('q') | KeyCode::F(10) => return false,
            KeyCode::Char('?' | 'h') | KeyCode::F(1) => self.help = true,
            KeyCode::Char('/') | KeyCode::F(3 | 4) => self.editing_filter = true,
            KeyCode::Tab => self.show(self.view as usize + 1),
            KeyCode::BackTab => self.show(self.view as usize + View::ALL.len() - 1),
            KeyCode::Char(digit @ '1'..='7') => self.show(digit as usize - '1' as usize),
            KeyCode::Char('P') => (self.sort, self.inverted) = (Some("cpu"), false),
            KeyCode::Char('M') => (self.sort, self.inverted) = (Some("memory"), false),
            KeyCode::Char('T') => (self.sort, self.inverted) = (Some("time"), false),
            KeyCode::Char('<') => self.shift_sort(&table, -1),
            KeyCode::Char('>') => self.shift_sort(&table, 1),
            KeyCode::Char('I') => self.inverted = !self.inverted,
            KeyCode::Char('t') => self.totals = !self.totals,
            KeyCode::Char(' ') if self.frames.is_empty() => {}
            KeyCode::Char(' ') if self.paused_at.is_some() => {
                self.paused_at = None;
                self.past.leave();
            }
            KeyCode::Char(' ') => self.step(0),
            KeyCode::Left | KeyCode::Char('[')
                if self.past.is_entered() || self.is_at_first_frame() =>
            {
                self.travel(Move::Back);
            }
            KeyCode::Left | KeyCode::Char('[') => self.step(-1),
            KeyCode::Right | KeyCode::Char(']') if self.past.is_entered() => {
                self.travel(Move::Forward)
            }
            KeyCode::Right | KeyCode::Char(']') if self.paused_at.is_some() => self.step(1),
            KeyCode::Char('-') => self.travel(Move::Jump(-MINUTE_NS)),
            KeyCode::Char('+' | '=') => self.travel(Move::Jump(MINUTE_NS)),
            KeyCode::Char('{') => self.travel(Move::Jump(-10 * MINUTE_NS)),
            KeyCode::Char('}') => self.travel(Move::Jump(10 * MINUTE_NS)),
            KeyCode::Char('@') if self.past.is_open => self.typed_time = Some(String::new()),
            KeyCode::Up | KeyCode::Char('k') => self.select(&table, -1),
            KeyCode::Down | KeyCode::Char('j') => self.select(&table, 1),
            KeyCode::PageUp => self.select(&table, -page),
            KeyCode::PageDown => self.select(&table, page),
            KeyCode::Home | KeyCode::Char('g') => self.selected = None,
            KeyCode::End | KeyCode::Char('G') => self.select(&table, isize::MAX),
            KeyCode::Enter => self.drill(table),
            KeyCode::Esc if !self.filter.is_empty() => self.filter.clear(),
            KeyCode::Esc | KeyCode::Backspace => {
                self.selected = self.drills.pop().map(|(_, key)| key)
            }
            _ => {}
        }
        true
    }

    fn edit_filter(&mut self, key: KeyCode) {
        match key {
            KeyCode::Char(c) if self.filter.len() < 200 => self.filter.push(c),
            KeyCode::Backspace => drop(self.filter.pop()),
            KeyCode::Esc => (self.filter, self.editing_filter) = Default::default(),
            KeyCode::Enter | KeyCode::Up | KeyCode::Down => self.editing_filter = false,
            _ => {}
        }
    }

    fn edit_time(&mut self, mut typed: String, key: KeyCode) {
        match key {
            KeyCode::Char(c) if typed.len() < 60 => typed.push(c),
            KeyCode::Backspace => drop(typed.pop()),
            KeyCode::Esc => return,
            KeyCode::Enter => {
                return match Clock::new(clock::unix_ns(clock::now_ns())).parse(&typed) {
                    Ok(unix_ns) => self.travel(Move::To(unix_ns)),
                    Err(error) => self.notice = Some(error.0),
                };
            }
            _ => {}
        }
        self.typed_time = Some(typed);
    }

    fn is_at_first_frame(&self) -> bool {
        self.paused_at.unwrap_or(self.frames.len().saturating_sub(1)) == 0
    }

    /// Pauses, and moves through history.
    fn travel(&mut self, step: Move) {
        self.step(0);
        self.past.queue(step);
    }

    fn show(&mut self, view: usize) {
        self.view = View::ALL[view % View::ALL.len()];
        (self.drills, self.selected, self.sort, self.inverted) = Default::default();
        self.incidents_asked_at = None;
    }

    fn shift_sort(&mut self, table: &Table, by: isize) {
        let Some(at) = table.columns.iter().position(|column| column.id == table.sorted_by) else {
            return;
        };
        self.sort =
            Some(table.columns[at.saturating_add_signed(by).min(table.columns.len() - 1)].id);
    }

    fn step(&mut self, by: isize) {
        let Some(newest) = self.frames.len().checked_sub(1) else { return };
        self.paused_at =
            Some(self.paused_at.unwrap_or(newest).saturating_add_signed(by).min(newest));
    }

    fn select(&mut self, table: &Table, by: isize) {
        let at =
            self.selection(table).saturating_add_signed(by).min(table.rows.len().saturating_sub(1));
        self.selected = table.rows.get(at).filter(|_| at > 0).map(|row| row.key.clone());
    }

    fn drill(&mut self, table: Table) {
        let at = self.selection(&table);
        if let Some(row) = table.rows.into_iter().nth(at)
            && let Some(drill) = row.drill
        {
            if let Drill::Time(unix_ns) = drill {
                self.show(View::Commands as usize);
                self.travel(Move::To(unix_ns));
            } else {
                self.drills.push((drill, row.key));
            }
            (self.selected, self.filter) = Default::default();
        }
    }
}
