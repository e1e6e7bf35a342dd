//! The JSON rows of `run`, `top` and `events`.

use crate::model::{
    CommandRow, Labels, Totals, Waits,
    counters::{self, Unit},
    seconds,
};
use serde::{Serialize, Serializer, ser::SerializeMap};

/// The counters that have a JSON key, and the peak memory if it is known.
pub struct Usage {
    totals: Totals,
    max_rss_bytes: Option<u64>,
    waits: Waits,
}

impl Usage {
    pub fn new(totals: &Totals, max_rss_bytes: Option<u64>, waits: Waits) -> Self {
        Self { totals: *totals, max_rss_bytes, waits }
    }
}

impl Serialize for Usage {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_map(None)?;
        for counter in counters::known(self.waits) {
            let (Some(key), value) = (counter.json, (counter.get)(&self.totals)) else { continue };
            match counter.unit {
                Unit::Nanoseconds => object.serialize_entry(key, &seconds(value))?,
                Unit::Count | Unit::Bytes => object.serialize_entry(key, &value)?,
            }
        }
        if let Some(bytes) = self.max_rss_bytes {
            object.serialize_entry("max_rss_bytes", &bytes)?;
        }
        object.end()
    }
}

#[derive(Serialize)]
pub struct Command<'a> {
    #[serde(flatten)]
    labels: &'a Labels,
    starts: u64,
    exits: u64,
    failures: u64,
    running: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    threads: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    blocked_threads: Option<u64>,
    resident_bytes: u64,
    #[serde(flatten)]
    usage: Usage,
}

impl<'a> Command<'a> {
    pub fn new(row: &'a CommandRow, waits: Waits) -> Self {
        // A daemon that does not count threads leaves them at 0.
        let knows_threads = row.threads >= row.running;
        Self {
            labels: &row.labels,
            starts: row.totals.starts,
            exits: row.totals.exit_count(),
            failures: row.totals.failures(),
            running: row.running,
            threads: knows_threads.then_some(row.threads),
            blocked_threads: knows_threads.then_some(row.blocked_threads),
            resident_bytes: row.resident_bytes,
            usage: Usage::new(&row.totals, row.max_rss_bytes, waits),
        }
    }
}
