//! The list of incidents, from which Enter goes to the time of one.

use super::{
    drill::Drill,
    table::{Cell, Column, Row, Table},
};
use crate::{
    analysis::services::{command_of, name_of},
    incident::words,
    model::{Incident, Resource, SECOND_NS, seconds},
    text::times,
};

/// `incidents` is `None` where there is no history to ask.
pub fn table(incidents: Option<&[Incident]>) -> Table {
    let columns = vec![
        Column::names("CULPRIT"),
        Column { priority: 3, ..Column::names("VICTIMS") },
        Column::figures("start", "START", 15, 9),
        Column::figures("length", "FOR", 6, 5),
        Column::figures("resource", "OF", 6, 8),
        Column::figures("peak", "PEAK%", 5, 2),
    ];
    let if_empty = match incidents {
        Some(_) => "History has no incidents.",
        None => "Incidents are in a daemon's history: give --connect, or --at now.",
    };
    let rows = incidents.into_iter().flatten().map(row).collect();
    Table { columns, rows, sorted_by: "start", inverted: false, if_empty }
}

fn row(incident: &Incident) -> Row {
    let Incident { span, resource, .. } = *incident;
    let culprit = match (&incident.own_limit, incident.culprits.first()) {
        (Some(service), _) if resource == Resource::Cpu => format!("quota of {}", name_of(service)),
        (_, Some(first)) => {
            format!("{} ({})", command_of(&first.labels), name_of(&first.labels.service))
        }
        (_, None) => "nothing stands out".to_owned(),
    };
    let cells = vec![
        Cell::name(culprit),
        Cell::name(words::victims(incident)),
        Cell { text: times::local(span.since_ns, "%b %d %T"), value: Some(seconds(span.since_ns)) },
        Cell::duration(span.len_ns()),
        Cell::name(resource.name()),
        Cell::percent(incident.peak_share),
    ];
    // Its first second is in an interval with the time before it.
    let inside_ns = span.since_ns.saturating_add(span.len_ns().min(3 * SECOND_NS / 2));
    let (key, drill) = (incident.id.to_string(), Some(Drill::Time(inside_ns)));
    Row { cells, key, drill, failed: incident.is_open, faint: false }
}
