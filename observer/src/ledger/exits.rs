//! The latest processes to finish: a few for `top`, and many while `events --connect` follows them.

use crate::model::{ProcessRow, SECOND_NS, Tail};
use std::collections::VecDeque;

const LISTED: usize = 200;
const HELD_FOR_A_TAIL: usize = 4096;
/// A reader that stays away this long has gone.
const TAIL_TIMEOUT_NS: u64 = 10 * SECOND_NS;

#[derive(Default)]
pub struct RecentExits {
    rows: VecDeque<ProcessRow>,
    count: u64,
    /// When a reader last asked, unless it has gone.
    tailed_ns: Option<u64>,
}

impl RecentExits {
    pub fn push(&mut self, row: ProcessRow) {
        if self.rows.len() >= if self.is_tailed() { HELD_FOR_A_TAIL } else { LISTED } {
            self.rows.pop_front();
        }
        self.rows.push_back(row);
        self.count += 1;
    }

    pub fn is_tailed(&self) -> bool {
        self.tailed_ns.is_some()
    }

    pub fn forget_readers(&mut self, now_ns: u64) {
        if self.tailed_ns.take_if(|at| now_ns >= *at + TAIL_TIMEOUT_NS).is_some() {
            self.rows = self.latest(LISTED).collect();
        }
    }

    fn latest(&self, count: usize) -> impl Iterator<Item = ProcessRow> {
        self.rows.range(self.rows.len().saturating_sub(count)..).cloned()
    }

    /// Oldest first.
    pub fn listed(&self) -> Vec<ProcessRow> {
        self.latest(LISTED).collect()
    }

    /// Those after the first `seen`. A new reader has seen all so far.
    pub fn tail(&mut self, seen: Option<u64>, now_ns: u64) -> Tail {
        self.tailed_ns = Some(now_ns);
        let new = self.count.saturating_sub(seen.unwrap_or(self.count));
        let exits: Vec<ProcessRow> = self.latest(new as usize).collect();
        Tail { count: self.count, missed: new - exits.len() as u64, exits, ..Tail::default() }
    }
}
