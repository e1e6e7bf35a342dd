//! The JSON of a frame, for `top --json` and `report --json`.

use super::rows;
use crate::{
    analysis::{
        frame::{Frame, Shares},
        services::{self, ServiceSum},
    },
    model::{RESOURCES, Service, seconds},
    text,
};
use serde_json::{Map, Value, json};
use std::cmp::Reverse;

fn pressure(shares: &Shares) -> Map<String, Value> {
    let lines = RESOURCES.iter().zip(shares).flat_map(|(resource, shares)| {
        let named = ["waiting", "stalled"].into_iter().zip(*shares);
        named.filter_map(move |(kind, share)| Some((format!("{resource}_{kind}"), share?.into())))
    });
    lines.collect()
}

/// Its pressure and quotas are only those of its own cgroups, so that rows can be added up.
pub fn service_object(service: &Service, sum: &ServiceSum, frame: &Frame) -> Value {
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

pub fn object(frame: &Frame) -> Value {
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
