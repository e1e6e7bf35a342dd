//! Reads command lines from procfs on threads of their own, because such a read can block forever.

use super::{clock, procfs};
use crate::{attribute::Facts, limits::Limit, model::SECOND_NS};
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

type Deliver = dyn Fn(u64, Option<Facts>) + Send + Sync;

struct Shared {
    procfs: PathBuf,
    queue: Mutex<Receiver<(u64, Key)>>,
    deliver: Box<Deliver>,
    taken: AtomicUsize,
}

pub struct Cmdlines {
    shared: Arc<Shared>,
    queue: SyncSender<(u64, Key)>,
    asked: usize,
    threads: usize,
    /// The number of requests taken up, and since when it has stood there.
    progress: (usize, u64),
}

impl Cmdlines {
    /// `deliver` gets each context with its facts, or with none if the process is gone.
    pub fn new(
        procfs: PathBuf,
        deliver: impl Fn(u64, Option<Facts>) + Send + Sync + 'static,
    ) -> Self {
        let (queue, requests) = sync_channel(MAX_QUEUED);
        let (requests, deliver) = (Mutex::new(requests), Box::new(deliver));
        let shared = Arc::new(Shared { procfs, queue: requests, deliver, taken: 0.into() });
        let mut cmdlines = Self { shared, queue, asked: 0, threads: 0, progress: (0, 0) };
        cmdlines.add_thread();
        cmdlines
    }

    /// Says whether an answer will come.
    pub fn ask(&mut self, context: u64, key: Key) -> bool {
        let queued = Limit::CommandLookups.allows(self.queue.try_send((context, key)).is_ok());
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
            while let Some((context, key)) =
                shared.queue.lock().ok().and_then(|queue| queue.recv().ok())
            {
                shared.taken.fetch_add(1, Ordering::Relaxed);
                (shared.deliver)(context, read(&shared.procfs, key));
            }
        };
        self.threads +=
            usize::from(thread::Builder::new().name("cmdlines".into()).spawn(work).is_ok());
    }
}

fn read(procfs: &Path, key: Key) -> Option<Facts> {
    let folder = procfs.join(key.pid.to_string());
    let stat = procfs::stat(&folder).ok()?;
    // A process that started later has reused the pid, and may be outside the scope.
    if stat.start_ns > key.start_ns + clock::suspended_ns() + SECOND_NS / 1000 {
        return None;
    }
    procfs::facts(&folder, key.pid, &stat).ok()
}
