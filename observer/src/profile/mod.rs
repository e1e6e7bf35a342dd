//! The on-CPU profiler.
//!
//! ```text
//! sampler ── native ── interpreters ── labeller ── session ── Profile ── output
//! ```
//!
//! Captures share one [`Session`], which has a thread of its own and exists only while it is needed.

mod daemon;
mod interpreters;
mod labeller;
mod model;
mod native;
pub mod output;
mod procs;
mod recording;
mod routes;
mod sampler;
mod session;

pub use daemon::Daemon;
pub use model::Profile;
pub use routes::router;
#[cfg(any(test, fuzzing))]
pub use {
    interpreters::parse_ruby_heap,
    native::fuzz::{parse_binary, parse_listing},
    sampler::{parse_journal, parse_samples},
};

use crate::{engine::Handle, host::clock::now_ns, model::Labels, probe};
use anyhow::{Context, Result};
use procs::Procs;
use rustix::event::{Timespec, epoll};
use session::Session;
use std::{
    collections::BTreeSet,
    fmt,
    mem::MaybeUninit,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
};

const CAPTURES_MAX: usize = 8;
const LOGGED_MAX: usize = 64;

/// The size of the sample ring. It is fixed when the probes load, so a daemon that may never be
/// asked for a profile keeps a smaller one than where profiles are `expected`.
pub fn ring_size(expected: bool) -> u32 {
    let cpus = sampler::Sampler::online_cpus().map_or(1, |cpus| cpus.len() as u32);
    let size = (cpus << 18).next_power_of_two().clamp(8 << 20, 16 << 20);
    if expected { size } else { size / 4 }
}

/// Which samples a capture keeps. What is `None` matches all.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Filter {
    pub pid: Option<u32>,
    pub service: Option<String>,
    pub cmd: Option<String>,
    pub subcmd: Option<String>,
}

impl Filter {
    fn wants_process(&self, pid: u32) -> bool {
        self.pid.is_none_or(|wanted| wanted == pid)
    }

    fn wants(&self, labels: &Labels) -> bool {
        let is = |wanted: &Option<String>, value: &str| wanted.as_ref().is_none_or(|w| w == value);
        is(&self.service, &labels.service.service_name)
            && is(&self.cmd, &labels.cmd)
            && is(&self.subcmd, &labels.subcmd)
    }
}

/// [`CAPTURES_MAX`] captures are running already.
#[derive(Debug)]
pub struct Busy;

impl fmt::Display for Busy {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{CAPTURES_MAX} profiles are being taken already: try again when one has ended")
    }
}

impl std::error::Error for Busy {}

pub struct Profiler {
    engine: Handle,
    procs: Procs,
    session: Mutex<Option<Session>>,
    logged: Mutex<BTreeSet<String>>,
}

impl Profiler {
    /// Costs nothing until a capture starts. `options` are those that `engine` was started with.
    pub fn new(engine: &Handle, options: &probe::Options) -> Arc<Self> {
        let (session, logged) = Default::default();
        let procs = Procs::new(&options.paths, &options.cgroups);
        Arc::new(Self { engine: engine.clone(), procs, session, logged })
    }

    /// Blocks. A capture that overlaps another shares its frequency. `max_size` bounds the memory
    /// of its stacks.
    pub fn start(
        self: &Arc<Self>,
        filter: Filter,
        frequency: u32,
        max_size: u64,
    ) -> Result<Capture> {
        let progress = self.with_session(|session| {
            if session.capture_count() >= CAPTURES_MAX {
                return Err(Busy.into());
            }
            session.start(filter, frequency, max_size as usize)
        });
        let failures = &self.engine.profiling.failures;
        let progress = progress.inspect_err(|_| _ = failures.fetch_add(1, Relaxed))?;
        Ok(Capture { profiler: self.clone(), progress })
    }

    fn with_session<T>(self: &Arc<Self>, act: impl FnOnce(&mut Session) -> Result<T>) -> Result<T> {
        let mut slot = self.session();
        if let Some(session) = &mut *slot {
            return act(session);
        }
        let session = Session::open(&self.engine, &self.procs)?;
        let (profiler, thread) = (self.clone(), std::thread::Builder::new());
        thread.name("profiler".into()).spawn(move || profiler.work())?;
        act(slot.insert(session))
    }

    /// A scraper would have the same warning logged every few seconds.
    fn log_once(&self, warning: &str) {
        let mut logged = self.logged.lock().unwrap_or_else(PoisonError::into_inner);
        if logged.len() < LOGGED_MAX && logged.insert(warning.into()) {
            tracing::warn!("{warning}");
        }
    }

    /// A panic costs the session that it happened in, and no later one.
    fn session(&self) -> MutexGuard<'_, Option<Session>> {
        self.session.lock().unwrap_or_else(|poisoned| {
            self.session.clear_poison();
            let mut slot = poisoned.into_inner();
            *slot = None;
            slot
        })
    }

    fn work(&self) {
        loop {
            let mut slot = self.session();
            let next = slot.as_mut().and_then(|s| Some((s.turn()?, s.epoll.clone())));
            let Some((interval, rings)) = next else {
                *slot = None;
                drop(slot);
                return crate::host::memory::trim();
            };
            drop(slot);
            // However the wait ends, it is time for another turn.
            let mut events = [MaybeUninit::uninit(); 16];
            let _ = epoll::wait(&rings, &mut events, Timespec::try_from(interval).ok().as_ref());
        }
    }
}

#[derive(Default)]
struct Progress {
    ticks: AtomicU64,
    is_full: AtomicBool,
    /// 0 until it is finished.
    ended_ns: AtomicU64,
}

/// A profile that is being taken. Dropping it cancels it, without blocking.
pub struct Capture {
    profiler: Arc<Profiler>,
    progress: Arc<Progress>,
}

impl Capture {
    pub fn ticks(&self) -> u64 {
        self.progress.ticks.load(Relaxed)
    }

    /// Whether it has reached its size, so that new stacks count as `[other]`.
    pub fn is_full(&self) -> bool {
        self.progress.is_full.load(Relaxed)
    }

    /// Blocks. While `is_patient`, it also waits for symbols that debuginfod is sending.
    pub fn finish(self, is_patient: impl Fn() -> bool) -> Result<Profile> {
        // Before the wait for the session, which may be reading a large binary.
        self.progress.ended_ns.store(now_ns(), Relaxed);
        let mut session = self.profiler.session();
        let profile =
            session.as_mut().and_then(|session| session.finish(&self.progress, is_patient));
        profile.context("the profiler crashed: please report this, with the log")
    }
}
