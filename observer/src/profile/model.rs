//! A profile: how many ticks each stack got.

use crate::model::{Labels, Limit, OTHER_STACKS, Service};
use foldhash::{HashMap, HashSet, fast::FixedState};
use std::{
    collections::BTreeSet,
    hash::{BuildHasher, Hash, Hasher},
    sync::{Arc, LazyLock},
    time::{Duration, SystemTime},
};

/// Bytes of a name that are kept. C++ templates reach many thousands.
const NAME_MAX: usize = 1024;
/// About the bytes that a stack takes in a profile, besides its frames.
const STACK_OVERHEAD: usize = 80;

/// The outermost frame of a stack that could not be unwound to its start.
pub static TRUNCATED: LazyLock<Arc<Frame>> = LazyLock::new(|| Frame::marker("[truncated]"));
/// Stands for the stacks that a size limit left no room for.
pub static OTHER: LazyLock<Arc<Frame>> = LazyLock::new(|| Frame::marker(OTHER_STACKS));
/// Stands for the samples that did not fit in the ring.
pub static LOST: LazyLock<Arc<Frame>> = LazyLock::new(|| Frame::marker("[lost]"));

/// An executable or a library.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Binary {
    pub path: String,
    /// In hex; empty if it has none.
    pub build_id: String,
}

impl Binary {
    pub fn file_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub enum FrameKind {
    /// A function of a binary, at an address as its ELF file counts them. `stripped` says that
    /// it has no name here, but would have one in a debug file.
    Native {
        binary: Arc<Binary>,
        address: u64,
        stripped: bool,
    },
    Kernel,
    /// A line of interpreted code. The line is 0 if unknown, and a built-in has no file.
    Source {
        file: String,
        line: u32,
    },
    /// Code that a JIT compiler wrote.
    Generated,
    /// Not code, but a remark about the stack.
    Marker,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Frame {
    /// Stacks are hashed for every sample, and names are long.
    hash: u64,
    /// Free of control characters.
    pub name: String,
    pub kind: FrameKind,
}

impl Hash for Frame {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(self.hash);
    }
}

impl Frame {
    pub fn new(name: &str, kind: FrameKind) -> Arc<Self> {
        let name = printable(name);
        Arc::new(Self { hash: FixedState::default().hash_one((&name, &kind)), name, kind })
    }

    pub fn marker(name: &str) -> Arc<Self> {
        Self::new(name, FrameKind::Marker)
    }

    pub fn native(binary: &Arc<Binary>, address: u64, name: &str) -> Arc<Self> {
        Self::new(name, FrameKind::Native { binary: binary.clone(), address, stripped: false })
    }

    /// A function that has no symbol, named by its binary and address.
    pub fn unnamed(binary: &Arc<Binary>, address: u64, stripped: bool) -> Arc<Self> {
        let name = format!("{}+{address:#x}", binary.file_name());
        Self::new(&name, FrameKind::Native { binary: binary.clone(), address, stripped })
    }

    /// About the memory that it takes, with its place in a table.
    pub fn size(&self) -> usize {
        size_of::<Self>() + 48 + self.text_size()
    }

    fn text_size(&self) -> usize {
        let suffix = match &self.kind {
            FrameKind::Source { file, .. } => file.len() + 14,
            FrameKind::Kernel => 4,
            _ => 0,
        };
        self.name.len() + suffix + 1
    }
}

/// Whether `frames`, outermost first, begin at their thread's start.
pub fn is_whole(frames: &[Arc<Frame>]) -> bool {
    frames.first().is_some_and(|root| root != &*TRUNCATED && root != &*LOST)
}

pub fn frames_size(frames: &[Arc<Frame>]) -> usize {
    frames.iter().map(|frame| frame.size()).sum()
}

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

/// `text`, cut short, with escapes for all that could act on a terminal or be refused in XML.
pub fn printable(text: &str) -> String {
    let text = crate::text::printable(&text[..text.floor_char_boundary(NAME_MAX)]);
    text.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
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
        }
    }

    /// Once it is full, a new stack counts as its command's `[other]`, and at last as nobody's.
    pub fn add(&mut self, stack: &Stack, ticks: u64) {
        self.ticks += ticks;
        let room = self.max_size - self.max_size / 8;
        if self.add_within(stack, ticks, room) {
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

    pub fn stacks(&self) -> impl ExactSizeIterator<Item = (&Stack, u64)> {
        self.stacks.iter().map(|(stack, ticks)| (stack, *ticks))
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
        stacks.sort_unstable_by_key(|(_, ticks)| std::cmp::Reverse(*ticks));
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

    /// Replaces the frames for which `rename` has a better one.
    pub fn rename(&mut self, mut rename: impl FnMut(&Frame) -> Option<Arc<Frame>>) {
        let mut renamed = HashMap::default();
        for (mut stack, ticks) in std::mem::take(&mut self.stacks) {
            let frames = stack.frames.iter().map(|frame| {
                let new = || rename(frame).unwrap_or_else(|| frame.clone());
                renamed.entry(frame.clone()).or_insert_with(new).clone()
            });
            stack.frames = frames.collect();
            *self.stacks.entry(stack).or_default() += ticks;
        }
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
        let frames = names.iter().map(|name| Frame::new(name, FrameKind::Generated)).collect();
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
