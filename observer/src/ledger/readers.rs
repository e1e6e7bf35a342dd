//! Who has fetched `/metrics`, and when.
//!
//! `increase()` cannot see a series' first value, so each Prometheus is shown 0 once for a series
//! that is new to it. And no series may go before its last value has been fetched.

use crate::model::SECOND_NS;
use foldhash::HashMap;

/// A scraper that stays away this long is gone. Prometheus too treats its series as stale then.
const PATIENCE_NS: u64 = 300 * SECOND_NS;
const MAX_SCRAPERS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reader {
    /// A Prometheus, by a hash of what tells it from others.
    Scraper(u64),
    Other,
}

#[derive(Clone, Copy)]
struct Visits {
    last_ns: u64,
    before_last_ns: u64,
}

#[derive(Default)]
pub struct Readers {
    scrapers: HashMap<u64, Visits>,
    last_fetch_ns: u64,
}

impl Readers {
    /// Notes a fetch. Series born after the time returned are to be shown as 0.
    pub fn visit(&mut self, reader: Reader, now_ns: u64) -> u64 {
        self.last_fetch_ns = now_ns;
        self.scrapers.retain(|_, visits| now_ns < visits.last_ns + PATIENCE_NS);
        let Reader::Scraper(id) = reader else { return now_ns };
        if self.scrapers.len() == MAX_SCRAPERS && !self.scrapers.contains_key(&id) {
            return now_ns;
        }
        let before_last_ns = self.scrapers.get(&id).map_or(now_ns, |visits| visits.last_ns);
        self.scrapers.insert(id, Visits { last_ns: now_ns, before_last_ns });
        before_last_ns
    }

    /// Whether everyone who is going to see a series' last value has seen it.
    pub fn have_seen(&self, born_ns: u64, changed_ns: u64, now_ns: u64) -> bool {
        let has_seen = |visits: &Visits| {
            visits.last_ns > changed_ns && visits.before_last_ns > born_ns
                || now_ns >= visits.last_ns + PATIENCE_NS
        };
        (self.last_fetch_ns > changed_ns || now_ns >= changed_ns + PATIENCE_NS)
            && self.scrapers.values().all(has_seen)
    }
}
