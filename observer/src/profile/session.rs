//! The helper's work: it reads the sampler, and feeds the captures.

use super::{
    budget::Budget,
    labeller::{Identify, Labeller, Unwound},
    model::{LOST, Profile, Stack, placeholder_labels},
    procs::Procs,
    runtimes::Runtimes,
    sampler::{self, Changes, Maps, Reads, Record, Sampler},
    source_lines::{Reader, Reading},
    stacks::Stacks,
};
use crate::{
    model::{ProfileCounts, SECOND_NS, SampleFilter},
    source::clock::now_ns,
};
use anyhow::{Context, Result};
use rustix::event::epoll;
use std::{
    collections::BTreeMap,
    os::fd::{AsFd, OwnedFd},
    sync::Arc,
    time::{Duration, Instant},
};

/// How often the rings are read, unless they ask sooner. Some files, and an interpreter's names,
/// can be read only while their process lives.
const INTERVAL: Duration = Duration::from_millis(50);
/// That would be most of what continuous profiling costs, so it waits longer once no interpreter has
/// started for a while. The first sample of a new program still wakes it at once.
const CALM_NS: u64 = 60 * SECOND_NS;
const CALM_INTERVAL: Duration = Duration::from_millis(250);
/// For this long after an interpreter begins to load, they are read often enough to see it start.
const STARTING_NS: u64 = 50_000_000;
const STARTING_INTERVAL: Duration = Duration::from_millis(5);
/// A sample reaches the ring within this time of its tick.
const IN_FLIGHT_NS: u64 = 10_000_000;
const NOTES_MAX: usize = 32;

const SAMPLES_LOST: &str = "some samples did not fit in the ring, and are shown as [lost]: \
    the observer was short of CPU time. Lower the rate";

struct Capture {
    filter: SampleFilter,
    started_ns: u64,
    /// `u64::MAX` while it runs.
    ended_ns: u64,
    /// It has had its last sample, so that its total is the same in every rendering.
    is_closed: bool,
    /// Nobody is waiting for it.
    is_background: bool,
    max_size: usize,
    profile: Profile,
    /// Of DWARF, once it is closed.
    reading: Option<Reading>,
}

pub struct Session {
    pub epoll: Arc<OwnedFd>,
    /// Since they were last taken.
    pub counts: ProfileCounts,
    sampler: Sampler,
    changes: Changes,
    stacks: Stacks,
    labeller: Labeller,
    lines: Reader,
    reads: Reads,
    budget: Budget,
    captures: BTreeMap<u64, Capture>,
    tidied_ns: u64,
    /// When a process last mapped what may be an interpreter.
    interpreter_ns: u64,
}

impl Session {
    pub fn open(
        mut maps: Maps,
        procs: Procs,
        reads: Reads,
        budget: Budget,
        identify: Identify,
    ) -> Result<Self> {
        let epoll = Arc::new(epoll::create(epoll::CreateFlags::CLOEXEC)?);
        let runtimes = Runtimes::open(&mut maps, budget)?;
        Ok(Self {
            sampler: Sampler::open(&mut maps, reads, &epoll)?,
            changes: Changes::open(&procs.scope_folders(), &epoll)?,
            stacks: Stacks::new(procs, runtimes, budget),
            labeller: Labeller::new(identify, budget.cache()),
            lines: Reader::new(budget),
            counts: ProfileCounts::default(),
            epoll,
            reads,
            budget,
            captures: BTreeMap::new(),
            tidied_ns: now_ns(),
            interpreter_ns: 0,
        })
    }

    /// Makes each write to `bell` end a wait on [`Self::epoll`].
    pub fn wake_on(&self, bell: impl AsFd) -> Result<()> {
        Ok(sampler::watch(&self.epoll, bell)?)
    }

    pub fn start(
        &mut self,
        id: u64,
        filter: SampleFilter,
        (period, max_size): (Duration, usize),
        is_background: bool,
    ) {
        let mut profile = Profile::new(period, max_size);
        profile.notes.extend(self.reads.caveat());
        let (started_ns, ended_ns) = (now_ns(), u64::MAX);
        let capture = Capture {
            filter,
            started_ns,
            ended_ns,
            is_closed: false,
            is_background,
            max_size,
            profile,
            reading: None,
        };
        self.captures.insert(id, capture);
    }

    /// Gives a capture its last samples, and the symbols that have been fetched so far. Unless
    /// `may_guess`, it stays open while some wait for their names. Says whether it is closed.
    pub fn finish(&mut self, id: u64, ended_ns: u64, may_guess: bool) -> bool {
        if let Some(capture) = self.captures.get_mut(&id) {
            capture.ended_ns = ended_ns;
            capture.profile.duration =
                Duration::from_nanos(ended_ns.saturating_sub(capture.started_ns));
        }
        self.pump();
        self.labeller.release(u64::MAX);
        self.deliver();
        let Self { labeller, captures, budget, .. } = self;
        let Some(capture) = captures.get(&id) else { return true };
        if !capture.is_closed && labeller.unnamed().any(|it| capture.wants(it.pid, it.time_ns)) {
            if !may_guess {
                return false;
            }
            labeller.guess(|sample, stack| {
                let wanted = |other, it: &Capture| other == id && it.keeps(sample, stack);
                add(captures, *budget, stack, sample.ticks, wanted);
            });
        }
        if let Some(capture) = captures.get_mut(&id).filter(|capture| !capture.is_closed) {
            capture.is_closed = true;
            self.stacks.name_generated(&mut capture.profile);
        }
        self.use_fetched();
        true
    }

    /// Gives a closed capture the lines that have been read so far. Says whether no more will come.
    pub fn add_lines(&mut self, id: u64, may_wait: bool) -> bool {
        let Some(capture) = self.captures.get_mut(&id).filter(|it| !it.is_background) else {
            return true;
        };
        let start = || self.lines.start(&capture.profile, |binary| self.stacks.dwarf_of(binary));
        let reading = capture.reading.take().or_else(start);
        capture.reading = reading.filter(|reading| !reading.add_to(&mut capture.profile, may_wait));
        capture.reading.is_none()
    }

    /// With the most that a rendering of it may hold.
    pub fn profile(&self, id: u64) -> Result<(&Profile, usize)> {
        let capture = self.captures.get(&id).context("there is no such capture")?;
        Ok((&capture.profile, capture.max_size))
    }

    /// The capture goes on, with an empty profile.
    pub fn take(&mut self, id: u64) -> Result<Profile> {
        self.pump();
        let capture = self.captures.get_mut(&id).context("there is no such capture")?;
        let empty = Profile::new(capture.profile.period, capture.max_size);
        let mut profile = std::mem::replace(&mut capture.profile, empty);
        self.stacks.name_generated(&mut profile);
        Ok(profile)
    }

    /// Whether it has captures, and nobody is waiting for any of them.
    pub fn is_in_background(&self) -> bool {
        !self.captures.is_empty() && self.captures.values().all(|capture| capture.is_background)
    }

    pub fn forget(&mut self, id: u64) {
        self.captures.remove(&id);
    }

    /// Each capture with its ticks, and whether it is full.
    pub fn progress(&self) -> Vec<(u64, u64, bool)> {
        let each = self.captures.iter();
        each.map(|(id, it)| (*id, it.profile.ticks(), it.profile.is_full())).collect()
    }

    pub fn is_fetching(&self) -> bool {
        self.stacks.is_fetching()
    }

    /// Whether a download or a blocked read is under way.
    pub fn is_busy(&mut self) -> bool {
        self.is_fetching() || self.stacks.has_blocked_reads()
    }

    /// Does what is due, and returns how long it can wait until the next turn.
    pub fn turn(&mut self) -> Duration {
        let now = now_ns();
        self.pump();
        if now > self.tidied_ns + SECOND_NS {
            self.stacks
                .expire(now - IN_FLIGHT_NS, self.captures.values().any(|it| !it.is_background));
            self.sampler.regulate(Duration::from_nanos(now - self.tidied_ns));
            self.changes.follow_host();
            self.use_fetched();
            self.tidied_ns = now;
        }
        if now < self.interpreter_ns + STARTING_NS {
            STARTING_INTERVAL
        } else if self.is_in_background() && now > self.interpreter_ns + CALM_NS {
            CALM_INTERVAL
        } else {
            INTERVAL
        }
    }

    fn use_fetched(&mut self) {
        let mut profiles: Vec<_> = self.captures.values_mut().map(|c| &mut c.profile).collect();
        self.stacks.use_fetched(&mut profiles, Instant::now());
    }

    /// Unwinds each waiting sample in the address space that its process had at that time.
    fn pump(&mut self) {
        let began_ns = now_ns();
        while self.take_record(began_ns) {
            if self.labeller.is_full() {
                self.deliver();
                self.stacks.trim(began_ns);
            }
        }
        let settled_ns = began_ns - IN_FLIGHT_NS;
        catch_up(&mut self.changes, &mut self.stacks, settled_ns);
        if self.stacks.inspect_candidates() {
            self.interpreter_ns = began_ns;
        }
        self.labeller.release(settled_ns);
        self.deliver();
    }

    /// Says whether there may be more from before `until_ns`.
    fn take_record(&mut self, until_ns: u64) -> bool {
        let Self { sampler, changes, stacks, labeller, captures, counts, .. } = self;
        sampler.next(until_ns, |record| match record {
            Record::Exec(exec) => labeller.exec(&exec),
            Record::Definition(record) => stacks.define(record),
            Record::Tick(tick) => {
                let sample = tick.sample;
                if captures.values().any(|capture| capture.wants(sample.key.pid, sample.time_ns)) {
                    catch_up(changes, stacks, sample.time_ns);
                    labeller.add(sample, stacks.frames(&tick, counts));
                }
            }
        })
    }

    fn deliver(&mut self) {
        let Self { labeller, captures, counts, budget, .. } = self;
        labeller.drain(now_ns(), |sample, stack| {
            add(captures, *budget, stack, sample.ticks, |_, capture| capture.keeps(sample, stack));
        });

        let mut notes = self.stacks.take_notes();
        let lost = self.sampler.take_lost();
        if lost > 0 {
            notes.push(SAMPLES_LOST.into());
            counts.lost += lost;
            // Nobody knows whose they were, so they would inflate a profile of only some.
            let stack =
                Stack { labels: placeholder_labels("other"), frames: [LOST.clone()].into() };
            add(captures, *budget, &stack, lost, |_, capture| {
                capture.filter == SampleFilter::default()
            });
        }
        for note in notes {
            for capture in captures.values_mut().filter(|c| c.profile.notes.len() < NOTES_MAX) {
                capture.profile.notes.insert(note.clone());
            }
        }
    }
}

fn catch_up(changes: &mut Changes, stacks: &mut Stacks, until_ns: u64) {
    while let Some((time_ns, change)) = changes.next_until(until_ns) {
        stacks.apply(time_ns, change);
    }
}

/// Adds a stack to the `wanted` captures. They share one budget, but each is sure of a little.
fn add(
    captures: &mut BTreeMap<u64, Capture>,
    budget: Budget,
    stack: &Stack,
    ticks: u64,
    wanted: impl Fn(u64, &Capture) -> bool,
) {
    let used: usize = captures.values().map(|capture| capture.profile.size()).sum();
    let open =
        captures.iter_mut().filter(|(id, capture)| !capture.is_closed && wanted(**id, capture));
    for (_, Capture { profile, max_size, .. }) in open {
        let left = budget.stacks().saturating_sub(used - profile.size());
        profile.max_size = left.max(budget.stacks() / 16).min(*max_size);
        profile.add(stack, ticks);
    }
}

impl Capture {
    fn wants(&self, pid: u32, time_ns: u64) -> bool {
        (self.started_ns..self.ended_ns).contains(&time_ns) && self.filter.wants_process(pid)
    }

    fn keeps(&self, sample: &Unwound, stack: &Stack) -> bool {
        self.wants(sample.pid, sample.time_ns) && self.filter.wants(&stack.labels)
    }
}
