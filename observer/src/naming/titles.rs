//! The titles of the processes that a `title` in the config selects. Unlike every other name, a
//! title belongs to one process, and changes while that runs.

use super::{namer::Pending, rules::Rules};
use crate::model::{Identity, Limit, MILLISECOND_NS, Name, Question, SECOND_NS, Sighting};
use foldhash::{HashMap, HashSet};
use observer_common::Key;
use std::{collections::VecDeque, sync::Arc};

const MAX_TITLES: usize = 16_384;
/// Credit waits this long for a process's first title, and then goes without.
const WAIT_NS: u64 = SECOND_NS;
/// Titles are read again after this long for each, so that reading takes about 0.2% of a CPU.
const PAUSE_PER_TITLE_NS: u64 = 15 * MILLISECOND_NS;
const MIN_PAUSE_NS: u64 = SECOND_NS;

pub struct Title {
    context: u64,
    /// When the process was known to be alive.
    seen_ns: u64,
    text: Option<Name>,
    /// When procfs was asked, until it answers.
    asked_ns: Option<u64>,
    /// It will not change any more.
    is_last: bool,
    /// The identity of its context, and what `text` makes of that.
    applied: Option<[Arc<Identity>; 2]>,
}

impl Title {
    pub fn applied_to(&mut self, shared: &Arc<Identity>, rules: &Rules) -> Arc<Identity> {
        self.applied.take_if(|[of, _]| !Arc::ptr_eq(of, shared));
        let text = self.text.as_deref().unwrap_or_default();
        let apply = || [shared.clone(), rules.with_title(shared, text).into()];
        self.applied.get_or_insert_with(apply)[1].clone()
    }

    fn is_awaited(&self, now_ns: u64) -> bool {
        self.text.is_none() && self.asked_ns.is_some_and(|at| now_ns < at + WAIT_NS)
    }
}

#[derive(Default)]
pub struct Titles {
    by_process: HashMap<Key, Title>,
    /// Those whose first title has been asked for.
    awaited: Vec<Key>,
    next_round_ns: u64,
    /// How many were added since the last sweep.
    pub growth: usize,
}

impl Titles {
    fn insert(&mut self, key: Key, title: Title) -> bool {
        let fits = self.by_process.len() < MAX_TITLES || self.by_process.contains_key(&key);
        if Limit::Titles.allows(fits) {
            self.growth += 1;
            self.by_process.insert(key, title);
        }
        fits
    }

    /// `None` if it has ended unread, or there is no room.
    pub fn of(
        &mut self,
        Sighting { key, time_ns: seen_ns, has_ended }: Sighting,
        context: u64,
        now_ns: u64,
        questions: &mut VecDeque<Question>,
    ) -> Result<Option<&mut Title>, Pending> {
        if self.by_process.get(&key).is_none_or(|title| title.context != context) {
            let (text, asked_ns, is_last, applied) = (None, Some(now_ns), false, None);
            let title = Title { context, seen_ns, text, asked_ns, is_last, applied };
            // A process that has exec'd since has only the title of its last command.
            let has_last = self.by_process.get(&key).is_some_and(|title| title.is_last);
            if has_ended || has_last || !self.insert(key, title) {
                return Ok(None);
            }
            self.awaited.push(key);
            questions.push_back(Question::Title { key, seen_ns });
        }
        match self.by_process.get_mut(&key) {
            Some(title) if title.is_awaited(now_ns) => Err(Pending),
            title => Ok(title),
        }
    }

    /// Takes what the probes read as the process exited.
    pub fn take_last(&mut self, key: Key, context: u64, text: Name, now_ns: u64) {
        let (text, asked_ns, is_last, applied) = (Some(text), None, true, None);
        self.insert(key, Title { context, seen_ns: now_ns, text, asked_ns, is_last, applied });
    }

    pub fn take_answer(&mut self, key: Key, text: Option<Name>) {
        let Some(title) = self.by_process.get_mut(&key).filter(|it| !it.is_last) else { return };
        title.asked_ns = None;
        if text.is_some() && text != title.text {
            (title.text, title.applied) = (text, None);
        }
    }

    pub fn take_refusal(&mut self, key: Key) {
        self.take_answer(key, None);
    }

    /// Asks for the titles again when that is due, and ends the waits that have lasted long enough.
    pub fn advance(&mut self, now_ns: u64, questions: &mut VecDeque<Question>) {
        self.awaited.retain(|key| self.by_process.get(key).is_some_and(|it| it.is_awaited(now_ns)));
        if now_ns < self.next_round_ns {
            return;
        }
        let (mut asked, mut contexts) = (0, HashSet::default());
        for (key, title) in &mut self.by_process {
            if !title.is_last && title.asked_ns.is_none() {
                // Credit has stopped waiting for this one, if it ever did.
                title.asked_ns = Some(0);
                questions.push_back(Question::Title { key: *key, seen_ns: title.seen_ns });
                contexts.insert(title.context);
                asked += 1;
            }
        }
        // Newer contexts may have pushed these out of the probes' map.
        questions.extend(contexts.into_iter().map(Question::WatchTitles));
        self.next_round_ns = now_ns + (asked * PAUSE_PER_TITLE_NS).max(MIN_PAUSE_NS);
    }

    pub fn is_waiting(&self) -> bool {
        !self.awaited.is_empty()
    }

    /// Forgets all but `in_use`, and those that have come since `since_ns`.
    pub fn keep_only(&mut self, in_use: impl Iterator<Item = Key>, since_ns: u64) {
        self.growth = 0;
        if !self.by_process.is_empty() {
            let kept: HashSet<Key> =
                in_use.filter(|key| self.by_process.contains_key(key)).collect();
            self.by_process.retain(|key, title| title.seen_ns >= since_ns || kept.contains(key));
            self.by_process.shrink_to(4096);
        }
    }
}
