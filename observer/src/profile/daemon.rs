//! The profiler as `observer serve` has it: started by a signal or over HTTP.

use super::{profiler::Profiler, recording::Recording};
use crate::config;
use std::{
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError},
    time::{Duration, Instant},
};

/// The request log is flushed after this, and Kubernetes allows 30 s in all.
const STOP_PATIENCE: Duration = Duration::from_secs(20);

pub struct Daemon {
    /// Set once the probes are attached.
    pub(super) profiler: OnceLock<Arc<Profiler>>,
    settings: Mutex<config::Profile>,
    /// The last may be running; any others are being written.
    recordings: Mutex<Vec<Recording>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Daemon {
    pub fn new(settings: &config::Profile) -> Arc<Self> {
        let settings = Mutex::new(settings.clone());
        Arc::new(Self { profiler: OnceLock::new(), settings, recordings: Mutex::default() })
    }

    pub fn attach(&self, profiler: Arc<Profiler>) {
        self.profiler.get_or_init(|| profiler);
    }

    /// For the captures that start from now on.
    pub fn configure(&self, settings: &config::Profile) {
        lock(&self.settings).clone_from(settings);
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

    /// Waits for a running capture to be written.
    pub fn stop(&self) {
        let deadline = Instant::now() + STOP_PATIENCE;
        for recording in std::mem::take(&mut *lock(&self.recordings)) {
            recording.stop("shutdown");
            while !recording.is_over() {
                if Instant::now() > deadline {
                    return tracing::warn!("giving up on the profile: a file does not answer");
                }
                std::thread::sleep(Duration::from_millis(10));
            }
        }
    }
}
