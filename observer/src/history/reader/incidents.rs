//! Finds the last version of each incident. Every file has those that were open in its time.

use super::{Listed, Reader};
use crate::{
    history::queries::{connect, select},
    model::{Incident, SECOND_NS, Span},
    text,
};
use anyhow::Result;
use std::{collections::BTreeMap, path::Path, time::Instant};

/// The latest so many.
const MAX_INCIDENTS: usize = 200;
/// An incident is first stored once it has lasted for `after`, which is seldom longer than this.
const LATE_NS: u64 = 3600 * SECOND_NS;

fn in_file(path: &Path, deadline: Option<Instant>) -> Result<Vec<Incident>> {
    let db = connect(path, deadline)?;
    if !db.table_exists(None, "incidents")? {
        return Ok(Vec::new());
    }
    let query = format!("SELECT details FROM incidents ORDER BY id DESC LIMIT {MAX_INCIDENTS}");
    let incidents = select(&db, &query, |cells| cells.json::<Option<Incident>>())?;
    if incidents.contains(&None) {
        tracing::warn!(
            "an incident in {} is damaged, and is left out",
            text::printable(&path.to_string_lossy())
        );
    }
    Ok(incidents.into_iter().flatten().collect())
}

/// In the order in which they began.
pub fn read(reader: &Reader, files: &[Listed], window: Span) -> Result<Vec<Incident>> {
    let recorded_in = Span { until_ns: window.until_ns.saturating_add(LATE_NS), ..window };
    let mut found = BTreeMap::<u64, Incident>::new();
    for file in files {
        if !file.span.overlaps(recorded_in) && !found.values().any(|it| it.is_open) {
            continue;
        }
        // What is open goes on in the next file, unless the daemon has died.
        found.values_mut().for_each(|incident| incident.is_open = false);
        let incidents = reader.read(file, in_file)?;
        let incidents =
            incidents.inspect_err(|why| tracing::warn!("incidents may be missing: {why}"));
        let incidents = incidents.unwrap_or_default().into_iter();
        // An OOM kill takes no time.
        let overlaps = |it: &Incident| {
            window.overlaps(Span {
                until_ns: it.span.until_ns.max(it.span.since_ns.saturating_add(1)),
                ..it.span
            })
        };
        found.extend(incidents.filter(overlaps).map(|incident| (incident.id, incident)));
        while found.len() > MAX_INCIDENTS {
            found.pop_first();
        }
    }
    let mut incidents: Vec<Incident> = found.into_values().collect();
    incidents.sort_by_key(|incident| incident.span.since_ns);
    Ok(incidents)
}
