//! The thread that writes history. Whatever the disk does, it holds up nothing else.

use super::store::{Record, Store};
use crate::{
    engine::HistoryHealth,
    model::SECOND_NS,
    source::{clock, memory},
};
use anyhow::Result;
use std::{
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
        mpsc::{self, Receiver, SyncSender},
    },
    thread,
    time::Duration,
};

/// Intervals that may wait for a slow disk.
const MAX_QUEUED: usize = 12;
/// A disk that gives no answer for this long has hung.
const HUNG_NS: u64 = 5 * SECOND_NS;
/// An interval with more than this leaves megabytes free behind it.
const MANY_ROWS: usize = 1000;
const STOP_PATIENCE: Duration = Duration::from_secs(3);

struct Status {
    folder: PathBuf,
    health: Arc<HistoryHealth>,
    /// 0 between two writes.
    busy_since_ns: AtomicU64,
}

impl Status {
    /// Only the first failure in a row is logged.
    fn fail(&self, why: impl std::fmt::Display) {
        if !self.health.is_down.swap(true, Relaxed) {
            tracing::error!(
                "cannot record history in {}: {why}. Mend that, and it will resume; or give another \
                 --history.directory, or --no-history",
                self.folder.display()
            );
        }
    }

    fn attempt<T>(&self, work: impl FnOnce() -> Result<T>) -> bool {
        self.busy_since_ns.store(clock::now_ns(), Relaxed);
        let result = work().map_err(|error| self.fail(error));
        self.busy_since_ns.store(0, Relaxed);
        result.is_ok()
    }

    fn count_dropped(&self) {
        self.health.dropped_intervals.fetch_add(1, Relaxed);
    }
}

pub struct Writer {
    queue: SyncSender<Record>,
    status: Arc<Status>,
    /// Hangs up when the thread ends.
    ended: Receiver<()>,
}

impl Writer {
    pub fn start(folder: &Path, health: Arc<HistoryHealth>) -> Result<Self> {
        let status =
            Arc::new(Status { folder: folder.to_owned(), health, busy_since_ns: 0.into() });
        let ((queue, records), (ending, ended)) = (mpsc::sync_channel(MAX_QUEUED), mpsc::channel());
        let shared = status.clone();
        thread::Builder::new().name("history".into()).spawn(move || {
            let _ending = ending;
            work(&records, &shared);
        })?;
        Ok(Self { queue, status, ended })
    }

    /// Never blocks.
    pub fn send(&self, record: Record) {
        let busy_since_ns = self.status.busy_since_ns.load(Relaxed);
        if busy_since_ns != 0 && clock::now_ns() > busy_since_ns + HUNG_NS {
            self.status.fail("the disk does not answer");
        }
        if self.queue.try_send(record).is_err() {
            self.status.fail("the disk is too slow");
            self.status.count_dropped();
        }
    }

    /// Gives it a moment to write what is queued.
    pub fn finish(self) {
        drop(self.queue);
        let _ = self.ended.recv_timeout(STOP_PATIENCE);
    }
}

fn work(records: &Receiver<Record>, status: &Status) {
    let mut store = Store::new(&status.folder);
    // So that a bad folder is reported at the start, and not an interval later.
    status.attempt(|| store.open().map(drop));
    for record in records {
        let (monotonic_ns, rows) = (record.monotonic_ns, record.period.commands.len());
        if !status.attempt(|| store.write(record)) {
            status.count_dropped();
        } else if clock::now_ns() < monotonic_ns + HUNG_NS
            && status.health.is_down.swap(false, Relaxed)
        {
            // Only once it has caught up, or a slow disk would fill the log.
            let dropped = status.health.dropped_intervals.load(Relaxed);
            tracing::info!("history is being recorded again; intervals dropped so far: {dropped}");
        }
        if rows > MANY_ROWS {
            memory::trim();
        }
    }
}
