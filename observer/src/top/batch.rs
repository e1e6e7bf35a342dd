//! Prints intervals as plain text or JSON.

use super::{
    Source,
    frame::Frame,
    header,
    views::{View, Views},
};
use crate::{
    model::seconds,
    rows,
    snapshot::{RESOURCES, Snapshot},
    text,
};
use anyhow::Result;
use serde_json::{Map, Value, json};
use std::{cmp::Reverse, io::Write, sync::mpsc::Receiver, time::Duration};

#[derive(Clone, Copy)]
pub enum Format {
    Text(View),
    Json,
}

/// Prints up to `count` intervals, the first of which began with `last`. A message on `stop` cuts
/// the one in progress short.
pub fn print(
    source: &Source,
    mut last: Snapshot,
    (delay, count): (Duration, Option<u64>),
    format: Format,
    stop: &Receiver<()>,
) -> Result<()> {
    let (mut left, mut was_reachable) = (count.unwrap_or(u64::MAX), true);
    while left > 0 {
        let stopping = stop.recv_timeout(delay).is_ok();
        match source() {
            Ok(snapshot) => {
                if let Some(frame) = Frame::between(&last, &snapshot) {
                    std::io::stdout().write_all(render(&frame, format).as_bytes())?;
                    left -= 1;
                }
                (last, was_reachable) = (snapshot, true);
            }
            Err(error) if std::mem::take(&mut was_reachable) => {
                tracing::warn!("retrying: {error:#}")
            }
            Err(_) => {}
        }
        if stopping {
            break;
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

fn object(frame: &Frame) -> Value {
    let pressure = |shares: &super::frame::Shares| {
        let lines = RESOURCES.iter().zip(shares).flat_map(|(resource, shares)| {
            let named = ["waiting", "stalled"].into_iter().zip(*shares);
            named.filter_map(move |(kind, share)| {
                Some((format!("{resource}_{kind}"), share?.into()))
            })
        });
        lines.collect::<Map<String, Value>>()
    };
    let services = frame.pressure.iter().map(|row| {
        let mut object = json!(row.service);
        object["cgroups"] = row.cgroups.into();
        object["pressure"] = pressure(&row.shares).into();
        object
    });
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
        "commands": commands.into_iter().map(rows::Command::from).collect::<Vec<_>>(),
        "services": services.collect::<Vec<_>>(),
        "fields": frame.fields,
        "lost": lost.collect::<Map<String, Value>>(),
    })
}
