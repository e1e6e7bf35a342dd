//! The thread that reads cgroups' files.

use super::tracker::{CgroupReport, Tracker};
use crate::{
    model::{CgroupOwner, Fetches, Limit, SECOND_NS, SeriesLimits, Service, StallShares},
    source::{Paths, clock},
};
use anyhow::Result;
use std::{
    path::PathBuf,
    sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender},
    thread,
    time::Duration,
};

const MAX_QUEUED: usize = 4096;
/// How often new cgroups' counters are read.
const YOUNG_POLL_NS: u64 = SECOND_NS / 2;
const REPORT_PATIENCE: Duration = Duration::from_secs(3);

/// With the CPU time that it took to read them.
type ServiceStalls = (Vec<(Service, StallShares)>, u64);

enum Job {
    Watch(Box<CgroupOwner>),
    Limits(SeriesLimits),
    Fetched(Fetches),
    Report { time_ns: u64, reply: Sender<CgroupReport> },
    Stalls { wanted: [bool; 3], reply: Sender<ServiceStalls> },
}

/// The thread ends when the last of these is dropped.
#[derive(Clone)]
pub struct CgroupWorker(SyncSender<Job>);

impl CgroupWorker {
    /// `scope` is that of `--cgroup`.
    pub fn start(paths: &Paths, scope: &[PathBuf], limits: SeriesLimits) -> Result<Self> {
        let (jobs, queue) = mpsc::sync_channel(MAX_QUEUED);
        let (paths, scope) = (paths.clone(), scope.to_vec());
        let work = move || work(Tracker::new(&paths, &scope, limits), &queue);
        thread::Builder::new().name("cgroups".into()).spawn(work)?;
        Ok(Self(jobs))
    }

    fn send(&self, job: Job) -> bool {
        Limit::PressureQueue.allows(self.0.try_send(job).is_ok())
    }

    /// Says whether there was room in the queue.
    pub fn watch(&self, owner: Box<CgroupOwner>) -> bool {
        self.send(Job::Watch(owner))
    }

    pub fn set_limits(&self, limits: SeriesLimits) {
        self.send(Job::Limits(limits));
    }

    pub fn note_fetches(&self, fetches: Fetches) {
        self.send(Job::Fetched(fetches));
    }

    /// For the snapshot of `time_ns`. It is empty if a file does not answer.
    pub fn report(&self, time_ns: u64) -> CgroupReport {
        let (reply, answer) = mpsc::channel();
        self.send(Job::Report { time_ns, reply });
        answer.recv_timeout(REPORT_PATIENCE).unwrap_or_default()
    }

    /// As [`Tracker::stalls`]. `None` if a file does not answer.
    pub fn stalls(&self, wanted: [bool; 3]) -> Option<ServiceStalls> {
        let (reply, answer) = mpsc::channel();
        self.send(Job::Stalls { wanted, reply });
        answer.recv_timeout(REPORT_PATIENCE).ok()
    }
}

fn with_cost<T>(work: impl FnOnce() -> T) -> (T, u64) {
    let began_ns = clock::thread_cpu_ns();
    (work(), clock::thread_cpu_ns() - began_ns)
}

fn work(mut tracker: Tracker, queue: &Receiver<Job>) {
    let mut next_poll_ns: Option<u64> = None;
    loop {
        let wait_ns = next_poll_ns.map_or(u64::MAX, |at| at.saturating_sub(clock::now_ns()));
        let job = queue.recv_timeout(Duration::from_nanos(wait_ns));
        let now_ns = clock::now_ns();
        match job {
            Ok(Job::Watch(owner)) => {
                tracker.watch(*owner);
                next_poll_ns.get_or_insert(now_ns + YOUNG_POLL_NS);
            }
            Ok(Job::Limits(limits)) => tracker.limits = limits,
            Ok(Job::Fetched(fetches)) => tracker.fetches = fetches,
            Ok(Job::Report { time_ns, reply }) => {
                let (report, cost_ns) = with_cost(|| tracker.read(time_ns));
                let _ = reply.send(CgroupReport { cost_ns, ..report });
                // Only now has every sum with a live cgroup been touched.
                tracker.expire(time_ns);
            }
            Ok(Job::Stalls { wanted, reply }) => {
                let _ = reply.send(with_cost(|| tracker.stalls(wanted, now_ns)));
            }
            Err(RecvTimeoutError::Timeout) => {
                next_poll_ns = tracker.poll_young(now_ns).then_some(now_ns + YOUNG_POLL_NS);
            }
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}
