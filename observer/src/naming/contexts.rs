//! What each context id means: one command line, and the context that came before it.

use super::{
    facts::Facts,
    rules::{Lineage, Rules},
};
use crate::model::{CommandLine, Identity, Limit, Question, SECOND_NS};
use foldhash::HashMap;
use observer_common::{Command, Origin, Reading};
use std::sync::Arc;

/// Credit waits this long for a command line from procfs, and then goes by `comm` until it comes.
const CMDLINE_WAIT_NS: u64 = SECOND_NS;
/// Ancestors that are kept for a reload to apply new rules to.
const MAX_ANCESTORS: usize = 64;
/// What ancestors that have exec'd or ended may take in all. The nearest ones are kept first.
const MAX_ANCESTOR_BYTES: usize = 6 << 20;
/// About what a context takes besides its text, once it has been named.
const CONTEXT_BYTES: usize = 1024;
/// A digest would save little on a command line that is no longer than this.
const SHORT_ARGS_BYTES: usize = 256;

/// How much is known of a context's command line.
#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    /// At most its `comm`.
    #[default]
    Unknown,
    /// Procfs has been asked, at this time.
    Asked(u64),
    /// Procfs has not answered in time, but still may.
    Overdue,
    Defined,
}

/// For how long a name that was worked out stays right. `namer.rs` keeps the counts.
#[derive(Clone, Copy, PartialEq)]
pub enum Validity {
    /// It was made from all the facts, and holds for this generation.
    Final(u64),
    /// Some facts were still on their way, so it holds only for this revision.
    Provisional(u64),
}

/// The identity of the last process that was named in a context.
pub struct LastIdentity {
    pub validity: Validity,
    pub cgroups: [u64; 3],
    pub uid: u32,
    pub identity: Arc<Identity>,
}

#[derive(Default)]
pub struct Context {
    state: State,
    /// The context of its parent, or of the same process before this exec; 0 for none.
    pub previous: u64,
    /// What `previous` passed down, if that context had to be forgotten.
    pub inherited: Option<Arc<Lineage>>,
    /// As it was at exec.
    pub origin: Origin,
    pub facts: Facts,
    pub lineage: Option<(Validity, Arc<Lineage>)>,
    pub identity: Option<LastIdentity>,
    /// The revision in which it or an ancestor was last found to be waiting for a fact.
    pub pending_in: u64,
    /// Some name was made from it as it stands.
    pub is_used: bool,
    /// The last round of garbage collection in which it was needed.
    round: u32,
}

impl Context {
    pub fn awaits_cmdline(&self) -> bool {
        matches!(self.state, State::Asked(_))
    }

    /// Only its id is known.
    pub fn is_blank(&self) -> bool {
        self.state == State::Unknown && self.facts.line.comm[0] == 0
    }
}

#[derive(Default)]
pub struct Contexts {
    by_id: HashMap<u64, Box<Context>>,
    /// Those that wait for procfs.
    asked: Vec<u64>,
    round: u32,
    /// How many were added since the last collection, and the bytes of their text.
    pub growth: usize,
    pub text_growth: usize,
    text_bytes: usize,
    /// Past this much text in all, a long command line is kept only as a digest.
    max_text_bytes: usize,
}

impl Contexts {
    pub fn new(max_text_bytes: usize) -> Self {
        Self { max_text_bytes, ..Self::default() }
    }

    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    pub fn get(&self, id: u64) -> Option<&Context> {
        self.by_id.get(&id).map(|context| &**context)
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, &Context)> {
        self.by_id.iter().map(|(id, context)| (*id, &**context))
    }

    /// The context `id`, which is made blank if it is unknown. This keeps it for two more rounds.
    pub fn touch(&mut self, id: u64) -> &mut Context {
        let context = self.by_id.entry(id).or_insert_with(|| {
            self.growth += 1;
            Box::default()
        });
        context.round = self.round;
        context
    }

    /// The context of `origin`, known at least by its `comm` and its parent.
    pub fn of(&mut self, origin: &Origin) -> &mut Context {
        let context = self.touch(origin.context);
        if context.is_blank() {
            context.origin = *origin;
            context.facts.line.comm = origin.comm;
            context.facts.line.kernel_thread = origin.kernel_thread != 0;
            if origin.parent_context != origin.context {
                context.previous = origin.parent_context;
            }
        }
        context
    }

    /// Takes what the probes saw at an exec. Says whether that outdates any name.
    pub fn define(&mut self, command: &Command, line: CommandLine, rules: &Rules) -> bool {
        let context = self.touch(command.origin.context);
        if context.state == State::Defined {
            return false;
        }
        (context.previous, context.origin) = (command.previous_context, command.origin);
        self.answer(command.origin.context, Some(line), rules)
    }

    /// For a process whose exec no probe saw: the question for procfs, unless it has been asked.
    pub fn ask_about(&mut self, reading: &Reading, now_ns: u64) -> Option<Question> {
        let Reading { origin, key, time_ns, .. } = *reading;
        let context = Some(self.of(&origin)).filter(|context| context.state == State::Unknown)?;
        (context.state, context.previous) = (State::Asked(now_ns), origin.parent_context);
        context.facts.line.is_init = key.pid == 1;
        self.asked.push(origin.context);
        Some(Question::CommandLine { context: origin.context, key, seen_ns: time_ns })
    }

    /// The question could not be queued. It is asked again at the process's next reading.
    pub fn withdraw(&mut self, id: u64) {
        if let Some(context) = self.by_id.get_mut(&id).filter(|context| context.awaits_cmdline()) {
            context.state = State::Unknown;
        }
    }

    /// Says whether the answer outdates any name.
    pub fn answer(&mut self, id: u64, line: Option<CommandLine>, rules: &Rules) -> bool {
        let Some(context) = self.by_id.get_mut(&id) else { return false };
        context.state = State::Defined;
        let Some(mut facts) = line.map(Facts::from) else { return false };
        let fits = facts.line.args.len() <= SHORT_ARGS_BYTES
            || self.text_bytes + facts.text_bytes() <= self.max_text_bytes;
        if !Limit::CommandText.allows(fits) {
            facts = rules.digest(facts);
        }
        self.text_growth += facts.text_bytes();
        self.text_bytes += facts.text_bytes();
        context.facts = facts;
        context.is_used
    }

    /// Ends the waits for procfs that have lasted long enough.
    pub fn advance(&mut self, now_ns: u64) {
        self.asked.retain(|id| {
            let Some(context) = self.by_id.get_mut(id) else { return false };
            if matches!(context.state, State::Asked(at) if now_ns >= at + CMDLINE_WAIT_NS) {
                context.state = State::Overdue;
            }
            context.awaits_cmdline()
        });
    }

    pub fn is_waiting(&self) -> bool {
        !self.asked.is_empty()
    }

    /// Starts a garbage collection: marks the contexts `in_use` and their nearest ancestors, and
    /// hands each to `on_mark`. Returns the contexts whose ancestors there is no room to keep.
    pub fn mark(
        &mut self,
        in_use: impl Iterator<Item = u64>,
        mut on_mark: impl FnMut(&Context),
    ) -> Vec<u64> {
        // Marks get a round of their own, so that a walk can stop at an ancestor that has one.
        self.round += 1;
        let mut level = Vec::new();
        for id in in_use {
            if self.unmarked(id).is_some() {
                on_mark(self.touch(id));
                level.push(id);
            }
        }
        // All parents come before any grandparent, so that one process with many ancestors cannot
        // take the room of the others.
        let (mut room, mut cut_off) = (MAX_ANCESTOR_BYTES, Vec::new());
        for depth in 1..=MAX_ANCESTORS {
            for id in std::mem::take(&mut level) {
                let previous = self.by_id[&id].previous;
                let Some(ancestor) = self.unmarked(previous) else { continue };
                let bytes = CONTEXT_BYTES + ancestor.facts.text_bytes();
                if Limit::CommandAncestors.allows(depth < MAX_ANCESTORS && bytes <= room) {
                    room -= bytes;
                    on_mark(self.touch(previous));
                    level.push(previous);
                } else {
                    cut_off.push(id);
                }
            }
        }
        cut_off
    }

    fn unmarked(&self, id: u64) -> Option<&Context> {
        self.get(id).filter(|context| context.round != self.round)
    }

    /// Ends a garbage collection: forgets what neither this one nor the last has marked, unless it
    /// was used between them.
    pub fn drop_unmarked(&mut self) {
        self.by_id.retain(|_, context| self.round - context.round <= 2);
        self.by_id.shrink_to(8192);
        self.text_bytes = self.by_id.values().map(|context| context.facts.text_bytes()).sum();
        (self.growth, self.text_growth) = (0, 0);
        self.round += 1;
    }
}
