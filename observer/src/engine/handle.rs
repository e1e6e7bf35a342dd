//! How other threads use the engine. Every call blocks, briefly.

use super::mailbox::{Freshness, Interval, Mailbox, Message, Reload, Report};
use crate::{
    config::Config,
    model::{
        Event, Fetches, Health, Host, Labels, ProcessRow, ProfileCounts, Service, Snapshot,
        StallShares, Tail, Waits, limits, nanos,
    },
    source::{
        cgroups::{CgroupReport, CgroupWorker},
        clock,
        delays::DelayAccounting,
        probe::{self, SharedEbpf},
        procfs,
        users::UserNames,
    },
};
use anyhow::{Context, Result};
use observer_common::Origin;
use std::{
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc::{self, Sender},
    },
    time::{Duration, Instant},
};

const ENGINE_PATIENCE: Duration = Duration::from_secs(60);

/// What the daemon's other threads have to say for each snapshot.
#[derive(Default)]
pub struct Tally {
    pub health: Health,
    /// As in a [`Snapshot`].
    pub incidents: Option<[u64; 4]>,
}

impl Tally {
    /// Returns whether it worked before. It is taken to, until it is first set.
    pub fn set_works(&mut self, collector: &str, works: bool) -> bool {
        self.health.collectors.insert(collector.into(), works).unwrap_or(true)
    }

    /// Returns the total.
    pub fn count_lost(&mut self, reason: &str, count: u64) -> u64 {
        let total = self.health.losses.entry(reason.into()).or_default();
        *total += count;
        *total
    }
}

#[derive(Clone)]
pub struct Handle {
    pub(super) mailbox: Mailbox,
    pub(super) cgroups: CgroupWorker,
    pub(super) delays: Arc<DelayAccounting>,
    pub host: Host,
    pub started_ns: u64,
    pub(super) config: Arc<Mutex<Arc<Config>>>,
    pub(super) users: Arc<Mutex<UserNames>>,
    pub(super) tally: Arc<Mutex<Tally>>,
    pub(super) has_oom_kills: Arc<AtomicBool>,
    pub(super) profile_counts: Arc<Mutex<ProfileCounts>>,
    /// What the probes were loaded with.
    pub options: Arc<probe::Options>,
    /// For the profiler's programs.
    pub ebpf: SharedEbpf,
}

impl Handle {
    fn call<T>(&self, message: impl FnOnce(Sender<T>) -> Message) -> Result<T> {
        let (reply, answer) = mpsc::channel();
        self.mailbox.send_by(message(reply), Instant::now() + ENGINE_PATIENCE);
        answer.recv_timeout(ENGINE_PATIENCE).ok().context("accounting has stopped")
    }

    /// The one in force.
    pub fn config(&self) -> Arc<Config> {
        self.config.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn name_users<'a>(&self, rows: impl Iterator<Item = &'a mut ProcessRow>) {
        self.users.lock().unwrap_or_else(PoisonError::into_inner).fill(rows.collect());
    }

    /// The pressure and the quotas, since the observer started, for the figures of `time_ns`.
    pub fn cgroups(&self, time_ns: u64) -> CgroupReport {
        self.cgroups.report(time_ns)
    }

    /// Ends an interval of history, and begins the next.
    pub fn interval(&self) -> Result<Interval> {
        self.call(|reply| Message::Interval { reply })?.context("history is off")
    }

    /// The processes that have finished since the first `seen`, with times on the wall clock.
    pub fn tail(&self, seen: Option<u64>) -> Result<Tail> {
        let mut tail = self.call(|reply| Message::Tail { seen, reply })?;
        tail.exits.iter_mut().for_each(|row| row.process.retime(clock::unix_ns));
        self.name_users(tail.exits.iter_mut());
        Ok(Tail { started_ns: self.started_ns, waits: self.delays.last_seen(), ..tail })
    }

    /// Each service's pressure since it was last asked for, and the CPU time that it took to read.
    pub fn stalls(&self, wanted: [bool; 3]) -> Option<(Vec<(Service, StallShares)>, u64)> {
        self.cgroups.stalls(wanted)
    }

    /// Whether the interval of history that is in progress has one.
    pub fn has_oom_kills(&self) -> bool {
        self.has_oom_kills.load(Relaxed)
    }

    pub fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn profile_counts(&self) -> MutexGuard<'_, ProfileCounts> {
        self.profile_counts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Which kinds of waiting the kernel counts now. The request log follows the last answer.
    pub fn waits(&self) -> Waits {
        self.delays.check()
    }

    /// The engine's own figures, for which no file is read.
    pub fn report(&self, freshness: Freshness) -> Result<Report> {
        self.call(|reply| Message::Report { freshness, reply })
    }

    /// Adds what files say to the engine's figures, on the caller's thread.
    pub fn snapshot(&self, freshness: Freshness) -> Result<Arc<Snapshot>> {
        let Report { mut accounts, mut health } = self.report(freshness)?;
        // Metrics have no single processes.
        if matches!(freshness, Freshness::Live) {
            self.name_users(accounts.processes.iter_mut().chain(&mut accounts.exits));
        }
        let tally = self.tally();
        let (Health { losses, collectors }, incidents) = (tally.health.clone(), tally.incidents);
        drop(tally);
        health.losses.extend(losses);
        health.collectors.extend(collectors);
        let host_cpu = procfs::host_cpu(&self.options.paths.procfs);
        let CgroupReport { pressure, quotas, .. } = self.cgroups(accounts.time_ns);
        health.collectors.insert("pressure".into(), pressure.is_some());
        Ok(Arc::new(Snapshot {
            version: Snapshot::VERSION,
            host: self.host.clone(),
            started_ns: self.started_ns,
            unix_time_ns: clock::unix_ns(accounts.time_ns),
            scoped: !self.options.cgroups.is_empty(),
            waits: self.waits(),
            accounts,
            host_cpu,
            pressure: pressure.unwrap_or_default(),
            quotas,
            health,
            profiling: *self.profile_counts(),
            limit_hits: limits::hits(),
            incidents,
        }))
    }

    /// Lets the series expire whose last values have been fetched.
    pub fn note_fetches(&self, fetches: Fetches) {
        self.cgroups.note_fetches(fetches.clone());
        let message = Message::Event(Event::Fetched(fetches));
        self.mailbox.send_by(message, Instant::now() + ENGINE_PATIENCE);
    }

    /// The labels that the counters give each origin: `None` while they wait for its name, unless
    /// `may_guess`. Those of a finished process are known for a few seconds.
    pub fn labels(
        &self,
        origins: Vec<Origin>,
        may_guess: bool,
    ) -> Result<Vec<Option<Arc<Labels>>>> {
        self.call(|reply| Message::Labels { origins, may_guess, reply })
    }

    /// Applies a new config, or on an error keeps the old one. Counters are kept.
    pub fn reload(&self, reload: Reload) -> Result<()> {
        let config = reload.config.clone();
        self.call(|reply| Message::Reload { reload, reply })??;
        self.cgroups.set_limits(config.series.limits());
        *self.config.lock().unwrap_or_else(PoisonError::into_inner) = config;
        Ok(())
    }

    /// Succeeds if the engine is at work.
    pub fn ping(&self) -> Result<()> {
        self.call(|reply| Message::Ping { reply })
    }

    /// Waits up to `patience` for the teardown of processes that have exited, flushes the request
    /// log and returns the last totals.
    pub fn stop(&self, patience: Duration) -> Result<Report> {
        Ok(self.stop_recording(patience)?.0)
    }

    /// The same, with the last interval of history.
    pub fn stop_recording(&self, patience: Duration) -> Result<(Report, Option<Interval>)> {
        self.call(|reply| Message::Stop { patience_ns: nanos(patience), reply })
    }
}
