//! The thread that writes history. Whatever the disk does, it holds up nothing else.

use super::store::{Record, Store};
use crate::{
    engine::Handle,
    model::{SECOND_NS, Samples},
    source::{clock, memory},
};
use anyhow::Result;
use std::{
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
        mpsc::{self, Receiver, Sender},
    },
    thread,
    time::Duration,
};

/// Intervals that may wait for a slow disk, and as many slices of samples.
const MAX_QUEUED: usize = 12;
/// A slice takes one place in the queue for each of these.
const SLICE_BYTES: usize = 512 << 10;
/// A disk that gives no answer for this long has hung.
const HUNG_NS: u64 = 5 * SECOND_NS;
/// An interval with more than this leaves megabytes free behind it.
const MANY_ROWS: usize = 1000;
const STOP_PATIENCE: Duration = Duration::from_secs(3);

enum Job {
    Interval(Box<Record>),
    Samples(Box<Samples>),
    Stop,
}

/// How it goes with one kind of record.
struct Lane {
    /// In the log, and as a label of `observer_collector_up` and of `observer_events_lost_total`.
    what: &'static str,
    collector: &'static str,
    loss: &'static str,
    /// It counts as working again once nothing has failed for so long. Slices differ in size, and with
    /// a small `max_size` some fit and some do not.
    recovery_ns: u64,
    failed_ns: AtomicU64,
    queued: AtomicUsize,
}

struct Status {
    folder: PathBuf,
    engine: Handle,
    intervals: Lane,
    samples: Lane,
    /// 0 between two writes.
    busy_since_ns: AtomicU64,
}

impl Status {
    /// Only the first failure in a row is logged.
    fn fail(&self, lane: &Lane, why: impl std::fmt::Display) {
        lane.failed_ns.store(clock::now_ns(), Relaxed);
        let worked = self.engine.tally().set_works(lane.collector, false);
        if worked {
            tracing::error!(
                "cannot record {} in {}: {why}. Mend that, and it will resume; or give another \
                 --history.directory, or --no-history",
                lane.what,
                self.folder.display()
            );
        }
    }

    fn attempt<T>(&self, lane: &Lane, work: impl FnOnce() -> Result<T>) -> bool {
        self.busy_since_ns.store(clock::now_ns(), Relaxed);
        let result = work().map_err(|error| self.fail(lane, error));
        self.busy_since_ns.store(0, Relaxed);
        result.is_ok()
    }

    /// Takes `places` in the queue, or counts a loss.
    fn admit(&self, lane: &Lane, places: usize) -> bool {
        let fits = lane.queued.load(Relaxed) < MAX_QUEUED;
        if fits {
            lane.queued.fetch_add(places, Relaxed);
        } else {
            self.fail(lane, "the disk is too slow");
            self.engine.tally().count_lost(lane.loss, 1);
        }
        fits
    }

    fn write(&self, lane: &Lane, places: usize, work: impl FnOnce() -> Result<()>) {
        lane.queued.fetch_sub(places, Relaxed);
        let began_ns = clock::now_ns();
        let is_written = self.attempt(lane, work);
        let dropped = self.engine.tally().count_lost(lane.loss, u64::from(!is_written));
        // Only once it has caught up, or a slow disk would fill the log.
        let has_caught_up = lane.queued.load(Relaxed) == 0
            && clock::now_ns() < began_ns + HUNG_NS
            && Some(lane.failed_ns.load(Relaxed))
                .filter(|ns| *ns != 0)
                .is_none_or(|ns| clock::now_ns() >= ns + lane.recovery_ns);
        if is_written && has_caught_up && !self.engine.tally().set_works(lane.collector, true) {
            let what = lane.what;
            tracing::info!("{what} is being recorded again; intervals dropped so far: {dropped}");
        }
    }
}

fn places_of(samples: &Samples) -> usize {
    1 + samples.size() / SLICE_BYTES
}

pub struct Writer {
    queue: Sender<Job>,
    status: Arc<Status>,
    /// Hangs up when the thread ends.
    ended: Receiver<()>,
}

impl Writer {
    pub fn start(engine: &Handle, folder: &Path) -> Result<Self> {
        let lane = |what, collector, loss, recovery_ns| Lane {
            what,
            collector,
            loss,
            recovery_ns,
            failed_ns: 0.into(),
            queued: 0.into(),
        };
        let status = Arc::new(Status {
            folder: folder.to_owned(),
            engine: engine.clone(),
            intervals: lane("history", "history", "history_dropped", 0),
            samples: lane(
                "the profile",
                "profile_history",
                "profile_history_dropped",
                60 * SECOND_NS,
            ),
            busy_since_ns: 0.into(),
        });
        engine.tally().set_works(status.intervals.collector, true);
        engine.tally().count_lost(status.intervals.loss, 0);
        let ((queue, jobs), (ending, ended)) = (mpsc::channel(), mpsc::channel());
        let shared = status.clone();
        thread::Builder::new().name("history".into()).spawn(move || {
            let _ending = ending;
            work(&jobs, &shared);
        })?;
        Ok(Self { queue, status, ended })
    }

    /// Never blocks.
    pub(super) fn send(&self, record: Record) {
        let Self { status, queue, .. } = self;
        let busy_since_ns = status.busy_since_ns.load(Relaxed);
        if busy_since_ns != 0 && clock::now_ns() > busy_since_ns + HUNG_NS {
            status.fail(&status.intervals, "the disk does not answer");
        }
        if status.admit(&status.intervals, 1) {
            let _ = queue.send(Job::Interval(record.into()));
        }
    }

    /// For the profiler's thread. It never blocks.
    pub fn sample_sink(&self) -> Box<dyn Fn(Samples) + Send> {
        let (status, queue) = (self.status.clone(), self.queue.clone());
        Box::new(move |samples| {
            if status.admit(&status.samples, places_of(&samples)) {
                let _ = queue.send(Job::Samples(samples.into()));
            }
        })
    }

    /// Gives it a moment to write what is queued.
    pub(super) fn finish(self) {
        let _ = self.queue.send(Job::Stop);
        let _ = self.ended.recv_timeout(STOP_PATIENCE);
    }
}

fn work(jobs: &Receiver<Job>, status: &Status) {
    let (mut store, engine) = (Store::new(&status.folder), &status.engine);
    // So that a bad folder is reported at the start, and not an interval later.
    status.attempt(&status.intervals, || store.open().map(drop));
    for job in jobs {
        match job {
            Job::Interval(record) => {
                let rows = record.period.commands.len();
                status.write(&status.intervals, 1, || store.write(*record));
                if rows > MANY_ROWS {
                    memory::trim();
                }
            }
            Job::Samples(samples) => status.write(&status.samples, places_of(&samples), || {
                let origin = (&engine.host, !engine.options.cgroups.is_empty());
                store.write_samples(&samples, origin, &engine.config().history)
            }),
            Job::Stop => return,
        }
    }
}
