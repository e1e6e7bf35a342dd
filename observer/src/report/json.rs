//! A report as JSON. `docs/history.md` lists its keys.

use super::Report;
use crate::{
    export::{self, events::Printer},
    model::seconds,
    text::timestamp,
};
use serde_json::{Value, json};

pub fn object(report: &Report) -> Value {
    let Report { total, course, .. } = report;
    let printer =
        Printer { json: true, with_args: report.with_args, waits: total.waits, with_dates: true };
    let gaps = course.gaps.iter().map(|gap| {
        let mut object =
            json!({"since": timestamp(gap.span.since_ns), "until": timestamp(gap.span.until_ns)});
        gap.reason.iter().for_each(|reason| object["reason"] = json!(reason));
        object
    });
    let rose = report.risers().into_iter().map(|(row, before)| {
        let mut object = json!(row.labels);
        object["cpu_seconds"] = seconds(row.totals.cpu_ns()).into();
        object["cpu_seconds_before"] = seconds(before.cpu_ns()).into();
        (object["starts"], object["starts_before"]) =
            (row.totals.starts.into(), before.starts.into());
        object
    });
    let waiting = course.spells.iter().map(|spell| {
        let mut object = json!(spell.service);
        object["cause"] = json!(spell.cause);
        (object["since"], object["seconds"]) =
            (timestamp(spell.since_ns).into(), seconds(spell.duration_ns).into());
        object
    });
    let running = total.kept.running.iter().map(|(row, cpu_ns)| {
        let mut object = json!(printer.object(row));
        object["cpu_seconds_in_window"] = seconds(*cpu_ns).into();
        object
    });
    let incidents = report.incidents.iter().map(|incident| {
        let mut object = export::incident::object(incident, total.waits);
        if let Some(flame) = report.flames.get(&incident.id) {
            let hottest =
                flame.hottest.iter().map(|(name, share)| json!({"function": name, "share": share}));
            object["profile"] = json!({
                "since": timestamp(flame.span.since_ns),
                "until": timestamp(flame.span.until_ns),
                "cpu_seconds": seconds(flame.cpu_ns),
                "hottest": Vec::from_iter(hottest),
            });
        }
        object
    });
    let mut frame = export::frame::object(&report.frame);
    frame["host"]["name"] = json!(total.host.name);
    json!({
        "since": timestamp(total.span.since_ns),
        "until": timestamp(total.span.until_ns),
        "recorded_seconds": seconds(total.elapsed_ns),
        "recorded_seconds_before": seconds(report.before.as_ref().map_or(0, |before| before.elapsed_ns)),
        "gaps": Vec::from_iter(gaps),
        "host": frame["host"].take(),
        "commands": frame["commands"].take(),
        "services": frame["services"].take(),
        "fields": frame["fields"].take(),
        "lost": frame["lost"].take(),
        "incidents": Vec::from_iter(incidents),
        "rose": Vec::from_iter(rose),
        "waiting": Vec::from_iter(waiting),
        "exits": Vec::from_iter(total.kept.exits.iter().map(|row| printer.object(row))),
        "exits_left_out": total.left_out(),
        "running": Vec::from_iter(running),
        "requests": Vec::from_iter(total.kept.requests.iter().map(|row| export::requests::object(row, total.waits))),
    })
}
