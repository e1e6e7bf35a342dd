//! Prints intervals as plain text or JSON.

use super::{
    header, incidents,
    source::{Answer, Cursor, NOT_ADVANCING, Source},
    views::{View, Views},
};
use crate::{
    analysis::Frame,
    export,
    model::{Incident, Waits},
    text,
};
use anyhow::{Result, anyhow};
use std::{
    io::Write,
    sync::mpsc::Receiver,
    time::{Duration, Instant},
};

/// With a count, give up after this many snapshots in a row that make no interval. A restart of
/// the daemon explains one.
const MAX_USELESS_ANSWERS: u32 = 3;
/// Or after the daemon has been out of reach for this long.
const RESTART_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
pub enum Format {
    Text(View),
    Json,
}

/// Prints up to `count` intervals. A message on `stop` cuts the one in progress short. With no
/// `delay`, the source is not live, and an error is final.
pub fn print(
    source: Box<dyn Source>,
    (delay, count): (Duration, Option<u64>),
    format: Format,
    stop: &Receiver<()>,
    output: &mut impl Write,
) -> Result<()> {
    let mut cursor = Cursor::new(source);
    let (mut left, mut is_warned) = (count.unwrap_or(u64::MAX), false);
    // Since the last interval that was printed.
    let (mut useless_answers, mut unreachable_since) = (0, None);
    while left > 0 {
        let stopping = stop.recv_timeout(delay).is_ok();
        let asked_at = Instant::now();
        let trouble = match cursor.advance() {
            Ok(Answer::Frame(frame)) => {
                output.write_all(render(&frame, format).as_bytes())?;
                left -= 1;
                (useless_answers, unreachable_since, is_warned) = (0, None, false);
                None
            }
            Ok(Answer::Ended) => break,
            Err(error) if delay.is_zero() => return Err(error),
            Ok(Answer::Restarted | Answer::Stalled) => {
                useless_answers += 1;
                (useless_answers >= MAX_USELESS_ANSWERS).then(|| (anyhow!(NOT_ADVANCING), true))
            }
            Err(error) => {
                if unreachable_since.get_or_insert(asked_at).elapsed() < RESTART_PATIENCE {
                    Some((error, false))
                } else {
                    let why = format!(
                        "out of reach for {RESTART_PATIENCE:?}: check that the daemon runs"
                    );
                    Some((error.context(why), true))
                }
            }
        };
        match trouble {
            _ if stopping => break,
            // A script waits for the end.
            Some((error, true)) if count.is_some() => return Err(error),
            Some((error, _)) if !std::mem::replace(&mut is_warned, true) => {
                tracing::warn!("retrying: {error:#}")
            }
            _ => {}
        }
    }
    Ok(())
}

/// Once, since they belong to no one interval.
pub fn print_incidents(
    incidents: &[Incident],
    format: Format,
    output: &mut impl Write,
) -> Result<()> {
    let line = |it: &Incident| text::json(&export::incident::object(it, Waits::ALL)) + "\n";
    let text = match format {
        Format::Json => incidents.iter().map(line).collect(),
        Format::Text(_) => incidents::table(Some(incidents)).plain(),
    };
    Ok(output.write_all(text.as_bytes())?)
}

fn render(frame: &Frame, format: Format) -> String {
    let Format::Text(view) = format else {
        return text::json(&export::frame::object(frame)) + "\n";
    };
    let mut table = Views { frame, totals: false, incidents: None }.table(view, None);
    table.sort(None, false);
    let [cpu, pressure] = header::lines(&[frame], 0);
    let losses = header::losses(frame).map(|(losses, _)| losses + "\n").unwrap_or_default();
    let past = header::past(frame).map(|past| past + "\n").unwrap_or_default();
    format!(
        "{}  {cpu}\n{pressure}\n{past}{losses}{}\n",
        text::timestamp(frame.unix_time_ns),
        table.plain()
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::SECOND_NS;
    use serde_json::Value;

    /// Has a frame for every tenth second, as a recording might.
    struct Recording;

    impl Source for Recording {
        fn frame_at_or_after(&mut self, unix_ns: u64) -> Result<Answer> {
            let unix_time_ns = unix_ns.next_multiple_of(10 * SECOND_NS);
            Ok(Answer::Frame(Box::new(Frame { unix_time_ns, ..Frame::default() })))
        }
    }

    #[test]
    fn the_frames_of_a_source_that_is_not_live_are_printed_in_order() {
        let ((_never, stop), mut output) = (std::sync::mpsc::channel(), Vec::new());
        print(Box::new(Recording), (Duration::ZERO, Some(3)), Format::Json, &stop, &mut output)
            .unwrap();
        let lines = serde_json::Deserializer::from_slice(&output).into_iter::<Value>();
        let times: Vec<Value> = lines.map(|line| line.unwrap()["time"].take()).collect();
        assert_eq!(times, [0, 1, 2].map(|tens| format!("1970-01-01T00:00:{tens}0.000Z")));
    }
}
