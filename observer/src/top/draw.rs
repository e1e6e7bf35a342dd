//! Draws the state. Colour only ever repeats what the text or its weight already says.

use super::{header, state::State, views::View};
use crate::text;
use ratatui::{
    layout::{Constraint, Layout, Rect},
    style::{Color, Style, Stylize},
    text::{Line, Span},
    widgets::{Paragraph, Wrap},
};

const HELP: &str = "\
Tab 1-7   Services, commands, exits, pressure, fields, who waits, incidents
Enter     Open a row, or go to the time of an incident; Esc goes back
↑ ↓ j k   Select; also PgUp, PgDn, Home and End
P M T     Sort by CPU, memory or total CPU time
< > I     Sort by the previous or next column; invert the order
/ q       Filter by name, which Esc clears; quit
t         Rates for the interval, or totals since the observer started
Space     Pause; ← → step. In history - + jump 1 min, { } 10, and @ to a time
CPU%      100 is one core
GONE%     The part of CPU% from processes that have already ended
WAIT%     Runnable, but not running; IOWAIT%, blocked on a disk. 100 is a thread
SPAWN/s   Processes started; FAIL/s, those that ended in an error or a signal
RUN LIFE  Processes alive now; the mean lifetime of those that ended
MEM       Resident memory now, or the recent peak of those that ended
FLT IO    Page faults; bytes to and from block devices
Pressure  The share of time in which some tasks stalled; FULL%, all of them
Fields    CPU may be too low by ERROR; OVER is the time that it covers
WHY       A HOG starves others; crowded, it queues behind itself or its equals
Waiting   THROT%, held back by QUOTA%; FILL%, MEM less idle cache, of LIMIT
rows cover: the share of the host's busy CPU time that the rows add up to";

pub struct Palette {
    pub has_colour: bool,
}

impl Palette {
    fn ink(&self, colour: Color) -> Style {
        if self.has_colour { Style::new().fg(colour) } else { Style::new() }
    }
}

pub fn draw(screen: &mut ratatui::Frame, state: &mut State, palette: &Palette) {
    let area = screen.area();
    let history = state.history();
    let spark_width = (usize::from(area.width).saturating_sub(44) / 3).clamp(1, 30);
    let mut lines: Vec<Line> = header::lines(&history, spark_width).map(Line::from).into();
    let past = history.last().and_then(|frame| header::past(frame));
    lines.extend(past.map(|past| Line::styled(past, palette.ink(Color::Yellow).bold())));
    if let Some((losses, is_new)) = history.last().and_then(|frame| header::losses(frame)) {
        lines.push(Line::styled(
            losses,
            if is_new { palette.ink(Color::Yellow).bold() } else { Style::new().dim() },
        ));
    }
    for trouble in state.trouble.iter().chain(&state.notice) {
        let trouble: Vec<char> = text::printable(trouble).chars().collect();
        let pieces = trouble.chunks(usize::from(area.width).max(1)).take(3).map(String::from_iter);
        lines.extend(pieces.map(|piece| Line::styled(piece, palette.ink(Color::Red).bold())));
    }
    let heights = [
        Constraint::Length(lines.len() as u16),
        Constraint::Length(1),
        Constraint::Fill(1),
        Constraint::Length(1),
    ];
    let [top, tabs, body, bottom] = Layout::vertical(heights).areas(area);
    screen.render_widget(Paragraph::new(lines), top);
    screen.render_widget(status(state, palette).right_aligned(), tabs);
    screen.render_widget(navigation(state, palette), tabs);
    screen.render_widget(footer(state), bottom);
    if state.help {
        screen.render_widget(Paragraph::new(HELP), body);
    } else {
        rows(screen, body, state, palette);
    }
}

fn navigation(state: &State, palette: &Palette) -> Line<'static> {
    let tab = |view: View| {
        let style = if view == state.view {
            palette.ink(Color::Cyan).bold().reversed()
        } else {
            Style::new()
        };
        [Span::raw(" "), Span::styled(format!("{view:?}"), style)]
    };
    if state.drills.is_empty() {
        return View::ALL.into_iter().flat_map(tab).collect();
    }
    let steps = state
        .drills
        .iter()
        .map(|(drill, _)| format!(" › {}", text::fit(&drill.name(), 18).trim_end()).bold());
    tab(state.view).into_iter().chain(steps).collect()
}

fn status(state: &State, palette: &Palette) -> Line<'static> {
    let Some(frame) = state.history().pop().filter(|frame| frame.past.is_none()) else {
        return Line::default();
    };
    let time = text::timestamp(frame.unix_time_ns);
    let span = if state.totals {
        format!("total of {}", text::duration(frame.uptime_ns))
    } else {
        format!("{}Z", time.get(11..19).unwrap_or_default())
    };
    match state.paused_at {
        Some(at) => Line::styled(
            format!("PAUSED {}/{} {span}", at + 1, state.frames.len()),
            palette.ink(Color::Yellow).bold(),
        ),
        None => Line::from(span),
    }
}

fn footer(state: &State) -> Line<'static> {
    let filter = text::printable(&state.filter);
    if let Some(typed) = &state.typed_time {
        return Line::from(format!(
            "Go to (03:00, 2026-12-26 03:00 or 10m): {}█",
            text::printable(typed)
        ));
    } else if state.editing_filter {
        return Line::from(format!("Filter: {filter}█"));
    } else if state.help {
        return Line::from("Any key goes back.");
    }
    let keys: &[(&str, &str)] = match state.paused_at {
        None if state.past.is_entered() => &[
            ("←→", "step"),
            ("-+ {}", "jump"),
            ("@", "go to"),
            ("Tab", "view"),
            ("Enter", "open"),
            ("?", "help"),
            ("q", "quit"),
        ],
        Some(_) if state.past.is_open => &[
            ("←→", "step"),
            ("-+ {}", "jump"),
            ("@", "go to"),
            ("Space", "resume"),
            ("Enter", "open"),
            ("?", "help"),
            ("q", "quit"),
        ],
        Some(_) => &[
            ("←→", "step"),
            ("Space", "resume"),
            ("Enter", "open"),
            ("Esc", "back"),
            ("?", "help"),
            ("q", "quit"),
        ],
        None if !filter.is_empty() => {
            &[("Esc", "clear"), ("Tab", "view"), ("Enter", "open"), ("?", "help"), ("q", "quit")]
        }
        None => &[
            ("Tab", "view"),
            ("Enter", "open"),
            ("/", "filter"),
            ("t", "totals"),
            ("Space", "pause"),
            ("?", "help"),
            ("q", "quit"),
        ],
    };
    let active = (!filter.is_empty()).then(|| format!("Filter: {filter}  ").bold());
    let keys = keys.iter().flat_map(|(key, action)| [key.bold(), format!(" {action}  ").into()]);
    active.into_iter().chain(keys).collect()
}

fn rows(screen: &mut ratatui::Frame, area: Rect, state: &mut State, palette: &Palette) {
    let table = state.table();
    let layout = table.layout(area.width.into());
    let selection = state.selection(&table);
    state.page = usize::from(area.height).saturating_sub(1).max(1);
    state.scroll = state.scroll.clamp((selection + 1).saturating_sub(state.page), selection);

    let titles = Line::styled(table.line(&layout, None), palette.ink(Color::Green).bold());
    let rows =
        table.rows.iter().enumerate().skip(state.scroll).take(state.page).map(|(at, row)| {
            let style = match (row.failed, row.faint) {
                (true, _) => palette.ink(Color::Red).bold(),
                (_, true) if at != selection => Style::new().dim(),
                _ => Style::new(),
            };
            Line::styled(
                table.line(&layout, Some(row)),
                if at == selection { style.reversed() } else { style },
            )
        });
    if table.rows.is_empty() {
        screen.render_widget(
            Paragraph::new(format!("\n{}", table.if_empty)).wrap(Wrap { trim: true }),
            area,
        );
    } else {
        screen.render_widget(
            Paragraph::new([titles].into_iter().chain(rows).collect::<Vec<_>>()),
            area,
        );
    }
}
