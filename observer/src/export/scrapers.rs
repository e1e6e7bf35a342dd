//! Who has fetched `/metrics`, and when.
//!
//! `increase()` cannot see a series' first value, so each Prometheus is shown 0 once for a series
//! that is new to it. And no series may go before its last value has been fetched.

use crate::model::{Fetches, Limit, SCRAPER_TIMEOUT_NS, ScraperProgress};
use foldhash::HashMap;
use std::collections::VecDeque;

const MAX_SCRAPERS: usize = 64;
/// A scraper's usual interval is judged by this many of its latest.
const INTERVALS_KEPT: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reader {
    /// A Prometheus, by a hash of what tells it from others.
    Scraper(u64),
    Other,
}

struct Visits {
    last_ns: u64,
    /// It has been shown the real value of each series that was born before this.
    real_before_ns: u64,
    intervals_ns: VecDeque<u64>,
}

impl Visits {
    /// The second longest: the longest may be an absence, and the short ones may come from two
    /// scrapers that look alike. `None` before its second visit.
    fn usual_interval_ns(&self) -> Option<u64> {
        let mut intervals = Vec::from(self.intervals_ns.clone());
        intervals.sort_unstable();
        intervals.get(intervals.len().saturating_sub(2)).copied()
    }
}

#[derive(Default)]
pub struct Readers {
    scrapers: HashMap<u64, Visits>,
    last_fetch_ns: u64,
    /// Some scraper has been shown the real value of each series that was born before this.
    real_before_ns: u64,
}

impl Readers {
    /// Notes a fetch. Series born at the time returned, or later, are to be shown as 0.
    pub fn visit(&mut self, reader: Reader, now_ns: u64) -> u64 {
        self.last_fetch_ns = now_ns;
        self.scrapers.retain(|_, visits| now_ns < visits.last_ns + SCRAPER_TIMEOUT_NS);
        let Reader::Scraper(id) = reader else { return now_ns };
        let has_room = self.scrapers.len() < MAX_SCRAPERS;
        let new_after_ns = match self.scrapers.get_mut(&id) {
            Some(visits) => {
                let interval_ns = now_ns - visits.last_ns;
                // While a scraper was away, another may have written real values to the same
                // store. A 0 after those would count them twice.
                visits.real_before_ns = match visits.usual_interval_ns() {
                    Some(usual_ns) if interval_ns > usual_ns + usual_ns / 2 => now_ns,
                    Some(_) => visits.last_ns,
                    None => visits.last_ns.max(self.real_before_ns),
                };
                if visits.intervals_ns.len() == INTERVALS_KEPT {
                    visits.intervals_ns.pop_front();
                }
                visits.intervals_ns.push_back(interval_ns);
                visits.last_ns = now_ns;
                visits.real_before_ns
            }
            None => {
                if Limit::Scrapers.allows(has_room) {
                    let intervals_ns = VecDeque::new();
                    let first = Visits { last_ns: now_ns, real_before_ns: now_ns, intervals_ns };
                    self.scrapers.insert(id, first);
                }
                now_ns
            }
        };
        self.real_before_ns = self.real_before_ns.max(new_after_ns);
        new_after_ns
    }

    pub fn fetches(&self) -> Fetches {
        let progress = |visits: &Visits| ScraperProgress {
            last_fetch_ns: visits.last_ns,
            real_before_ns: visits.real_before_ns,
        };
        let scrapers = self.scrapers.values().map(progress).collect();
        Fetches { last_fetch_ns: self.last_fetch_ns, scrapers }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::SECOND_NS;

    /// Whether the last of `visits`, each a scraper and a second, is shown 0 for a series.
    fn ends_with_zero(born_second: u64, visits: &[(u64, u64)]) -> bool {
        let mut readers = Readers::default();
        let shown =
            visits.iter().map(|(id, at)| readers.visit(Reader::Scraper(*id), at * SECOND_NS));
        born_second * SECOND_NS >= shown.collect::<Vec<_>>()[visits.len() - 1]
    }

    #[test]
    fn only_a_scraper_that_is_on_time_is_shown_a_zero() {
        assert!(ends_with_zero(35, &[(1, 0), (1, 15), (1, 30), (1, 46)]));
        assert!(!ends_with_zero(35, &[(1, 0), (1, 15), (1, 30), (1, 60)]));
        // One absence does not make the next look usual, nor cost the zeros in between.
        assert!(!ends_with_zero(205, &[(1, 0), (1, 15), (1, 200), (1, 300)]));
        assert!(ends_with_zero(205, &[(1, 0), (1, 15), (1, 200), (1, 215)]));
        // Two that look alike, a second apart.
        assert!(ends_with_zero(35, &[(1, 0), (1, 1), (1, 15), (1, 16), (1, 30), (1, 31), (1, 45)]));
    }

    #[test]
    fn a_series_may_go_only_once_each_scraper_has_seen_its_zero_and_then_its_value() {
        let (mut readers, [born_ns, changed_ns]) = (Readers::default(), [5, 6].map(at));
        let mut may_go_after = |reader, second| {
            readers.visit(reader, at(second));
            readers.fetches().have_seen(born_ns, changed_ns, at(second))
        };
        assert!(!may_go_after(Reader::Scraper(1), 0));
        assert!(!may_go_after(Reader::Other, 10));
        assert!(!may_go_after(Reader::Scraper(1), 15));
        assert!(may_go_after(Reader::Scraper(1), 30));
    }

    fn at(second: u64) -> u64 {
        second * SECOND_NS
    }

    #[test]
    fn a_second_visit_is_shown_a_zero_unless_another_scraper_has_had_the_value() {
        assert!(ends_with_zero(5, &[(1, 0), (2, 1), (1, 15), (2, 16)]));
        assert!(!ends_with_zero(5, &[(1, 0), (2, 1), (2, 16), (2, 31), (1, 40)]));
    }
}
