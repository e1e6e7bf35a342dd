//! The profiler as `observer serve` has it: started by a signal, over HTTP, or by itself.

use super::{
    background::{self, SampleSink, Wake},
    profiler::Profiler,
    recording::Recording,
};
use crate::{config, engine::Handle};
use anyhow::Result;
use std::{
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, mpsc::Sender},
    thread::JoinHandle,
    time::{Duration, Instant},
};

/// The request log is flushed after this, and Kubernetes allows 30 s in all.
const STOP_PATIENCE: Duration = Duration::from_secs(20);
const BACKGROUND_PATIENCE: Duration = Duration::from_secs(4);

pub struct Daemon {
    /// Set once the probes are attached.
    pub(super) profiler: OnceLock<Arc<Profiler>>,
    settings: Mutex<config::Profile>,
    /// The last may be running; any others are being written.
    recordings: Mutex<Vec<Recording>>,
    /// Unset with `--no-profile`.
    background: OnceLock<(Sender<Wake>, JoinHandle<()>)>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Daemon {
    pub fn new(settings: &config::Profile) -> Arc<Self> {
        let settings = Mutex::new(settings.clone());
        Arc::new(Self {
            profiler: OnceLock::new(),
            settings,
            recordings: Mutex::default(),
            background: OnceLock::new(),
        })
    }

    pub fn attach(&self, profiler: Arc<Profiler>) {
        self.profiler.get_or_init(|| profiler);
    }

    /// Lets it take profiles by itself, from now on. `history` gets their samples.
    pub fn start_background(&self, engine: &Handle, history: Option<SampleSink>) -> Result<()> {
        if let Some(profiler) = self.profiler.get() {
            let _ = self.background.set(background::start(engine, profiler.clone(), history)?);
        }
        Ok(())
    }

    fn wake(&self, why: Wake) {
        let _ = self.background.get().map(|(wake, _)| wake.send(why));
    }

    /// Starts a short profile, unless one is continuous or there have been many. Never blocks.
    pub fn note_cpu_incident(&self) {
        self.wake(Wake::CpuIncident);
    }

    /// For the captures that start from now on.
    pub fn configure(&self, settings: &config::Profile) {
        lock(&self.settings).clone_from(settings);
        self.wake(Wake::Reloaded);
    }

    pub(super) fn settings(&self) -> config::Profile {
        lock(&self.settings).clone()
    }

    /// Starts a capture to files, or stops the one that is running. Never blocks.
    pub fn toggle(&self) {
        let mut recordings = lock(&self.recordings);
        recordings.retain(|recording| !recording.is_over());
        if recordings.last().is_some_and(|recording| recording.stop("SIGUSR2")) {
            return;
        }
        match self.profiler.get().filter(|_| recordings.len() < 2) {
            Some(profiler) => {
                recordings.extend(Recording::start(profiler.clone(), self.settings()))
            }
            None => tracing::warn!("ignoring SIGUSR2: earlier profiles are still being written"),
        }
    }

    /// Waits for the running captures to be written.
    pub fn stop(&self) {
        let (began, recordings) = (Instant::now(), std::mem::take(&mut *lock(&self.recordings)));
        self.wake(Wake::Stop);
        recordings.iter().for_each(|recording| _ = recording.stop("shutdown"));
        let is_in_background = || {
            began.elapsed() < BACKGROUND_PATIENCE
                && self.background.get().is_some_and(|it| !it.1.is_finished())
        };
        while is_in_background() || !recordings.iter().all(Recording::is_over) {
            if began.elapsed() > STOP_PATIENCE {
                return tracing::warn!("giving up on the profile: a file does not answer");
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}
