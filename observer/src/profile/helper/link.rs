//! The daemon's handle on one helper process. It owns the clocks, so that sampling stops with the
//! helper even if that cannot be made to exit.

use super::protocol::{self, Reply, Request, Status, ToHelper};
use crate::profile::sampler::Clocks;
use anyhow::{Context, Result, anyhow};
use foldhash::HashMap;
use std::{
    net::Shutdown,
    os::unix::net::UnixStream,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError, Weak,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
        mpsc::{self, RecvTimeoutError, SyncSender},
    },
    time::{Duration, Instant},
};

/// What has been learnt is kept this long after the last capture, for a scraper's next request.
const LINGER: Duration = Duration::from_secs(5);
const SEND_PATIENCE: Duration = Duration::from_secs(10);
/// For a helper that still gives signs of life, but answers no call.
const CALL_PATIENCE: Duration = Duration::from_mins(2);

/// How a capture is doing. The helper forgets the capture once this is dropped.
#[derive(Default)]
pub struct Progress {
    pub id: u64,
    pub period: Duration,
    /// It is the daemon's own, and takes no place from those that are asked for.
    pub is_background: bool,
    pub ticks: AtomicU64,
    pub is_full: AtomicBool,
    /// It takes no more samples.
    pub is_over: AtomicBool,
}

/// All that goes with the helper.
struct Running {
    clocks: Clocks,
    period: Duration,
    captures: HashMap<u64, Weak<Progress>>,
    calls: HashMap<u64, SyncSender<Result<Reply, String>>>,
    last_id: u64,
    answered: u64,
    needed_at: Instant,
}

impl Running {
    fn is_sampling(&self) -> bool {
        self.captures.values().filter_map(Weak::upgrade).any(|it| !it.is_over.load(Relaxed))
    }
}

pub struct Helper {
    socket: UnixStream,
    sending: Mutex<()>,
    /// Or why it has ended.
    state: Mutex<Result<Running, String>>,
    /// A call has waited too long, so the supervisor is to end it.
    pub(super) is_overdue: AtomicBool,
}

impl Helper {
    pub(super) fn new(clocks: Clocks, socket: UnixStream) -> Result<Arc<Self>> {
        socket.set_write_timeout(Some(SEND_PATIENCE))?;
        let (period, captures, calls, last_id, answered) = Default::default();
        let running = Running {
            clocks,
            period,
            captures,
            calls,
            last_id,
            answered,
            needed_at: Instant::now(),
        };
        let (sending, is_overdue) = Default::default();
        Ok(Arc::new(Self { socket, sending, state: Mutex::new(Ok(running)), is_overdue }))
    }

    fn state(&self) -> MutexGuard<'_, Result<Running, String>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn while_running<T>(&self, act: impl FnOnce(&mut Running) -> Result<T>) -> Result<T> {
        act(self.state().as_mut().map_err(|why| anyhow!("{why}"))?)
    }

    pub fn has_ended(&self) -> bool {
        self.state().is_err()
    }

    pub fn capture_count(&self) -> usize {
        let live = |running: &Running| {
            running
                .captures
                .values()
                .filter_map(Weak::upgrade)
                .filter(|it| !it.is_background)
                .count()
        };
        self.state().as_ref().map_or(0, live)
    }

    /// Keeps the helper for one more capture, which gets `period` unless another is sampling.
    pub fn join(&self, period: Duration, is_background: bool) -> Result<Arc<Progress>> {
        self.while_running(|running| {
            if period != running.period && !running.is_sampling() {
                running.clocks.set_period(period)?;
                running.period = period;
            }
            running.last_id += 1;
            let (id, period) = (running.last_id, running.period);
            let progress = Arc::new(Progress { id, period, is_background, ..Progress::default() });
            running.captures.insert(id, Arc::downgrade(&progress));
            Ok(progress)
        })
    }

    /// Starts or stops the clocks, as the captures need.
    pub fn update_clocks(&self) -> Result<()> {
        self.while_running(|running| {
            let is_sampling = running.is_sampling();
            running.clocks.set_running(is_sampling)
        })
    }

    pub fn call(&self, request: Request) -> Result<Reply> {
        let (reply, answer) = mpsc::sync_channel(1);
        let id = self.while_running(|running| {
            running.last_id += 1;
            running.calls.insert(running.last_id, reply);
            Ok(running.last_id)
        })?;
        // If this fails, the supervisor is about to learn why.
        let _ = self.send(&ToHelper::Call(id, request));
        loop {
            // Profiles are rendered one at a time, so a call may be waiting behind several others.
            let answered = || self.state().as_ref().map(|running| running.answered).ok();
            let answered_before = answered();
            match answer.recv_timeout(CALL_PATIENCE) {
                Ok(reply) => return reply.map_err(|error| anyhow!(error)),
                Err(RecvTimeoutError::Timeout) if answered() != answered_before => {}
                Err(RecvTimeoutError::Timeout) => self.is_overdue.store(true, Relaxed),
                Err(RecvTimeoutError::Disconnected) => {
                    return self.while_running(|_| None.context("the helper did not answer"));
                }
            }
        }
    }

    pub(super) fn socket(&self) -> &UnixStream {
        &self.socket
    }

    pub(super) fn send(&self, message: &impl serde::Serialize) -> Result<()> {
        let _turn = self.sending.lock().unwrap_or_else(PoisonError::into_inner);
        // Nothing can follow half a message.
        protocol::send(&self.socket, message).inspect_err(|_| self.is_overdue.store(true, Relaxed))
    }

    pub(super) fn deliver(&self, call: u64, reply: Result<Reply, String>) {
        let Ok(running) = &mut *self.state() else { return };
        if let Some(caller) = running.calls.remove(&call) {
            running.answered += 1;
            let _ = caller.send(reply);
        }
    }

    pub(super) fn note(&self, status: &Status) {
        let Ok(running) = &mut *self.state() else { return };
        if status.is_busy {
            running.needed_at = Instant::now();
        }
        for (id, ticks, is_full) in &status.captures {
            if let Some(progress) = running.captures.get(id).and_then(Weak::upgrade) {
                progress.ticks.store(*ticks, Relaxed);
                progress.is_full.store(*is_full, Relaxed);
            }
        }
    }

    /// Lets go of the captures that were dropped. Ends the helper once it has been idle for long
    /// enough, and says whether it goes on.
    pub(super) fn tidy(&self) -> bool {
        let mut state = self.state();
        let Ok(running) = &mut *state else { return false };
        if !running.captures.is_empty() {
            running.needed_at = Instant::now();
        } else if running.needed_at.elapsed() > LINGER {
            *state = Err("the helper was idle".into());
            return false;
        }
        let dropped = running.captures.extract_if(|_, progress| progress.strong_count() == 0);
        let dropped: Vec<u64> = dropped.map(|(id, _)| id).collect();
        if !dropped.is_empty() && !running.is_sampling() {
            let _ = running.clocks.set_running(false);
        }
        if let Err(error) = running.clocks.follow_cpus() {
            tracing::debug!("a CPU that has come online is not sampled yet: {error:#}");
        }
        drop(state);
        dropped.into_iter().for_each(|id| _ = self.send(&ToHelper::Forget(id)));
        true
    }

    /// Closes the clocks, and fails every call with `why`.
    pub(super) fn end(&self, why: String) {
        *self.state() = Err(why);
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}
