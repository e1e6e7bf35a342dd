//! The JSON of an incident, for `report --json` and `top --json`.

use super::rows;
use crate::{
    incident::words,
    model::{CommandRow, Culprit, Incident, Resource, Victim, Waits, seconds},
    text::timestamp,
};
use serde_json::{Value, json};

/// Adds the keys of `more` that are not null or the empty text.
fn with(mut object: Value, mut more: Value) -> Value {
    let pairs = more.as_object_mut().into_iter().flatten();
    for (key, value) in pairs.filter(|(_, value)| !value.is_null() && *value != "") {
        object[key] = value.take();
    }
    object
}

fn culprit(resource: Resource, culprit: &Culprit, waits: Waits) -> Value {
    let Culprit { labels, totals, max_rss_bytes, .. } = culprit.clone();
    let row = CommandRow { labels, totals, max_rss_bytes, ..CommandRow::default() };
    let mut row = json!(rows::Command::new(&row, waits));
    // It is a sum over a time, and has no gauges.
    for gauge in ["running", "threads", "blocked_threads", "resident_bytes"] {
        row.as_object_mut().map(|row| row.remove(gauge));
    }
    let values = culprit
        .values
        .iter()
        .map(|it| json!({"field": it.field, "value": it.value, "cpu_seconds": seconds(it.cpu_ns)}));
    let requests = culprit.requests.iter().map(|it| {
        let cost = json!({"cpu_seconds": seconds(it.cpu_ns), "io_bytes": it.io_bytes, "max_rss_bytes": it.peak_bytes});
        with(cost, json!({"correlation_id": it.correlation_id, "values": it.values}))
    });
    let unit = match resource {
        Resource::Cpu => "cores",
        Resource::Io => "bytes_per_second",
        Resource::Memory | Resource::Oom => "bytes",
    };
    let evidence = json!({
        "before": culprit.before,
        "during": culprit.during,
        "unit": unit,
        "values": Vec::from_iter(values),
        "requests": Vec::from_iter(requests),
    });
    with(with(row, evidence), json!(culprit.process))
}

fn victim(resource: Resource, victim: &Victim, waits: Waits) -> Value {
    let figures = json!({
        "waited_seconds": seconds(victim.waited_ns(resource)),
        "stalled_seconds": seconds(victim.stalled_ns),
        "oom_kills": victim.oom_kills,
        "cpu_seconds": seconds(victim.cpu_ns),
        "cpu_wait_seconds": waits.cpu.then(|| seconds(victim.cpu_wait_ns)),
        "io_wait_seconds": waits.io.then(|| seconds(victim.io_wait_ns)),
        "cpu_throttled_seconds": victim.cpu_limit_cores.map(|_| seconds(victim.throttled_ns)),
        "cpu_limit_cores": victim.cpu_limit_cores,
        "memory_limit_bytes": victim.memory_limit_bytes,
    });
    with(json!(victim.service), figures)
}

pub fn object(incident: &Incident, waits: Waits) -> Value {
    let Incident { resource, span, ref culprits, ref victims, .. } = *incident;
    let cause = match (&incident.own_limit, resource) {
        (Some(_), Resource::Cpu) => "throttled",
        (Some(_), _) => "memory_limit",
        (None, _) if culprits.is_empty() => "unknown",
        (None, _) => "rise",
    };
    let object = json!({
        "start": timestamp(span.since_ns),
        "end": timestamp(span.until_ns),
        "open": incident.is_open,
        "resource": resource,
        "cause": cause,
        "summary": format!("{}: {}", words::kind(incident), words::cause(incident)),
        "culprits": Vec::from_iter(culprits.iter().map(|it| culprit(resource, it, waits))),
        "victims": Vec::from_iter(victims.iter().map(|it| victim(resource, it, waits))),
    });
    let peak_share = (resource != Resource::Oom).then_some(incident.peak_share);
    with(object, json!({"peak_share": peak_share, "own_limit": incident.own_limit}))
}
