//! The JSON rows of `run`, `top` and `events`.

use crate::{
    model::{Labels, Totals, seconds},
    snapshot::CommandRow,
};
use serde::Serialize;

#[derive(Serialize)]
pub struct Usage {
    user_seconds: f64,
    system_seconds: f64,
    real_seconds: f64,
    minor_page_faults: u64,
    major_page_faults: u64,
    voluntary_context_switches: u64,
    nonvoluntary_context_switches: u64,
    signals_received: u64,
    read_bytes: u64,
    written_bytes: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_rss_bytes: Option<u64>,
}

impl Usage {
    pub fn new(totals: &Totals, max_rss_bytes: Option<u64>) -> Self {
        Self {
            user_seconds: seconds(totals.user_ns),
            system_seconds: seconds(totals.system_ns),
            real_seconds: seconds(totals.real_ns),
            minor_page_faults: totals.minor_faults,
            major_page_faults: totals.major_faults,
            voluntary_context_switches: totals.voluntary_switches,
            nonvoluntary_context_switches: totals.involuntary_switches,
            signals_received: totals.signals,
            read_bytes: totals.read_bytes,
            written_bytes: totals.written_bytes,
            max_rss_bytes,
        }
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
    resident_bytes: u64,
    #[serde(flatten)]
    usage: Usage,
}

impl<'a> From<&'a CommandRow> for Command<'a> {
    fn from(row: &'a CommandRow) -> Self {
        Self {
            labels: &row.labels,
            starts: row.totals.starts,
            exits: row.totals.exit_count(),
            failures: row.totals.failures(),
            running: row.running,
            resident_bytes: row.resident_bytes,
            usage: Usage::new(&row.totals, row.max_rss_bytes),
        }
    }
}
