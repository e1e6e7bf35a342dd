//! Times as a user writes and reads them, in the local zone.

use super::durations::{self, Fault};
use crate::model::{Invalid, Span, nanos};
use jiff::{
    Timestamp, ToSpan,
    civil::{DateTime, Time},
    tz::{AmbiguousOffset, TimeZone},
};
use std::time::Duration;

const FORMS: &str =
    "give 03:00, \"2026-12-26 03:00\", RFC 3339, @ and Unix seconds, or an age such as 10m";

const HALF_A_DAY: Duration = Duration::from_hours(12);

fn timestamp(unix_ns: u64) -> Timestamp {
    Timestamp::from_nanosecond(unix_ns.into()).unwrap_or(Timestamp::MAX)
}

/// `format` is as for strftime.
pub fn local(unix_ns: u64, format: &str) -> String {
    timestamp(unix_ns).to_zoned(TimeZone::system()).strftime(format).to_string()
}

/// With its date and its zone.
pub fn full(unix_ns: u64) -> String {
    local(unix_ns, "%F %T %Z")
}

/// It says the date and the zone once, if they are the same at both ends.
pub fn span(span: Span) -> String {
    let [since, until] = [span.since_ns, span.until_ns].map(|at| local(at, "%F %Z"));
    if since == until {
        format!("{} to {}", local(span.since_ns, "%F %T"), local(span.until_ns, "%T %Z"))
    } else {
        format!("{} to {}", full(span.since_ns), full(span.until_ns))
    }
}

/// What the times that a user gives are relative to.
pub struct Clock {
    now_ns: u64,
    zone: TimeZone,
}

impl Clock {
    pub fn new(now_ns: u64) -> Self {
        Self { now_ns, zone: TimeZone::system() }
    }

    /// A time of day is the latest such that is past.
    pub fn parse(&self, text: &str) -> Result<u64, Invalid> {
        self.parse_near(text, None)
    }

    /// `default_ns` is the length of a window with no `since`. A time of day as `until` is the first
    /// such after `since`.
    pub fn window(
        &self,
        since: Option<&str>,
        until: Option<&str>,
        default_ns: u64,
    ) -> Result<Span, Invalid> {
        let since_ns = since.map(|since| self.parse(since)).transpose()?;
        let until_ns = until.map_or(Ok(self.now_ns), |until| self.parse_near(until, since_ns))?;
        let since_ns = since_ns.unwrap_or(until_ns.saturating_sub(default_ns));
        if since_ns >= until_ns {
            let (since, end) = (full(since_ns), if until.is_some() { "--until" } else { "now" });
            return Err(Invalid(format!(
                "--since is {since}, and {end} is {}: give an earlier --since",
                full(until_ns)
            )));
        }
        let is_tomorrow =
            until.is_some_and(is_time_of_day) && until_ns > self.now_ns + nanos(HALF_A_DAY);
        if is_tomorrow {
            let until = full(until_ns);
            return Err(Invalid(format!("--until would be {until}: give an earlier --since")));
        }
        Ok(Span { since_ns, until_ns })
    }

    /// A window as long as `span`. It starts at the time `text`, or if that is an age, that long
    /// before `span` does.
    pub fn shifted(&self, span: Span, text: &str) -> Result<Span, Invalid> {
        let start = Self { now_ns: span.since_ns, zone: self.zone.clone() };
        let since_ns = if age(text).is_ok() { &start } else { self }.parse(text)?;
        Ok(Span { since_ns, until_ns: since_ns.saturating_add(span.len_ns()) })
    }

    fn parse_near(&self, original: &str, after_ns: Option<u64>) -> Result<u64, Invalid> {
        let bad = || Invalid(format!("{original:?} is not a time: {FORMS}"));
        let text = original.trim().to_lowercase();
        if text == "now" {
            return Ok(self.now_ns);
        } else if let Some(seconds) = text.strip_prefix('@') {
            // Milliseconds would be thousands of years away.
            let since_epoch = humantime::parse_duration(&format!("{seconds}s")).ok();
            return since_epoch.and_then(|it| it.as_nanos().try_into().ok()).ok_or_else(bad);
        }
        match age(original) {
            Ok(age) => return Ok(self.now_ns.saturating_sub(nanos(age))),
            Err(Fault::Ambiguous(message)) => return Err(Invalid(message)),
            Err(Fault::NotADuration) => {}
        }
        let words: Vec<String> = text.split_whitespace().map(|word| self.standard(word)).collect();
        // People copy the `UTC` that a report prints, and the offset that git does.
        let text = words.join(" ").replace(" utc", "z").replace(" +", "+").replace(" -", "-");
        let time = if let Ok(exact) = text.parse::<Timestamp>() {
            exact
        } else if let Ok(local) = text.parse::<DateTime>() {
            self.resolve(local)?
        } else {
            // An offset here would be ignored.
            let time = text.parse().ok().filter(|_| is_time_of_day(&text));
            self.on_nearest_day(time.ok_or_else(bad)?, after_ns)?
        };
        Ok(time.as_nanosecond().clamp(0, u64::MAX.into()) as u64)
    }

    /// `yesterday`, `3am` or `3:00`, as ISO 8601 has it.
    fn standard(&self, word: &str) -> String {
        let today = self.zone.to_datetime(timestamp(self.now_ns)).date();
        let on_a_dial = ["%I%p", "%I:%M%p"].iter().find_map(|it| Time::strptime(it, word).ok());
        match (word, on_a_dial) {
            ("today", _) => today.to_string(),
            ("yesterday", _) => today.saturating_sub(1.day()).to_string(),
            (_, Some(time)) => time.to_string(),
            _ if word.find(':') == Some(1) => format!("0{word}"),
            _ => word.to_owned(),
        }
    }

    fn on_nearest_day(&self, time: Time, after_ns: Option<u64>) -> Result<Timestamp, Invalid> {
        let base = self.zone.to_datetime(timestamp(after_ns.unwrap_or(self.now_ns)));
        let days = match after_ns {
            Some(_) => i32::from(time <= base.time()),
            None => -i32::from(time > base.time()),
        };
        self.resolve(base.date().saturating_add(days.days()).to_datetime(time))
    }

    fn resolve(&self, local: DateTime) -> Result<Timestamp, Invalid> {
        let candidates = self.zone.to_ambiguous_timestamp(local);
        let with = |offset| with_offset(local, offset);
        match candidates.offset() {
            // It fails only past either end of the range of times.
            AmbiguousOffset::Unambiguous { .. } => Ok(candidates
                .unambiguous()
                .unwrap_or(if local.year() > 0 { Timestamp::MAX } else { Timestamp::MIN })),
            AmbiguousOffset::Gap { .. } => Err(Invalid(format!(
                "the clocks went forward over {local}: give a time before or after that"
            ))),
            AmbiguousOffset::Fold { before, after } => Err(Invalid(format!(
                "the clocks went back, so {local} came twice: give {} or {}",
                with(before),
                with(after)
            ))),
        }
    }
}

fn age(text: &str) -> Result<Duration, Fault> {
    let text = text.trim().trim_start_matches('-');
    let ends_in_ago = text.to_ascii_lowercase().ends_with("ago");
    durations::parse(if ends_in_ago { text[..text.len() - "ago".len()].trim() } else { text })
}

fn is_time_of_day(text: &str) -> bool {
    text.contains(':') && text.chars().all(|c| c.is_ascii_digit() || ":.".contains(c))
}

fn with_offset(local: DateTime, offset: jiff::tz::Offset) -> String {
    offset
        .to_timestamp(local)
        .map(|time| time.display_with_offset(offset).to_string())
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unix_ns(utc: &str) -> u64 {
        format!("{utc}Z").parse::<Timestamp>().unwrap().as_nanosecond() as u64
    }

    /// In central Europe.
    fn at(utc: &str) -> Clock {
        Clock { now_ns: unix_ns(utc), zone: TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap() }
    }

    #[test]
    fn every_spelling_of_a_time_is_the_same_time() {
        let (clock, expected) = (at("2026-12-26T02:10"), unix_ns("2026-12-26T02:00"));
        for text in [
            "03:00",
            "3:00",
            " 03:00:00 ",
            "2026-12-26 03:00",
            "2026-12-26  3:00",
            "2026-12-26T03:00:00",
            "2026-12-26t02:00:00z",
            "2026-12-26T02:00:00.000Z",
            "2026-12-26 02:00:00 UTC",
            "2026-12-25T21:00:00-05:00",
            "@1798250400",
            "@1798250400.0",
            "10m",
            "10 Min",
            "3am",
            "3:00AM",
            "Today 3:00",
            "2026-12-26 03:00:00 +0100",
            "-10m",
            "600s ago",
        ] {
            assert_eq!(clock.parse(text).map_err(|it| it.0), Ok(expected), "{text}");
        }
        assert_eq!(clock.parse("23:00").unwrap(), unix_ns("2026-12-25T22:00"));
        assert_eq!(clock.parse("2026-12-26").unwrap(), unix_ns("2026-12-25T23:00"));
        assert_eq!(clock.parse("yesterday 11pm").unwrap(), unix_ns("2026-12-25T22:00"));
        assert_eq!(clock.parse("9999-12-31").unwrap(), u64::MAX);
        assert!(clock.parse("1M").unwrap_err().0.contains("minutes or months"));
        for text in
            ["", "10", "25:00", "03:00+05:00", "12/26/2026", "@", "@-1", "@1798250400000", "soon"]
        {
            assert!(clock.parse(text).unwrap_err().0.contains("is not a time"), "{text}");
        }
    }

    #[test]
    fn an_end_follows_its_start() {
        let window = |since, until| at("2026-12-26T02:10").window(Some(since), Some(until), 0);
        assert_eq!(window("03:00", "03:30").unwrap().until_ns, unix_ns("2026-12-26T02:30"));
        assert_eq!(window("23:50", "00:10").unwrap().len_ns(), 1_200_000_000_000);
        for (since, until) in [("5m", "10m"), ("03:00", "02:50"), ("03:00", "03:00")] {
            assert!(window(since, until).unwrap_err().0.contains("earlier --since"));
        }
    }

    #[test]
    fn a_window_is_shifted_by_an_age_or_to_a_time() {
        let clock = at("2026-12-26T02:10");
        let window = |since, until| clock.window(Some(since), Some(until), 0).unwrap();
        for against in ["1h", "02:00", "today 2am"] {
            assert_eq!(
                clock.shifted(window("03:00", "03:05"), against).unwrap(),
                window("02:00", "02:05")
            );
        }
    }

    #[test]
    fn a_change_of_the_clocks_is_named() {
        let twice = at("2026-10-25T09:00").parse("02:30").unwrap_err().0;
        assert!(
            twice.ends_with("2026-10-25T02:30:00+02:00 or 2026-10-25T02:30:00+01:00"),
            "{twice}"
        );
        assert!(at("2026-03-29T09:00").parse("02:30").unwrap_err().0.contains("went forward"));
        assert_eq!(at("2026-10-25T09:00").parse("23:00").unwrap(), unix_ns("2026-10-24T21:00"));
    }
}
