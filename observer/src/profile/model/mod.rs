//! A profile: how many ticks each stack got.

mod frame;

pub use frame::*;

use crate::model::{Labels, Limit, Service};
use foldhash::{HashMap, HashSet};
use std::{
    cmp::Reverse,
    collections::BTreeSet,
    hash::Hash,
    sync::Arc,
    time::{Duration, SystemTime},
};

/// About the bytes that a stack takes in a profile, besides its frames.
const STACK_OVERHEAD: usize = 80;

fn labels_size(labels: &Labels) -> usize {
    let Labels { service, cmd, subcmd, extra } = labels;
    let names =
        [&service.service_name, &service.k8s_namespace, &service.k8s_container, cmd, subcmd];
    let names = names.into_iter().chain(extra.iter().flat_map(|(name, value)| [name, value]));
    size_of::<Labels>() + names.map(|name| name.len() + 16).sum::<usize>()
}

/// The copy of `value` that `known` holds, which is `value` itself if that is new.
fn intern<T: Eq + Hash>(known: &mut HashSet<Arc<T>>, value: &Arc<T>) -> Arc<T> {
    known.get(value).cloned().unwrap_or_else(|| {
        known.insert(value.clone());
        value.clone()
    })
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Stack {
    pub labels: Arc<Labels>,
    /// Outermost first.
    pub frames: Arc<[Arc<Frame>]>,
}

impl Stack {
    pub fn is_whole(&self) -> bool {
        is_whole(&self.frames)
    }

    /// About the bytes that it takes in folded text.
    pub fn text_size(&self) -> usize {
        let Labels { service, cmd, subcmd, .. } = &*self.labels;
        let frames: usize = self.frames.iter().map(|frame| frame.text_size()).sum();
        service.service_name.len() + cmd.len() + subcmd.len() + frames + 16
    }

    /// With these names as frames before its outermost.
    pub fn under(&self, roots: &[&str]) -> Self {
        let frames =
            roots.iter().map(|name| Frame::marker(name)).chain(self.frames.iter().cloned());
        Self { labels: self.labels.clone(), frames: frames.collect() }
    }

    fn reduced_to(&self, detail: Detail) -> Self {
        let frames =
            self.frames.iter().map(|it| it.reduced_to(detail).unwrap_or_else(|| it.clone()));
        Self { labels: self.labels.clone(), frames: frames.collect() }
    }

    fn as_other(&self) -> Self {
        Self { labels: self.labels.clone(), frames: Arc::new([OTHER.clone()]) }
    }
}

#[derive(Clone, Debug)]
pub struct Profile {
    pub started: SystemTime,
    pub duration: Duration,
    /// The CPU time that one tick stands for.
    pub period: Duration,
    /// What the reader should know, such as why some frames are missing.
    pub notes: BTreeSet<String>,
    stacks: HashMap<Stack, u64>,
    /// The stacks share these, so that each is counted once in `size`.
    frames: HashSet<Arc<Frame>>,
    labels: HashSet<Arc<Labels>>,
    ticks: u64,
    size: usize,
    /// The bytes of memory that its stacks may take.
    pub max_size: usize,
    full: bool,
    has_lost_addresses: bool,
}

impl Profile {
    pub fn new(period: Duration, max_size: usize) -> Self {
        Self {
            started: SystemTime::now(),
            duration: Duration::ZERO,
            period,
            notes: BTreeSet::new(),
            stacks: HashMap::default(),
            frames: HashSet::default(),
            labels: HashSet::default(),
            ticks: 0,
            size: 0,
            max_size,
            full: false,
            has_lost_addresses: false,
        }
    }

    /// Once it is half full, a new stack goes without its addresses, which are what makes most of them
    /// new. Once it is full, one counts as its command's `[other]`, and at last as nobody's.
    pub fn add(&mut self, stack: &Stack, ticks: u64) {
        self.ticks += ticks;
        if self.add_within(stack, ticks, self.max_size / 2) {
            return;
        }
        self.has_lost_addresses = true;
        let room = self.max_size - self.max_size / 8;
        if self.add_within(&stack.reduced_to(Detail::Lines), ticks, room) {
            return;
        }
        self.full = true;
        Limit::ProfileStacks.hit();
        let mut other = stack.as_other();
        if !self.add_within(&other, ticks, self.max_size - self.max_size / 16) {
            other.labels = placeholder_labels("other");
            self.add_within(&other, ticks, usize::MAX);
        }
    }

    fn add_within(&mut self, stack: &Stack, ticks: u64, room: usize) -> bool {
        if let Some(sum) = self.stacks.get_mut(stack) {
            *sum += ticks;
            return true;
        }
        let new = stack.frames.iter().filter(|frame| !self.frames.contains(*frame));
        let new = new.map(|frame| frame.size()).sum::<usize>()
            + if self.labels.contains(&stack.labels) { 0 } else { labels_size(&stack.labels) };
        let size = self.size + new + size_of_val(&*stack.frames) + STACK_OVERHEAD;
        if size <= room {
            self.size = size;
            let frames = stack.frames.iter().map(|frame| intern(&mut self.frames, frame)).collect();
            let labels = intern(&mut self.labels, &stack.labels);
            self.stacks.insert(Stack { labels, frames }, ticks);
        }
        size <= room
    }

    pub fn is_full(&self) -> bool {
        self.full
    }

    pub fn has_lost_addresses(&self) -> bool {
        self.has_lost_addresses
    }

    pub fn stacks(&self) -> impl ExactSizeIterator<Item = (&Stack, u64)> {
        self.stacks.iter().map(|(stack, ticks)| (stack, *ticks))
    }

    /// Each once.
    pub fn frames(&self) -> impl Iterator<Item = &Frame> {
        self.frames.iter().map(|frame| &**frame)
    }

    pub fn ticks(&self) -> u64 {
        self.ticks
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// Leaves at most `max` stacks, by moving the ticks of the rarest to `[other]`.
    pub fn fold_rare(&mut self, max: usize) {
        if self.stacks.len() <= max {
            return;
        }
        let mut stacks: Vec<_> = self.stacks.drain().collect();
        stacks.sort_unstable_by_key(|(_, ticks)| Reverse(*ticks));
        let rare = stacks.split_off(max - max.div_ceil(8));
        self.stacks.extend(stacks);
        for (stack, ticks) in rare {
            let mut other = stack.as_other();
            if self.stacks.len() + 1 >= max && !self.stacks.contains_key(&other) {
                other.labels = placeholder_labels("other");
            }
            *self.stacks.entry(other).or_default() += ticks;
        }
    }

    /// The same, with each stack as `change` makes it.
    pub fn map_stacks(&self, change: impl Fn(&Stack) -> Stack) -> Self {
        let Self { started, duration, period, .. } = *self;
        let mut changed =
            Self { started, duration, notes: self.notes.clone(), ..Self::new(period, usize::MAX) };
        self.stacks().for_each(|(stack, ticks)| changed.add(&change(stack), ticks));
        changed
    }

    /// Puts what `rename` gives in the place of each frame, if it gives any.
    pub fn rename(&mut self, mut rename: impl FnMut(&Frame) -> Option<Vec<Arc<Frame>>>) {
        let renamed = self.frames.iter().filter_map(|it| Some((it.clone(), rename(it)?)));
        let renamed: HashMap<_, _> = renamed.collect();
        if renamed.is_empty() {
            return;
        }
        let mut stacks = Vec::from_iter(std::mem::take(&mut self.stacks));
        stacks.sort_unstable_by_key(|(_, ticks)| Reverse(*ticks));
        (self.frames, self.labels, self.ticks, self.size) = Default::default();
        for (Stack { labels, frames }, ticks) in stacks {
            let frames = frames
                .iter()
                .flat_map(|it| renamed.get(it).map_or(std::slice::from_ref(it), |new| new));
            self.add(&Stack { labels, frames: frames.cloned().collect() }, ticks);
        }
    }

    /// Merges the stacks that differ only in finer detail. Says whether there were any.
    pub fn reduce_to(&mut self, detail: Detail) -> bool {
        let before = self.stacks.len();
        self.rename(|frame| Some(vec![frame.reduced_to(detail)?]));
        self.stacks.len() < before
    }
}

/// Labels for ticks that belong to no one command.
pub fn placeholder_labels(name: &str) -> Arc<Labels> {
    Arc::new(Labels { service: Service::named(name), cmd: name.into(), ..Labels::default() })
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use crate::profile::output::{Format, tests::rendered};
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    pub fn stack(command: &str, names: &[&str]) -> Stack {
        let frames = names.iter().map(|name| Frame::new(name, FrameKind::GENERATED)).collect();
        Stack { labels: placeholder_labels(command), frames }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), ..Default::default() })]

        #[test]
        fn limits_hold_and_keep_every_tick(
            samples in vec(("[a-z]{1,2}", "[a-d]{1,9}", 1..9u64), 0..200),
            max_size in 1024..4096usize,
            max_stacks in 1..50usize,
        ) {
            let mut profile = Profile::new(Duration::from_millis(1), max_size);
            for (command, name, ticks) in &samples {
                profile.add(&stack(command, &["main", name]), *ticks);
            }
            prop_assert!(profile.stacks().len() * STACK_OVERHEAD <= max_size + STACK_OVERHEAD);
            prop_assert!(rendered(Format::Folded, &profile, 100).len() <= 100);
            profile.fold_rare(max_stacks);
            prop_assert!(profile.stacks().len() <= max_stacks);
            let kept: u64 = profile.stacks().map(|(_, ticks)| ticks).sum();
            prop_assert_eq!([kept, profile.ticks()], [samples.iter().map(|s| s.2).sum::<u64>(); 2]);
        }
    }
}
