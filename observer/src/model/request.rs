//! What a request cost, however many processes it took.

use super::{
    counters::Totals,
    labels::{Identity, Name},
};
use std::collections::BTreeMap;

/// What one line of the request log is about.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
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

/// A line of the request log, before it is formatted.
#[derive(Debug)]
pub enum RequestRecord {
    /// It is partial if the request may go on, and get another line. `heaviest` is the command that
    /// used the most CPU time.
    One { time_ns: u64, request: Request, cost: Cost, heaviest: Name, is_partial: bool },
    /// The sum of the requests that were too cheap or too many to log.
    LeftOut { time_ns: u64, requests: u64, cost: Cost },
}
