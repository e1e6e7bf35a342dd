//! All that exists only while a profile is being taken: the sampler, and the captures it feeds.

use super::{
    Filter, Progress,
    interpreters::Interpreters,
    labeller::Labeller,
    model::{LOST, Profile, Stack, placeholder_labels},
    native::Stacks,
    procs::Procs,
    sampler::{Changes, Record, Sampler},
};
use crate::{engine::Handle, host::clock::now_ns, model::SECOND_NS, snapshot::Profiling};
use anyhow::Result;
use rustix::event::epoll;
use std::{
    os::fd::OwnedFd,
    sync::{Arc, PoisonError, Weak, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

/// How often the rings are read, unless they ask sooner. Some files, and an interpreter's names,
/// can be read only while their process lives.
const INTERVAL: Duration = Duration::from_millis(50);
/// For this long after an interpreter begins to load, they are read often enough to see it start.
const STARTING_NS: u64 = 50_000_000;
const STARTING_INTERVAL: Duration = Duration::from_millis(5);
/// A sample reaches the ring within this time of its tick.
const IN_FLIGHT_NS: u64 = 10_000_000;
/// What has been learnt is kept this long after the last capture, for a scraper's next request.
const LINGER_NS: u64 = 5 * SECOND_NS;
const NOTES_MAX: usize = 32;

const SAMPLES_LOST: &str = "some samples did not fit in the ring, and are shown as [lost]: \
    the observer was short of CPU time. Lower the rate";

struct Capture {
    /// Dead once nobody waits for the profile.
    progress: Weak<Progress>,
    filter: Filter,
    started_ns: u64,
    profile: Profile,
}

pub struct Session {
    pub epoll: Arc<OwnedFd>,
    sampler: Sampler,
    changes: Changes,
    stacks: Stacks,
    labeller: Labeller,
    counters: Arc<Profiling>,
    period: Duration,
    captures: Vec<Capture>,
    /// When the sampler was stopped; `None` while it runs.
    idle_ns: Option<u64>,
    tidied_ns: u64,
    /// When a process last mapped what may be an interpreter.
    interpreter_ns: u64,
}

impl Session {
    pub fn open(engine: &Handle, procs: &Procs) -> Result<Self> {
        let epoll = Arc::new(epoll::create(epoll::CreateFlags::CLOEXEC)?);
        let (cpus, counters) = (Sampler::online_cpus()?, engine.profiling.clone());
        let (sampler, interpreters) = {
            let mut ebpf = engine.ebpf.lock().unwrap_or_else(PoisonError::into_inner);
            let sampler = Sampler::open(&mut ebpf, &cpus, &epoll)?;
            (sampler, Interpreters::open(&ebpf, counters.clone())?)
        };
        Ok(Self {
            sampler,
            changes: Changes::open(&procs.scope_folders(), &cpus, &epoll)?,
            stacks: Stacks::new(procs.clone(), interpreters),
            labeller: Labeller::new(engine.clone()),
            counters,
            epoll,
            period: Duration::ZERO,
            captures: Vec::new(),
            idle_ns: Some(now_ns()),
            tidied_ns: now_ns(),
            interpreter_ns: 0,
        })
    }

    pub fn capture_count(&self) -> usize {
        self.captures.iter().filter(|capture| capture.progress.strong_count() > 0).count()
    }

    pub fn start(
        &mut self,
        filter: Filter,
        frequency: u32,
        max_size: usize,
    ) -> Result<Arc<Progress>> {
        let period = Duration::from_secs(1) / frequency;
        if period != self.period && self.capture_count() == 0 {
            self.sampler.set_period(period)?;
            self.period = period;
        }
        let progress = Arc::new(Progress::default());
        let (profile, started_ns) = (Profile::new(self.period, max_size), now_ns());
        self.sampler.set_running(true)?;
        self.idle_ns = None;
        let weak = Arc::downgrade(&progress);
        self.captures.push(Capture { progress: weak, filter, started_ns, profile });
        Ok(progress)
    }

    /// Ends a capture. While `is_patient`, debug files that are on their way can still arrive.
    pub fn finish(
        &mut self,
        progress: &Arc<Progress>,
        is_patient: impl Fn() -> bool,
    ) -> Option<Profile> {
        let is_it = |capture: &Capture| capture.progress.as_ptr() == Arc::as_ptr(progress);
        self.pump();
        self.labeller.release(u64::MAX);
        self.deliver();
        if self.captures.len() == 1 {
            self.stop_sampler();
        }
        self.use_fetched(Instant::now());
        if self.stacks.is_fetching() && is_patient() {
            tracing::warn!("waiting for symbols from debuginfod: Ctrl-C goes on without them");
        }
        while self.stacks.is_fetching() && is_patient() {
            self.use_fetched(Instant::now() + INTERVAL);
        }
        let at = self.captures.iter().position(is_it)?;
        let Capture { mut profile, started_ns, .. } = self.captures.swap_remove(at);
        profile.duration = Duration::from_nanos(progress.ended_ns.load(Relaxed) - started_ns);
        Some(profile)
    }

    /// Does what is due. Returns how long it can wait until the next turn; `None` once it is over.
    pub fn turn(&mut self) -> Option<Duration> {
        self.captures.retain(|capture| capture.progress.strong_count() > 0);
        if self.captures.is_empty() {
            self.stop_sampler();
        }
        let now = now_ns();
        self.pump();
        if now > self.tidied_ns + SECOND_NS {
            self.stacks.expire(now - IN_FLIGHT_NS);
            self.sampler.regulate(Duration::from_nanos(now - self.tidied_ns));
            self.changes.follow_cgroups();
            self.use_fetched(Instant::now());
            self.tidied_ns = now;
        }
        let is_starting = now < self.interpreter_ns + STARTING_NS;
        let interval = if is_starting { STARTING_INTERVAL } else { INTERVAL };
        self.idle_ns.is_none_or(|idle_ns| now < idle_ns + LINGER_NS).then_some(interval)
    }

    fn stop_sampler(&mut self) {
        if self.idle_ns.is_none() {
            self.idle_ns = Some(now_ns());
            // Its events are closed with the session in any case.
            let _ = self.sampler.set_running(false);
        }
    }

    fn use_fetched(&mut self, deadline: Instant) {
        let mut profiles: Vec<_> = self.captures.iter_mut().map(|c| &mut c.profile).collect();
        self.stacks.use_fetched(&mut profiles, deadline);
    }

    /// Unwinds each waiting sample in the address space that its process had at that time.
    fn pump(&mut self) {
        let Self { sampler, changes, stacks, labeller, captures, .. } = self;
        let began_ns = now_ns();
        let mut catch_up = |stacks: &mut Stacks, until_ns| {
            while let Some((time_ns, change)) = changes.next_until(until_ns) {
                stacks.apply(time_ns, change);
            }
        };
        sampler.drain(began_ns, |record| match record {
            Record::Exec(exec) => labeller.exec(&exec),
            Record::Tick(tick) => {
                let sample = tick.sample;
                if captures.iter().any(|capture| capture.filter.wants_process(sample.key.pid)) {
                    catch_up(stacks, sample.time_ns);
                    labeller.add(sample, stacks.frames(&tick));
                }
            }
        });
        let settled_ns = began_ns - IN_FLIGHT_NS;
        catch_up(stacks, settled_ns);
        if stacks.inspect_candidates() {
            self.interpreter_ns = began_ns;
        }
        labeller.release(settled_ns);
        self.deliver();
    }

    fn deliver(&mut self) {
        let Self { labeller, captures, counters, .. } = self;
        labeller.drain(now_ns(), |sample, stack| {
            let counter = if stack.is_whole() { &counters.whole } else { &counters.truncated };
            counter.fetch_add(sample.ticks, Relaxed);
            for capture in captures.iter_mut() {
                if capture.covers(sample.time_ns)
                    && capture.filter.wants_process(sample.pid)
                    && capture.filter.wants(&stack.labels)
                {
                    capture.add(stack, sample.ticks);
                }
            }
        });

        let mut notes = self.stacks.take_notes();
        let lost = self.sampler.take_lost();
        if lost > 0 {
            notes.push(SAMPLES_LOST.into());
            counters.lost.fetch_add(lost, Relaxed);
            // Nobody knows whose they were, so they would inflate a profile of only some.
            let stack =
                Stack { labels: placeholder_labels("other"), frames: [LOST.clone()].into() };
            let unfiltered = captures.iter_mut().filter(|c| c.filter == Filter::default());
            unfiltered.for_each(|capture| capture.add(&stack, lost));
        }
        for note in notes {
            for capture in captures.iter_mut().filter(|c| c.profile.notes.len() < NOTES_MAX) {
                capture.profile.notes.insert(note.clone());
            }
        }
    }
}

impl Capture {
    fn covers(&self, time_ns: u64) -> bool {
        let ended_ns = self.progress.upgrade().map(|progress| progress.ended_ns.load(Relaxed));
        time_ns >= self.started_ns && ended_ns.is_some_and(|end| end == 0 || time_ns < end)
    }

    fn add(&mut self, stack: &Stack, ticks: u64) {
        self.profile.add(stack, ticks);
        if let Some(progress) = self.progress.upgrade() {
            progress.ticks.fetch_add(ticks, Relaxed);
            progress.is_full.store(self.profile.is_full(), Relaxed);
        }
    }
}
