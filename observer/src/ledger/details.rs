//! Keeps the latest `[details]` of each process, and decides when they are read again.

use crate::model::{Details, Question};
use foldhash::HashMap;
use observer_common::Key;

#[derive(Default)]
pub struct LatestDetails {
    by_process: HashMap<Key, Details>,
    /// `u64::MAX` while an answer is awaited.
    next_ns: u64,
}

impl LatestDetails {
    /// `selected` are the running processes that `[details]` selects. It is used only if it is time.
    pub fn ask(&mut self, selected: impl Iterator<Item = Key>, now_ns: u64) -> Option<Question> {
        if now_ns < self.next_ns {
            return None;
        }
        let keys: Vec<Key> = selected.collect();
        if keys.is_empty() {
            self.by_process = HashMap::default();
            return None;
        }
        self.next_ns = u64::MAX;
        Some(Question::Details { keys, seen_ns: now_ns })
    }

    pub fn take_answer(&mut self, by_process: HashMap<Key, Details>, next_ns: u64) {
        *self = Self { by_process, next_ns };
    }

    /// For a new config, which may select far less.
    pub fn end_pause(&mut self) {
        if self.next_ns != u64::MAX {
            self.next_ns = 0;
        }
    }

    pub fn take_refusal(&mut self) {
        self.next_ns = 0;
    }

    pub fn of(&self, key: Key) -> Option<Details> {
        self.by_process.get(&key).copied()
    }

    /// Whether all that was last asked for could be read.
    pub fn are_complete(&self) -> bool {
        self.by_process.values().all(Details::is_complete)
    }
}
