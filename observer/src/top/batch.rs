//! Prints intervals as plain text or JSON.

use super::{
    frame::{Frame, Shares},
    header,
    services::{self, ServiceSum},
    source::{Answer, Cursor, NOT_ADVANCING, Source},
    views::{View, Views},
};
use crate::{
    export::rows,
    model::{RESOURCES, Service, seconds},
    text,
};
use anyhow::{Result, anyhow};
use serde_json::{Map, Value, json};
use std::{
    cmp::Reverse,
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

/// Prints up to `count` intervals. A message on `stop` cuts the one in progress short.
pub fn print(
    source: impl Source,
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

fn render(frame: &Frame, format: Format) -> String {
    let Format::Text(view) = format else { return text::json(&object(frame)) + "\n" };
    let mut table = Views { frame, totals: false }.table(view, None);
    table.sort(None, false);
    let [cpu, pressure] = header::lines(&[frame], 0);
    let losses = header::losses(frame).map(|(losses, _)| losses + "\n").unwrap_or_default();
    format!(
        "{}  {cpu}\n{pressure}\n{losses}{}\n",
        text::timestamp(frame.unix_time_ns),
        table.plain()
    )
}

fn pressure(shares: &Shares) -> Map<String, Value> {
    let lines = RESOURCES.iter().zip(shares).flat_map(|(resource, shares)| {
        let named = ["waiting", "stalled"].into_iter().zip(*shares);
        named.filter_map(move |(kind, share)| Some((format!("{resource}_{kind}"), share?.into())))
    });
    lines.collect()
}

/// Its pressure and quotas are only those of its own cgroups, so that rows can be added up.
fn service_object(service: &Service, sum: &ServiceSum, frame: &Frame) -> Value {
    let own_pressure = sum.pressure.filter(|row| row.service == *service);
    let own_quotas = sum.quotas.filter(|row| row.service == *service);
    let quotas = own_quotas.map(|row| row.now).unwrap_or_default();
    let throttled_ns = quotas.throttled_ns.and(own_quotas).map(|row| row.throttled_ns);
    let mut figures = json!({
        "cgroups": own_pressure.map_or(0, |row| row.cgroups),
        "pressure": own_pressure.map(|row| pressure(&row.shares)).unwrap_or_default(),
        "causes": sum.causes,
        "runs_in": (!sum.runs_in.is_empty()).then_some(&sum.runs_in),
        "cpu_seconds": seconds(sum.interval.cpu_ns()),
        "cpu_wait_seconds": frame.waits.cpu.then(|| seconds(sum.interval.cpu_wait_ns)),
        "io_wait_seconds": frame.waits.io.then(|| seconds(sum.interval.io_wait_ns)),
        "cpu_throttled_seconds": throttled_ns.map(seconds),
        "cpu_limit_cores": quotas.cpu_limit_cores,
        "memory_bytes": quotas.memory_bytes,
        "memory_limit_bytes": quotas.memory_limit_bytes,
        "memory_worst_ratio": quotas.memory_worst_ratio,
    });
    let mut object = json!(service);
    for (key, value) in
        figures.as_object_mut().into_iter().flatten().filter(|(_, it)| !it.is_null())
    {
        object[key] = value.take();
    }
    object
}

fn object(frame: &Frame) -> Value {
    let mut services: Vec<_> = services::sums(frame).into_iter().collect();
    services.sort_by_key(|(service, sum)| sum.pressure.is_none_or(|row| row.service != *service));
    let services = services.iter().map(|(service, sum)| service_object(service, sum, frame));
    let mut commands: Vec<_> = frame.commands.iter().map(|command| &command.row).collect();
    commands.retain(|row| row.running > 0 || row.totals != Default::default());
    commands.sort_by_key(|row| Reverse(row.totals.cpu_ns()));
    let lost = frame
        .losses
        .iter()
        .filter(|(.., new)| *new > 0)
        .map(|(reason, _, new)| (reason.to_string(), (*new).into()));
    json!({
        "time": text::timestamp(frame.unix_time_ns),
        "interval_seconds": seconds(frame.elapsed_ns),
        "host": {
            "cpus": frame.host_cpu.map(|(cpus, _)| cpus),
            "busy_cpus": frame.host_cpu.map(|(_, busy)| busy),
            "accounted_share": frame.coverage(),
            "pressure": pressure(&frame.host_pressure),
        },
        "commands": commands.into_iter().map(|row| rows::Command::new(row, frame.waits)).collect::<Vec<_>>(),
        "services": services.collect::<Vec<_>>(),
        "fields": frame.fields,
        "lost": lost.collect::<Map<String, Value>>(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::SECOND_NS;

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
        print(Recording, (Duration::ZERO, Some(3)), Format::Json, &stop, &mut output).unwrap();
        let lines = serde_json::Deserializer::from_slice(&output).into_iter::<Value>();
        let times: Vec<Value> = lines.map(|line| line.unwrap()["time"].take()).collect();
        assert_eq!(times, [0, 1, 2].map(|tens| format!("1970-01-01T00:00:{tens}0.000Z")));
    }
}
