//! The messages that other threads send to the engine's.

use crate::{
    config::Config,
    export::requests::Output,
    model::{Accounts, Event, Health, Labels, Period, Tail},
};
use anyhow::Result;
use observer_common::Origin;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use std::{
    os::fd::{AsFd, OwnedFd},
    sync::{
        Arc,
        mpsc::{self, Receiver, Sender, SyncSender, TrySendError},
    },
    thread,
    time::{Duration, Instant},
};

/// Most are command lines, of up to 6 KiB each.
const MAX_MESSAGES: usize = 512;

/// How old the sweep behind a report may be.
#[derive(Clone, Copy)]
pub enum Freshness {
    /// 100 ms or more, by what a sweep costs.
    Scrape,
    /// A tenth of that. `top` divides by short intervals, so an old sweep would show as a wrong rate.
    Live,
}

/// The engine's part of a snapshot.
pub struct Report {
    pub accounts: Accounts,
    pub health: Health,
}

/// The engine's part of an interval of history.
pub struct Interval {
    /// When it ended. This and the times in `period` are on the monotonic clock.
    pub time_ns: u64,
    pub period: Period,
    pub health: Health,
    /// The CPU time that its sweep took.
    pub cost_ns: u64,
}

pub struct Reload {
    pub config: Arc<Config>,
    /// That of `config`, if it has one. The engine opens no file itself.
    pub request_log: Option<Result<Output>>,
    /// False if the file was bad, and `config` is the one in force.
    pub is_new: bool,
}

pub enum Message {
    /// From a worker, or from `/metrics`.
    Event(Event),
    Report {
        freshness: Freshness,
        reply: Sender<Report>,
    },
    Interval {
        reply: Sender<Option<Interval>>,
    },
    Tail {
        seen: Option<u64>,
        reply: Sender<Tail>,
    },
    Labels {
        origins: Vec<Origin>,
        may_guess: bool,
        reply: Sender<Vec<Option<Arc<Labels>>>>,
    },
    Reload {
        reload: Reload,
        reply: Sender<Result<()>>,
    },
    Ping {
        reply: Sender<()>,
    },
    Stop {
        patience_ns: u64,
        reply: Sender<(Report, Option<Interval>)>,
    },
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
    pub fn send_by(&self, mut message: Message, deadline: Instant) {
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
