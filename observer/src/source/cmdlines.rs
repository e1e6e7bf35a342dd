//! Reads command lines and titles from procfs on threads of their own, since a read can block forever.

use super::{procfs, started};
use crate::model::{Deliver, Event, Limit, SECOND_NS};
use observer_common::Key;
use std::{
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
        mpsc::{Receiver, SyncSender, sync_channel},
    },
    thread,
};

const MAX_QUEUED: usize = 1 << 16;
/// Each stuck process holds one. With all of them stuck, names come from `comm`.
const MAX_THREADS: usize = 16;
const STUCK_NS: u64 = SECOND_NS / 10;

#[derive(Clone, Copy)]
pub enum Wanted {
    CommandLine { context: u64 },
    Title,
}

/// With a process, and a time at which that was alive.
type Job = (Wanted, Key, u64);

struct Shared {
    procfs: PathBuf,
    queue: Mutex<Receiver<Job>>,
    deliver: Deliver,
    taken: AtomicUsize,
}

pub struct Cmdlines {
    shared: Arc<Shared>,
    queue: SyncSender<Job>,
    asked: usize,
    threads: usize,
    /// The number of requests taken up, and since when it has stood there.
    progress: (usize, u64),
}

impl Cmdlines {
    pub fn new(procfs: PathBuf, deliver: Deliver) -> Self {
        let (queue, requests) = sync_channel(MAX_QUEUED);
        let requests = Mutex::new(requests);
        let shared = Arc::new(Shared { procfs, queue: requests, deliver, taken: 0.into() });
        let mut cmdlines = Self { shared, queue, asked: 0, threads: 0, progress: (0, 0) };
        cmdlines.add_thread();
        cmdlines
    }

    /// Says whether an answer will come.
    pub fn ask(&mut self, wanted: Wanted, key: Key, seen_ns: u64) -> bool {
        let queued =
            Limit::CommandLookups.allows(self.queue.try_send((wanted, key, seen_ns)).is_ok());
        self.asked += usize::from(queued);
        queued
    }

    /// Adds a thread if the queue has stopped moving.
    pub fn unstick(&mut self, now_ns: u64) {
        let taken = self.shared.taken.load(Ordering::Relaxed);
        if taken == self.asked || taken != self.progress.0 {
            self.progress = (taken, now_ns);
        } else if now_ns >= self.progress.1 + STUCK_NS && self.threads < MAX_THREADS {
            self.progress.1 = now_ns;
            self.add_thread();
        }
    }

    fn add_thread(&mut self) {
        let shared = self.shared.clone();
        let work = move || {
            while let Some((wanted, key, seen_ns)) =
                shared.queue.lock().ok().and_then(|queue| queue.recv().ok())
            {
                shared.taken.fetch_add(1, Ordering::Relaxed);
                (shared.deliver)(read(&shared.procfs, wanted, key, seen_ns));
            }
        };
        self.threads +=
            usize::from(thread::Builder::new().name("cmdlines".into()).spawn(work).is_ok());
    }
}

fn read(procfs: &Path, wanted: Wanted, key: Key, seen_ns: u64) -> Event {
    let found = procfs::find(procfs, key, seen_ns);
    match wanted {
        Wanted::CommandLine { context } => {
            let line = found.map(|(folder, stat)| started::command_line(&folder, key.pid, &stat));
            Event::CommandLine { context, line: line.and_then(Result::ok) }
        }
        Wanted::Title => {
            let title = found.and_then(|(folder, stat)| started::title(&folder, key.pid, &stat));
            Event::Title { key, title }
        }
    }
}
