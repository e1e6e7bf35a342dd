//! How other threads talk to the engine. Every call blocks, briefly.

use super::workers::PressureRequest;
use crate::{
    attribute::Facts,
    config::Config,
    host::{Paths, procfs},
    ledger::Reader,
    limits::Limit,
    model::{Identity, nanos},
    probe::{self, SharedEbpf},
    requests::Output,
    snapshot::{Profiling, Snapshot},
    workload::Lookup,
};
use anyhow::{Context, Result};
use observer_common::Origin;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use std::{
    os::fd::{AsFd, OwnedFd},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
        mpsc::{self, Receiver, Sender, SyncSender, TrySendError},
    },
    thread,
    time::{Duration, Instant},
};

/// Most are command lines, of up to 4 KiB each.
const MAX_MESSAGES: usize = 512;
const ENGINE_PATIENCE: Duration = Duration::from_secs(60);
const PRESSURE_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug)]
pub enum View {
    Metrics(Reader),
    /// With processes, recent exits and fields: all of them, or those with `serve = true`.
    Live {
        all_fields: bool,
    },
}

pub struct Reload {
    pub config: Arc<Config>,
    /// That of `config`, if it has one. The engine opens no file itself.
    pub request_log: Option<Result<Output>>,
    /// False if the file was bad, and `config` is the one in force.
    pub is_new: bool,
}

pub enum Message {
    Snapshot { view: View, reply: Sender<Snapshot> },
    Identify { origins: Vec<Origin>, reply: Sender<Vec<Arc<Identity>>> },
    Reload { reload: Reload, reply: Sender<Result<()>> },
    Ping { reply: Sender<()> },
    Stop { patience_ns: u64, reply: Sender<Snapshot> },
    Facts { context: u64, facts: Option<Facts> },
    Metadata { key: String, lookup: Lookup },
}

/// A sender waits while it is full, so the engine must never send to itself.
#[derive(Clone)]
pub struct Mailbox {
    messages: SyncSender<Message>,
    bell: Arc<OwnedFd>,
}

pub struct Inbox {
    messages: Receiver<Message>,
    bell: Arc<OwnedFd>,
}

pub fn channel() -> Result<(Inbox, Mailbox)> {
    let bell = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
    let (sender, receiver) = mpsc::sync_channel(MAX_MESSAGES);
    Ok((Inbox { messages: receiver, bell: bell.clone() }, Mailbox { messages: sender, bell }))
}

impl Mailbox {
    /// A message to an engine that has stopped is dropped, and with it its reply channel.
    pub fn send(&self, message: Message) {
        if self.messages.send(message).is_ok() {
            self.ring_bell();
        }
    }

    /// The same, but it drops the message if there is no room by `deadline`.
    fn send_by(&self, mut message: Message, deadline: Instant) {
        while let Err(TrySendError::Full(unsent)) = self.messages.try_send(message)
            && Instant::now() < deadline
        {
            message = unsent;
            thread::sleep(Duration::from_millis(1));
        }
        self.ring_bell();
    }

    fn ring_bell(&self) {
        let _ = rustix::io::write(&self.bell, &1u64.to_ne_bytes());
    }
}

impl Inbox {
    /// Sleeps until there is a message, the probes ask for a drain, or the time is up.
    pub fn wait(&self, ring: &impl AsFd, timeout_ns: u64) {
        let mut sources =
            [PollFd::new(&self.bell, PollFlags::IN), PollFd::new(ring, PollFlags::IN)];
        let _ =
            poll(&mut sources, Timespec::try_from(Duration::from_nanos(timeout_ns)).ok().as_ref());
        if !sources[0].revents().is_empty() {
            let _ = rustix::io::read(&self.bell, &mut [0; 8]);
        }
    }

    pub fn next(&self) -> Option<Message> {
        self.messages.try_recv().ok()
    }
}

#[derive(Clone)]
pub struct Handle {
    mailbox: Mailbox,
    pressure: SyncSender<PressureRequest>,
    paths: Paths,
    series_limit: Arc<AtomicUsize>,
    /// For programs beyond accounting's.
    pub ebpf: SharedEbpf,
    pub profiling: Arc<Profiling>,
}

impl Handle {
    pub(super) fn new(
        mailbox: Mailbox,
        pressure: SyncSender<PressureRequest>,
        options: &probe::Options,
        ebpf: SharedEbpf,
        series_limit: usize,
    ) -> Self {
        let (paths, series_limit) = (options.paths.clone(), Arc::new(series_limit.into()));
        Self { mailbox, pressure, paths, series_limit, ebpf, profiling: Arc::default() }
    }

    /// `[series] max` of the config in force.
    pub fn series_limit(&self) -> usize {
        self.series_limit.load(Relaxed)
    }

    fn call<T>(&self, message: impl FnOnce(Sender<T>) -> Message) -> Result<T> {
        let (reply, answer) = mpsc::channel();
        self.mailbox.send_by(message(reply), Instant::now() + ENGINE_PATIENCE);
        answer.recv_timeout(ENGINE_PATIENCE).ok().context("accounting has stopped")
    }

    pub fn snapshot(&self, view: View) -> Result<Snapshot> {
        let mut snapshot = self.call(|reply| Message::Snapshot { view, reply })?;
        if matches!(view, View::Live { .. }) {
            snapshot.host_cpu = procfs::host_cpu(&self.paths.procfs);
        }
        let (reply, answer) = mpsc::channel();
        let Snapshot { time_ns, new_after_ns, .. } = snapshot;
        let request = PressureRequest::Report { time_ns, new_after_ns, reply };
        Limit::PressureQueue.allows(self.pressure.try_send(request).is_ok());
        let pressure = answer.recv_timeout(PRESSURE_PATIENCE).ok().flatten();
        snapshot.collectors.insert("pressure".into(), pressure.is_some());
        snapshot.pressure = pressure.unwrap_or_default();
        snapshot.profiling = self.profiling.clone();
        Ok(snapshot)
    }

    /// The labels of each origin. That of a finished process is known for a few seconds.
    pub fn identify(&self, origins: &[Origin]) -> Result<Vec<Arc<Identity>>> {
        self.call(|reply| Message::Identify { origins: origins.to_vec(), reply })
    }

    /// Applies a new config, or on an error keeps the old one. Counters are kept.
    pub fn reload(&self, reload: Reload) -> Result<()> {
        let limits = reload.config.series;
        self.call(|reply| Message::Reload { reload, reply })??;
        self.series_limit.store(limits.max, Relaxed);
        let _ = self.pressure.try_send(PressureRequest::Limits(limits));
        Ok(())
    }

    /// Succeeds if the engine is at work.
    pub fn ping(&self) -> Result<()> {
        self.call(|reply| Message::Ping { reply })
    }

    /// Waits up to `patience` for the teardown of processes that have exited, flushes the request
    /// log and returns the last totals.
    pub fn stop(&self, patience: Duration) -> Result<Snapshot> {
        self.call(|reply| Message::Stop { patience_ns: nanos(patience), reply })
    }
}
