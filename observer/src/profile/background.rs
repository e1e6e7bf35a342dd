//! The profiles that nobody asks for: the continuous one, and the short one that an incident starts.
//! Their samples are taken in slices, which go to history and to a store.

use super::{
    profiler::{Capture, Profiler, Settings},
    push::Pusher,
};
use crate::{
    config::Config,
    engine::Handle,
    model::{
        MILLISECOND_NS, SECOND_NS, SampleFilter, Samples, Span,
        allowance::{Allowance, Rate},
        nanos,
    },
    source::clock,
};
use anyhow::Result;
use std::{
    sync::{
        Arc,
        mpsc::{self, Receiver, RecvTimeoutError, Sender},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

const PUSH_PERIOD_NS: u64 = 15 * SECOND_NS;
/// Of the stacks of one slice.
const MAX_SLICE_BYTES: u64 = 4 << 20;
const INCIDENT_PROFILE_NS: u64 = 20 * SECOND_NS;
/// Six at once, and then one every ten minutes.
const INCIDENT_PROFILE_COST: u64 = 600;
const INCIDENT_PROFILES: Rate = (6 * INCIDENT_PROFILE_COST, 1);
/// After a failure it waits this long at first, and twice as long each time.
const FIRST_PAUSE_NS: u64 = 2 * SECOND_NS;
const LONGEST_PAUSE_NS: u64 = 300 * SECOND_NS;
const COLLECTOR: &str = "continuous_profile";

pub enum Wake {
    CpuIncident,
    Reloaded,
    Stop,
}

pub type SampleSink = Box<dyn Fn(Samples) + Send>;

/// `history` is `None` with `--no-history`.
pub fn start(
    engine: &Handle,
    profiler: Arc<Profiler>,
    history: Option<SampleSink>,
) -> Result<(Sender<Wake>, JoinHandle<()>)> {
    let (wake, wakes) = mpsc::channel();
    let (running, incident_until_ns, incidents, pause_ns, retry_ns) = Default::default();
    let (engine, pusher) = (engine.clone(), Pusher::new(engine));
    let background = Background {
        engine,
        profiler,
        history,
        pusher,
        running,
        incident_until_ns,
        incidents,
        pause_ns,
        retry_ns,
    };
    Ok((
        wake,
        thread::Builder::new().name("background".into()).spawn(move || background.run(&wakes))?,
    ))
}

struct Running {
    capture: Capture,
    frequency: u32,
    started_ns: u64,
    /// When the current slice began, on the monotonic clock and on the wall clock.
    slice_ns: u64,
    slice_unix_ns: u64,
}

struct Background {
    engine: Handle,
    profiler: Arc<Profiler>,
    history: Option<SampleSink>,
    pusher: Pusher,
    running: Option<Running>,
    incident_until_ns: u64,
    incidents: Allowance,
    pause_ns: u64,
    retry_ns: u64,
}

fn unix_now_ns() -> u64 {
    let now_ns = clock::unix_ns(clock::now_ns());
    now_ns - now_ns % MILLISECOND_NS
}

impl Background {
    fn run(mut self, wakes: &Receiver<Wake>) {
        loop {
            let config = self.engine.config();
            self.follow(&config);
            // Slices end at round times, as intervals do.
            let (now_ns, pushes) = (unix_now_ns(), config.profile.push.is_some());
            let lengths = [nanos(config.history.interval).min(PUSH_PERIOD_NS)].into_iter();
            let ends = lengths.chain(pushes.then_some(PUSH_PERIOD_NS));
            let end_ns =
                ends.map(|ns| (now_ns + SECOND_NS / 10).next_multiple_of(ns)).min().unwrap_or(0);
            let wait_ns = match (&self.running, self.is_wanted(&config)) {
                (Some(_), _) => end_ns - now_ns,
                (None, true) => self.retry_ns.saturating_sub(clock::now_ns()),
                (None, false) => u64::MAX,
            };
            match wakes.recv_timeout(Duration::from_nanos(wait_ns)) {
                Err(RecvTimeoutError::Timeout) => {
                    self.end_slice(end_ns, false);
                    if end_ns.is_multiple_of(PUSH_PERIOD_NS) {
                        self.pusher.flush();
                    }
                }
                Ok(Wake::CpuIncident) => {
                    if self.incidents.take(
                        INCIDENT_PROFILE_COST,
                        INCIDENT_PROFILES,
                        clock::now_ns(),
                    ) {
                        self.incident_until_ns = clock::now_ns() + INCIDENT_PROFILE_NS;
                    }
                }
                Ok(Wake::Reloaded) => self.retry_ns = 0,
                Ok(Wake::Stop) | Err(RecvTimeoutError::Disconnected) => {
                    self.end_slice(unix_now_ns(), true);
                    return self.pusher.finish();
                }
            }
        }
    }

    fn is_continuous(&self, config: &Config) -> bool {
        config.profile.continuous && (self.history.is_some() || config.profile.push.is_some())
    }

    fn is_wanted(&self, config: &Config) -> bool {
        self.is_continuous(config) || clock::now_ns() < self.incident_until_ns
    }

    /// Starts or stops sampling, as is wanted now.
    fn follow(&mut self, config: &Config) {
        let (is_wanted, frequency) = (self.is_wanted(config), config.profile.frequency);
        if self.running.as_ref().is_some_and(|it| !is_wanted || it.frequency != frequency) {
            self.end_slice(unix_now_ns(), true);
        }
        self.pusher.configure(config.profile.push.as_ref().map(toml::Spanned::get_ref));
        if is_wanted && self.running.is_none() && clock::now_ns() >= self.retry_ns {
            let settings = Settings::from(&config.profile);
            let max_size = settings.max_size.min(MAX_SLICE_BYTES);
            let settings = Settings { max_size, is_background: true, ..settings };
            match self.profiler.start(SampleFilter::default(), settings) {
                Ok(capture) => {
                    let (started_ns, slice_unix_ns) = (clock::now_ns(), unix_now_ns());
                    self.running = Some(Running {
                        capture,
                        frequency,
                        started_ns,
                        slice_ns: started_ns,
                        slice_unix_ns,
                    });
                }
                Err(error) => self.fail(&error),
            }
        }
        if self.is_continuous(config) {
            self.engine.tally().set_works(COLLECTOR, self.running.is_some());
        } else {
            self.engine.tally().health.collectors.remove(COLLECTOR);
        }
    }

    fn fail(&mut self, error: &anyhow::Error) {
        self.profiler.log_once(&format!("cannot profile, but accounting goes on: {error:#}"));
        self.pause_ns = (2 * self.pause_ns).clamp(FIRST_PAUSE_NS, LONGEST_PAUSE_NS);
        (self.retry_ns, self.incident_until_ns) = (clock::now_ns() + self.pause_ns, 0);
    }

    /// `planned_ns` is when it was to end, on the wall clock.
    fn end_slice(&mut self, planned_ns: u64, is_last: bool) {
        let Some(mut running) = self.running.take() else { return };
        let (now_ns, unix_ns) = (clock::now_ns(), unix_now_ns());
        let near = |wanted_ns: u64, real_ns: u64| {
            if wanted_ns.abs_diff(real_ns) < SECOND_NS / 2 { wanted_ns } else { real_ns }
        };
        let sampled_ns = now_ns - running.slice_ns;
        let since_ns = near(running.slice_unix_ns, unix_ns.saturating_sub(sampled_ns));
        let until_ns = near(planned_ns, unix_ns).max(since_ns + MILLISECOND_NS);
        (running.slice_ns, running.slice_unix_ns) = (now_ns, until_ns);
        if now_ns > running.started_ns + LONGEST_PAUSE_NS {
            self.pause_ns = 0;
        }
        let taken = match is_last {
            true => running.capture.finish(|| false).and_then(|finished| finished.capture.take()),
            false => running.capture.take().inspect(|_| self.running = Some(running)),
        };
        match taken {
            Ok((samples, notes)) => {
                notes.iter().for_each(|note| self.profiler.log_once(note));
                let samples = Samples { span: Span { since_ns, until_ns }, sampled_ns, ..samples };
                self.pusher.add(&samples);
                self.history.iter().for_each(|store| store(samples.clone()));
            }
            Err(error) => self.fail(&error),
        }
    }
}
