//! Starts and finishes profiles, which a helper process takes.

use super::{
    budget::Budget,
    helper::{self, Helper, Progress, Reply, Request, Setup},
    output::{Format, Rendered},
    sampler::Reads,
};
use crate::{
    config,
    engine::Handle,
    model::{SampleFilter, Samples},
    naming::POD_NAME_WAIT_NS,
    source::{clock::now_ns, probe},
};
use anyhow::{Result, bail};
use std::{
    collections::BTreeSet,
    fmt,
    sync::{Arc, Mutex, PoisonError, atomic::Ordering::Relaxed},
    thread,
    time::{Duration, Instant, SystemTime},
};

pub const CAPTURES_MAX: usize = 8;
const LOGGED_MAX: usize = 64;
const DEFAULT_MEMORY: u64 = 256 << 20;
const FINISH_POLL: Duration = Duration::from_millis(50);
/// How long a profile that has ended waits for the names of new containers. The first is for a
/// caller who is in no hurry, and is the longest that the counters wait.
const NAME_PATIENCE: [Duration; 2] =
    [Duration::from_nanos(POD_NAME_WAIT_NS), Duration::from_millis(500)];
/// The same for reading DWARF.
const LINES_PATIENCE: [Duration; 2] = [Duration::from_secs(60), Duration::from_secs(3)];

/// [`CAPTURES_MAX`] captures are running already.
#[derive(Debug)]
pub struct Busy;

impl fmt::Display for Busy {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{CAPTURES_MAX} profiles are being taken already: try again when one has ended")
    }
}

impl std::error::Error for Busy {}

/// A capture that overlaps another shares its `frequency` and `max_memory`.
#[derive(Clone, Copy)]
pub struct Settings {
    pub frequency: u32,
    /// Of its stacks in memory, and of each rendering.
    pub max_size: u64,
    /// Of this process and the helper together.
    pub max_memory: Option<u64>,
    /// It is the daemon's own: nobody is waiting for it, and it is not one of [`CAPTURES_MAX`].
    pub is_background: bool,
}

impl From<&config::Profile> for Settings {
    fn from(config: &config::Profile) -> Self {
        let max_memory = config.max_memory.map(|size| size.0);
        Self {
            frequency: config.frequency,
            max_size: config.max_size.0,
            max_memory,
            is_background: false,
        }
    }
}

pub struct Profiler {
    engine: Handle,
    reads: Reads,
    /// The latest, which may have ended.
    helper: Mutex<Option<Arc<Helper>>>,
    logged: Mutex<BTreeSet<String>>,
}

impl Profiler {
    /// Costs nothing until a capture starts.
    pub fn new(engine: &Handle, reads: Reads) -> Arc<Self> {
        let (helper, logged) = Default::default();
        Arc::new(Self { engine: engine.clone(), reads, helper, logged })
    }

    /// Blocks.
    pub fn start(&self, filter: SampleFilter, settings: Settings) -> Result<Capture> {
        let start = || {
            let (helper, progress) = self.join_helper(settings)?;
            let max_size = settings.max_size as usize;
            let (capture, period) = (progress.id, progress.period);
            helper.call(Request::Start {
                capture,
                filter,
                period,
                max_size,
                is_background: settings.is_background,
            })?;
            helper.update_clocks()?;
            Ok(Capture { helper, progress, engine: self.engine.clone() })
        };
        counting_failure(&self.engine, start())
    }

    fn join_helper(&self, settings: Settings) -> Result<(Arc<Helper>, Arc<Progress>)> {
        let period = Duration::from_secs(1) / settings.frequency;
        let mut latest = self.helper.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(helper) = &*latest {
            if !settings.is_background && helper.capture_count() >= CAPTURES_MAX {
                bail!(Busy);
            } else if let Ok(progress) = helper.join(period, settings.is_background) {
                return Ok((helper.clone(), progress));
            }
        }
        let max_memory = settings.max_memory.unwrap_or(DEFAULT_MEMORY.max(16 * settings.max_size));
        let setup = Setup::new(&self.engine.options, self.reads, Budget(max_memory as usize / 2));
        // By default, what the operator has made larger in the daemon does not come out of this.
        let raised = if settings.max_memory.is_some() { 0 } else { self.raised_bytes() };
        let helper = latest.insert(helper::start(&self.engine, setup, max_memory + raised)?);
        Ok((helper.clone(), helper.join(period, settings.is_background)?))
    }

    /// About the memory that flags and config let the daemon use beyond what the defaults do.
    fn raised_bytes(&self) -> u64 {
        let probe::Options { ring_bytes, max_processes, .. } = *self.engine.options;
        let label_sets =
            self.engine.config().series.max.saturating_sub(config::Series::default().max);
        // The ring is mapped twice, and then each record of it may be held at once.
        4 * u64::from(ring_bytes.saturating_sub(probe::MAX_DEFAULT_RING_BYTES))
            + 2048 * u64::from(max_processes.saturating_sub(probe::DEFAULT_MAX_PROCESSES))
            + 8192 * label_sets as u64
    }

    /// A scraper would have the same warning logged every few seconds.
    pub(super) fn log_once(&self, warning: &str) {
        let mut logged = self.logged.lock().unwrap_or_else(PoisonError::into_inner);
        if logged.len() < LOGGED_MAX && logged.insert(warning.into()) {
            tracing::warn!("{warning}");
        }
    }
}

fn counting_failure<T>(engine: &Handle, result: Result<T>) -> Result<T> {
    result.inspect_err(|_| engine.profile_counts().failures += 1)
}

/// A profile that is being taken. Dropping it cancels it, without blocking.
pub struct Capture {
    helper: Arc<Helper>,
    progress: Arc<Progress>,
    engine: Handle,
}

impl Capture {
    pub fn ticks(&self) -> u64 {
        self.progress.ticks.load(Relaxed)
    }

    /// Whether it has reached its size, so that new stacks count as `[other]`.
    pub fn is_full(&self) -> bool {
        self.progress.is_full.load(Relaxed)
    }

    /// Whether the helper is gone, so that [`Self::finish`] can only say why.
    pub fn has_failed(&self) -> bool {
        self.helper.has_ended()
    }

    fn call(&self, request: Request) -> Result<Reply> {
        counting_failure(&self.engine, self.helper.call(request))
    }

    /// The samples since the last call, without their times, and what the reader should know. Blocks.
    pub(super) fn take(&self) -> Result<(Samples, BTreeSet<String>)> {
        match self.call(Request::Take { capture: self.progress.id })? {
            Reply::Taken(samples, notes) => Ok((*samples, notes)),
            _ => bail!(WRONG_REPLY),
        }
    }

    /// Blocks. While `is_patient`, it waits longer for the names of new containers and for lines,
    /// and also for symbols that debuginfod is sending.
    pub fn finish(self, is_patient: impl Fn() -> bool) -> Result<Finished> {
        let (capture, ended_ns, ended_at) = (self.progress.id, now_ns(), Instant::now());
        self.progress.is_over.store(true, Relaxed);
        // If the clocks cannot be stopped, they are closed with the helper.
        let _ = self.helper.update_clocks();
        let mut is_warned = false;
        loop {
            let may_guess = ended_at.elapsed() >= NAME_PATIENCE[usize::from(!is_patient())];
            match self.call(Request::Finish { capture, ended_ns, may_guess })? {
                Reply::AwaitingNames => {}
                Reply::Finished { is_fetching: true, .. } if is_patient() => {
                    if !std::mem::replace(&mut is_warned, true) {
                        tracing::warn!(
                            "waiting for symbols from debuginfod: Ctrl-C goes on without them"
                        );
                    }
                }
                Reply::Finished { .. } => return self.add_lines(is_patient),
                _ => bail!(WRONG_REPLY),
            }
            thread::sleep(FINISH_POLL);
        }
    }

    fn add_lines(self, is_patient: impl Fn() -> bool) -> Result<Finished> {
        let (capture, began_at) = (self.progress.id, Instant::now());
        loop {
            let may_wait = began_at.elapsed() < LINES_PATIENCE[usize::from(!is_patient())];
            match self.call(Request::AddLines { capture, may_wait })? {
                Reply::AwaitingLines => {}
                Reply::Finished { started, ticks, notes, .. } => {
                    return Ok(Finished { capture: self, started, ticks, notes });
                }
                _ => bail!(WRONG_REPLY),
            }
            thread::sleep(FINISH_POLL);
        }
    }
}

const WRONG_REPLY: &str = "the profiler's helper gave the wrong answer: please report this";

/// A whole profile. The helper keeps its stacks until this is dropped.
pub struct Finished {
    pub(super) capture: Capture,
    pub started: SystemTime,
    pub ticks: u64,
    /// What the reader should know, such as why some frames are missing.
    pub notes: BTreeSet<String>,
}

impl Finished {
    /// Blocks.
    pub fn render(&self, format: Format) -> Result<Rendered> {
        self.render_with(format, false)
    }

    /// The same. `with_roots` makes the service and the command the outermost frames.
    pub fn render_with(&self, format: Format, with_roots: bool) -> Result<Rendered> {
        match self.capture.call(Request::Render {
            capture: self.capture.progress.id,
            format,
            with_roots,
        })? {
            Reply::Rendered { gzip, .. } => Ok(Rendered { format, gzip }),
            _ => bail!(WRONG_REPLY),
        }
    }

    /// Blocks.
    pub fn summary(&self) -> Result<String> {
        match self.capture.call(Request::Summarise { capture: self.capture.progress.id })? {
            Reply::Summary(summary) => Ok(summary),
            _ => bail!(WRONG_REPLY),
        }
    }
}
