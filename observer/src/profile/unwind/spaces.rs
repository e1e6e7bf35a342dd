//! What code each process has mapped where, as of the sample that is being unwound.

use crate::{
    model::{Limit, SECOND_NS},
    profile::{
        binaries::Relatives,
        mapping::{Backing, Mapping},
        procs::Procs,
        sampler::Change,
    },
    source::clock::now_ns,
};
use foldhash::HashMap;
use observer_common::Image;
use std::{
    io::{BufRead, BufReader, Read},
    ops::Range,
    sync::Arc,
};

/// A process that has been forgotten is read from procfs again when it is next sampled.
const SPACES_MAX: usize = 4096;
const MAPPINGS_MAX: usize = 4096;
/// Generated code is joined as their count nears a multiple of this. One insertion can add two.
const JOINED_EVERY: usize = 1024;
/// What the mappings of one process may take. Their paths can be 4 KiB long.
const SPACE_SIZE_MAX: usize = 1 << 20;
/// Bytes that are read of `/proc/PID/maps`. The kernel's default allows 65,530 mappings.
const MAPS_MAX: u64 = 16 << 20;
/// The kernel reports an exit before the process has let go of its memory.
const KEPT_AFTER_EXIT_NS: u64 = SECOND_NS / 2;

#[derive(Clone, Default)]
pub struct Space {
    /// Executable ones only, in order and apart.
    mappings: Arc<Vec<Mapping>>,
    /// The sum of their sizes.
    size: usize,
    /// `None` between an exec and the next sample.
    pub image: Option<Image>,
    /// Its parent and grandparent, or 0. They often outlive it, in the same mount namespace.
    ancestors: [u32; 2],
    /// Whether it has been searched for an interpreter since it last mapped a file.
    pub inspected: bool,
    /// It may lack mappings, so procfs knows better.
    stale: bool,
    read_ns: u64,
    used_ns: u64,
    exited: bool,
}

impl Space {
    pub fn mappings(&self) -> &[Mapping] {
        &self.mappings
    }

    /// `pid`, whose space this is, and the processes that are likely to see the same files.
    pub fn relatives(&self, pid: u32) -> Relatives {
        [pid, self.ancestors[0], self.ancestors[1]]
    }

    pub fn find(&self, address: u64) -> Option<&Mapping> {
        let at = self.mappings.partition_point(|mapping| mapping.range.end <= address);
        self.mappings.get(at).filter(|mapping| mapping.range.start <= address)
    }

    /// The kernel reports no unmapping: a new mapping replaces whatever was in its place.
    fn insert(&mut self, new: Mapping) {
        let Range { start, end } = new.range;
        let anonymous = |mapping: &Mapping| matches!(mapping.backing, Backing::Anonymous);
        // JIT compilers make the same pages executable over and over.
        if anonymous(&new) && self.find(start).is_some_and(|m| anonymous(m) && end <= m.range.end) {
            return;
        }
        self.inspected &= anonymous(&new);
        let mappings = Arc::make_mut(&mut self.mappings);
        if mappings.len() % JOINED_EVERY >= JOINED_EVERY - 2 {
            self.size = join_generated(mappings);
        }
        let first = mappings.partition_point(|mapping| mapping.range.end <= start);
        let last = mappings.partition_point(|mapping| mapping.range.start < end).max(first);
        let covered = &mappings[first..last];
        let has_room = mappings.len() < MAPPINGS_MAX && self.size < SPACE_SIZE_MAX;
        if start >= end || !Limit::ProfileMappings.allows(has_room || !covered.is_empty()) {
            return;
        }
        let before = covered.first().filter(|old| old.range.start < start);
        let before = before.map(|old| old.part(old.range.start..start));
        let after = covered.last().filter(|old| old.range.end > end);
        let after = after.map(|old| old.part(end..old.range.end));
        self.size += before.iter().chain([&new]).chain(&after).map(Mapping::size).sum::<usize>();
        let replaced = mappings.splice(first..last, before.into_iter().chain([new]).chain(after));
        self.size -= replaced.map(|old| old.size()).sum::<usize>();
        while mappings.len() > MAPPINGS_MAX || self.size > 2 * SPACE_SIZE_MAX {
            self.size -= mappings.pop().map_or(0, |last| last.size());
        }
    }

    /// Takes the mappings from procfs, unless the process has gone on to another image.
    fn read(&mut self, procs: &Procs, pid: u32) -> Option<()> {
        self.read_ns = now_ns();
        let process = procs.visit(pid)?;
        let (mut mappings, mut size) = (Vec::new(), 0);
        for line in BufReader::new(process.open("maps").ok()?.take(MAPS_MAX)).split(b'\n') {
            let Some(mapping) = Mapping::parse(&line.ok()?, self.read_ns) else { continue };
            if mappings.len() % JOINED_EVERY >= JOINED_EVERY - 2 {
                size = join_generated(&mut mappings);
            }
            if !Limit::ProfileMappings
                .allows(mappings.len() < MAPPINGS_MAX && size < SPACE_SIZE_MAX)
            {
                break;
            }
            size += mapping.size();
            mappings.push(mapping);
        }
        let image = process.image().filter(|now| self.image.is_none_or(|then| then == *now))?;
        (self.mappings, self.size) = (Arc::new(mappings), size);
        (self.image, self.stale, self.inspected) = (Some(image), false, false);
        Some(())
    }
}

/// A JIT compiler may make thousands of mappings. They need only be told from files, so this makes one
/// of each row of them, with the gaps between. Returns the size of what is left.
fn join_generated(mappings: &mut Vec<Mapping>) -> usize {
    mappings.dedup_by(|next, last| {
        let is_joined = last.may_be_generated() && next.may_be_generated();
        if is_joined {
            (last.range.end, last.backing) = (next.range.end, Backing::Anonymous);
        }
        is_joined
    });
    mappings.iter().map(Mapping::size).sum()
}

pub struct Spaces {
    spaces: HashMap<u32, Space>,
    /// For the mappings of all processes. Those that forks still share count once.
    max_size: usize,
    /// The most that they can have grown by since they were last measured.
    growth: usize,
}

impl Spaces {
    pub fn new(max_size: usize) -> Self {
        Self { spaces: HashMap::default(), max_size, growth: 0 }
    }

    pub fn apply(&mut self, procs: &Procs, time_ns: u64, change: Change) {
        match change {
            Change::Fork { pid, parent } => {
                let space = self.known(procs, parent, time_ns);
                let child = Space { ancestors: [parent, space.ancestors[0]], ..space.clone() };
                *self.slot(pid, time_ns).0 = Space { read_ns: 0, exited: false, ..child };
            }
            Change::Exec { pid } => {
                let (space, _) = self.slot(pid, time_ns);
                *space = Space { ancestors: space.ancestors, used_ns: time_ns, ..Space::default() };
            }
            Change::Map { pid, mapping } => {
                self.stay_within_size();
                if let Some(space) = self.spaces.get_mut(&pid) {
                    let is_shared = Arc::strong_count(&space.mappings) > 1;
                    self.growth += mapping.size() + if is_shared { space.size } else { 0 };
                    space.insert(mapping);
                }
            }
            Change::Exit { pid } => {
                if let Some(space) = self.spaces.get_mut(&pid) {
                    (space.exited, space.used_ns) = (true, time_ns);
                }
            }
            Change::Gap => self.spaces.values_mut().for_each(|space| space.stale = true),
        }
    }

    /// The space of a process that is alive at `time_ns`, in whatever image.
    pub fn known(&mut self, procs: &Procs, pid: u32, time_ns: u64) -> &mut Space {
        let (space, growth) = self.slot(pid, time_ns);
        if space.stale && time_ns > space.read_ns {
            space.read(procs, pid);
            *growth += space.size;
        }
        space
    }

    /// The space of a process that a sample found in `image`, running the code at `address`.
    pub fn sampled(
        &mut self,
        procs: &Procs,
        pid: u32,
        time_ns: u64,
        image: Image,
        address: u64,
    ) -> &mut Space {
        let (space, growth) = self.slot(pid, time_ns);
        if space.image.replace(image).is_some_and(|known| known != image) {
            // An exec went unseen, or procfs was read after a later one.
            (space.mappings, space.size) = Default::default();
            (space.stale, space.read_ns) = (true, 0);
        }
        let overdue = space.read_ns == 0 || time_ns > space.read_ns + SECOND_NS;
        if space.stale && time_ns > space.read_ns || overdue && space.find(address).is_none() {
            space.read(procs, pid);
            *growth += space.size;
        }
        space
    }

    /// With the count of bytes to which the caller adds what it adds to the space.
    fn slot(&mut self, pid: u32, time_ns: u64) -> (&mut Space, &mut usize) {
        self.stay_within_size();
        if self.spaces.len() >= SPACES_MAX && !self.spaces.contains_key(&pid) {
            self.forget_half();
        }
        let space =
            self.spaces.entry(pid).or_insert_with(|| Space { stale: true, ..<_>::default() });
        space.used_ns = time_ns;
        (space, &mut self.growth)
    }

    fn stay_within_size(&mut self) {
        if self.growth < self.max_size / 8 {
            return;
        }
        self.growth = 0;
        let share = |space: &Space| space.size / Arc::strong_count(&space.mappings);
        while self.spaces.values().map(share).sum::<usize>() > self.max_size {
            self.forget_half();
        }
    }

    fn forget_half(&mut self) {
        Limit::ProfileMappings.hit();
        let mut ages: Vec<_> =
            self.spaces.iter().map(|(pid, s)| (!s.exited, s.used_ns, *pid)).collect();
        ages.sort_unstable();
        for (.., pid) in &ages[..ages.len().div_ceil(2)] {
            self.spaces.remove(pid);
        }
    }

    /// No sample from before `time_ns` is still to come.
    pub fn expire(&mut self, time_ns: u64) {
        self.spaces
            .retain(|_, space| !space.exited || space.used_ns + KEPT_AFTER_EXIT_NS > time_ns);
        // An interpreter's registration may have made way for others.
        self.spaces.values_mut().for_each(|space| space.inspected = false);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), ..Default::default() })]

        #[test]
        fn the_latest_mapping_of_an_address_wins(maps in vec((0..40u64, 0..12u64, 0..99u64), 1..30)) {
            let (mut space, mut truth) = (Space::default(), [None; 52]);
            for (start, len, offset) in maps {
                space.insert(Mapping::new(start..start + len, offset, (0, 0, 0), b"/file", 0));
                (0..len).for_each(|at| truth[(start + at) as usize] = Some(offset + at));
            }
            for (address, offset) in (0..).zip(truth) {
                let found = space.find(address).map(|m| m.offset + address - m.range.start);
                prop_assert_eq!(found, offset);
            }
        }
    }

    #[test]
    fn processes_that_never_exit_are_still_bounded() {
        let none = std::path::PathBuf::from("/nonexistent");
        let procs = Procs::new(
            &crate::source::Paths { procfs: none.clone(), rootfs: none.clone(), cgroupfs: none },
            &[],
        );
        let mut spaces = Spaces::new(1 << 20);
        for pid in 2..10 * SPACES_MAX as u32 {
            spaces.apply(&procs, pid.into(), Change::Exec { pid });
            assert!(spaces.spaces.len() <= SPACES_MAX && spaces.spaces.contains_key(&pid));
        }
        for pid in 2..100 {
            spaces.apply(&procs, u64::MAX, Change::Exec { pid });
            for at in 0..400 {
                let mapping = Mapping::new(at..at + 1, 0, (0, 0, 0), &[b'/'; 4000], 0);
                spaces.apply(&procs, u64::MAX, Change::Map { pid, mapping });
            }
            let paths = spaces.spaces.values().map(|space| 4000 * space.mappings.len());
            assert!(paths.sum::<usize>() <= 5 << 18);
        }
    }
}
