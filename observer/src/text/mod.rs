//! Turns hostile bytes into names, and names and numbers into text for a terminal.

pub mod durations;
pub mod times;
pub mod yaml;

use crate::model::{Name, SECOND_NS, seconds};
use std::{borrow::Cow, fmt::Write};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// The most bytes in a label, field value or request id.
pub const NAME_MAX: usize = 255;

pub fn name(text: &str) -> Name {
    // The empty name is shared, and by far the most common.
    if text.is_empty() {
        Name::default()
    } else {
        text[..text.floor_char_boundary(NAME_MAX)].into()
    }
}

/// What `ps` shows of `args`, without the padding of a title.
pub fn title(args: &[u8]) -> Name {
    name(crate::model::command_line::joined(args).trim_end())
}

/// The text before the first NUL.
pub fn until_nul(bytes: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(bytes.split(|byte| *byte == 0).next().unwrap_or_default())
}

/// What a terminal would act on, or what would reorder or hide its neighbours.
fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}')
        || matches!(c, '\u{2060}'..='\u{2069}' | '\u{feff}')
}

pub fn printable(text: &str) -> Cow<'_, str> {
    escape(text, |c, escaped| escaped.extend(c.escape_default()))
}

/// JSON on one line, and safe on a terminal: JSON itself lets C1 controls through.
pub fn json(value: &impl serde::Serialize) -> String {
    let json = serde_json::to_string(value).unwrap_or_default();
    escape(&json, |c, escaped| escaped.push_str(&format!("\\u{:04x}", u32::from(c)))).into_owned()
}

fn escape(text: &str, write: impl Fn(char, &mut String)) -> Cow<'_, str> {
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let mut escaped = String::new();
    for c in text.chars() {
        if is_unsafe(c) {
            write(c, &mut escaped);
        } else {
            escaped.push(c);
        }
    }
    escaped.into()
}

/// `text`, made printable and then padded or cut to exactly `width` cells.
pub fn fit(text: &str, width: usize) -> String {
    let mut fitted = printable(text).into_owned();
    if fitted.width() > width {
        let mut used = 0;
        fitted.retain(|c| {
            used += c.width().unwrap_or(0);
            used < width
        });
        // A sequence can be wider than its characters are one by one.
        while fitted.width() >= width.max(1) {
            fitted.pop();
        }
        fitted.extend((width > 0).then_some('…'));
    }
    let padding = width.saturating_sub(fitted.width());
    fitted.extend(std::iter::repeat_n(' ', padding));
    fitted
}

/// Arguments on one line, for a person to read. It is still hostile.
pub fn command_line(args: &[String]) -> String {
    let quoted = |arg: &String| {
        if arg.is_empty() || arg.contains(' ') { format!("'{arg}'") } else { arg.clone() }
    };
    args.iter().map(quoted).collect::<Vec<_>>().join(" ")
}

/// About three significant digits.
fn scaled(value: f64, unit: &str) -> String {
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    format!("{value:.decimals$}{unit}")
}

pub fn duration(ns: u64) -> String {
    let whole = ns / SECOND_NS;
    match ns {
        0 => "0".to_owned(),
        1..999_500_000 => scaled(ns as f64 / 1e6, "ms"),
        _ if whole < 100 => scaled(seconds(ns), "s"),
        _ if whole < 3600 => format!("{}m{:02}s", whole / 60, whole % 60),
        _ if whole < 86_400 => format!("{}h{:02}m", whole / 3600, whole / 60 % 60),
        _ => format!("{}d{:02}h", whole / 86_400, whole / 3600 % 24),
    }
}

fn with_prefix(mut value: f64, step: f64, prefixes: [&str; 5]) -> String {
    let mut prefix = prefixes[0];
    for larger in &prefixes[1..] {
        if value < 999.5 {
            break;
        }
        (value, prefix) = (value / step, larger);
    }
    if prefix == prefixes[0] && (value.fract() == 0.0 || value >= 9.95) {
        format!("{value:.0}{prefix}")
    } else if prefix == prefixes[0] {
        format!("{value:.1}{prefix}")
    } else {
        scaled(value, prefix)
    }
}

pub fn bytes(bytes: f64) -> String {
    with_prefix(bytes.round(), 1024.0, ["", "K", "M", "G", "T"])
}

pub fn count(count: f64) -> String {
    with_prefix(count, 1000.0, ["", "k", "M", "G", "T"])
}

/// Lays out rows under their first, with the first `text_columns` to the left and the rest right.
pub fn table(rows: &[Vec<String>], text_columns: usize) -> String {
    const WIDEST: usize = 48;
    let columns = rows.first().map_or(0, Vec::len);
    let width = |at: usize| rows.iter().map(|row| printable(&row[at]).width()).max().unwrap_or(0);
    let widths: Vec<usize> = (0..columns).map(|at| width(at).min(WIDEST)).collect();
    let mut text = String::new();
    for row in rows {
        for (at, (cell, &width)) in row.iter().zip(&widths).enumerate() {
            if at < text_columns {
                text += &fit(cell, width);
            } else {
                let _ = write!(text, "{:>width$}", printable(cell));
            }
            text += "  ";
        }
        text.truncate(text.trim_end_matches(' ').len());
        text.push('\n');
    }
    text
}

/// In RFC 3339 and UTC.
pub fn timestamp(unix_ns: u64) -> String {
    let time = std::time::UNIX_EPOCH + std::time::Duration::from_nanos(unix_ns);
    humantime::format_rfc3339_millis(time).to_string()
}

/// The closest of `known` to a word that is none of them, if one is close.
pub fn suggest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let scored = known.into_iter().map(|option| (strsim::jaro_winkler(word, option), option));
    scored.filter(|(score, _)| *score > 0.75).max_by(|a, b| a.0.total_cmp(&b.0)).map(|best| best.1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn numbers_read_well() {
        let durations = [0, 750_000, 48_000_000, 1_500_000_000, 125 * SECOND_NS, 7260 * SECOND_NS];
        assert_eq!(durations.map(duration), ["0", "0.75ms", "48.0ms", "1.50s", "2m05s", "2h01m"]);
        assert_eq!([0.0, 512.0, 1000.0, 3e8].map(bytes), ["0", "512", "0.98K", "286M"]);
        assert_eq!([0.25, 7.0, 12.4, 20_000.0].map(count), ["0.2", "7", "12", "20.0k"]);
    }

    #[test]
    fn escapes_what_a_terminal_would_obey() {
        assert_eq!(printable("a\x1b[2J\n\u{202e}日"), "a\\u{1b}[2J\\n\\u{202e}日");
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn fitted_text_fills_its_cells(text in "(.|[\x00-\x1f日本❤\u{fe0f}]){0,30}", width in 0..20usize) {
            let fitted = fit(&text, width);
            prop_assert_eq!(fitted.width(), width);
            prop_assert!(!fitted.contains(char::is_control));
        }
    }
}
