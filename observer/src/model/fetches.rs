//! How far the readers of `/metrics` have come. No series may expire before they have seen its
//! last value.

use super::time::SECOND_NS;

/// A scraper that stays away this long is gone. Prometheus too treats its series as stale then.
pub const SCRAPER_TIMEOUT_NS: u64 = 300 * SECOND_NS;

#[derive(Clone, Copy, Debug)]
pub struct ScraperProgress {
    pub last_fetch_ns: u64,
    /// It has been shown the real value, and not just a first 0, of each series born before this.
    pub real_before_ns: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Fetches {
    /// By anyone, whether a Prometheus or not.
    pub last_fetch_ns: u64,
    pub scrapers: Vec<ScraperProgress>,
}

impl Fetches {
    /// Whether everyone who is going to see a series' last value has seen it.
    pub fn have_seen(&self, born_ns: u64, changed_ns: u64, now_ns: u64) -> bool {
        let has_seen = |scraper: &ScraperProgress| {
            scraper.last_fetch_ns > changed_ns && scraper.real_before_ns > born_ns
                || now_ns >= scraper.last_fetch_ns + SCRAPER_TIMEOUT_NS
        };
        (self.last_fetch_ns > changed_ns || now_ns >= changed_ns + SCRAPER_TIMEOUT_NS)
            && self.scrapers.iter().all(has_seen)
    }
}
