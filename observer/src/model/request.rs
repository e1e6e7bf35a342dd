//! What a request cost, however many processes it took.

use super::{
    counters::Totals,
    labels::{Identity, Name},
};
use std::collections::BTreeMap;

/// What one line of the request log is about.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Request {
    pub id: Name,
    pub service_name: Name,
    /// Labels and fields.
    pub values: BTreeMap<Name, Name>,
}

impl Request {
    pub fn of(identity: &Identity) -> Self {
        let values = identity.labels.extra.iter().chain(&identity.fields);
        Self {
            id: identity.request_id.clone().unwrap_or_default(),
            service_name: identity.labels.service.service_name.clone(),
            values: values.map(|(name, value)| (name.clone(), value.clone())).collect(),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cost {
    pub usage: Totals,
    pub peak_bytes: u64,
}

impl Cost {
    pub fn add(&mut self, usage: &Totals, peak_bytes: u64, is_topmost: bool) {
        // The time of a topmost process spans its children's.
        self.usage.add(&Totals { real_ns: if is_topmost { usage.real_ns } else { 0 }, ..*usage });
        self.peak_bytes = self.peak_bytes.max(peak_bytes);
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RequestRow {
    /// When its last process ended.
    pub time_ns: u64,
    pub request: Request,
    pub cost: Cost,
    /// The command that used the most CPU time.
    pub heaviest: Name,
    /// The request may go on, and get another line.
    pub is_partial: bool,
}

/// A line of the request log, before it is formatted.
#[derive(Debug)]
pub enum RequestRecord {
    One(RequestRow),
    /// The sum of the requests that were too cheap or too many to log.
    LeftOut {
        time_ns: u64,
        requests: u64,
        cost: Cost,
    },
}
