//! The engine's thread: when it drains the ring, sweeps and answers messages.

use super::{
    core::Core,
    mailbox::{Freshness, Inbox, Interval, Message, Reload, Report},
};
use crate::{
    export::requests::RequestLog,
    ledger::SweepFilter,
    model::{Event, Health, MILLISECOND_NS as MS, ProcessRow, SECOND_NS},
    source::{Sources, clock, memory},
};
use anyhow::{Context, Result};
use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc::SyncSender,
    },
    thread,
    time::Duration,
};

/// Poll this often while a log is streaming or a name is awaited; otherwise once a second.
const BUSY_POLL_NS: u64 = 50 * MS;
/// With nobody asking, running processes are still credited this often.
const SWEEP_PERIOD_NS: u64 = 15 * SECOND_NS;
/// Sweeps on demand may take one part in this many of a CPU.
const SWEEP_SHARE: u64 = 100;
/// A sweep that took more than this for each thread was held up, and the next need not wait for that.
const MAX_THREAD_COST_NS: u64 = 4000;
/// The ring is drained after so many of a sweep's readings.
const READINGS_AT_ONCE: usize = 2048;
/// A report waits this long for the names of the processes that its sweep was the first to see.
const NAMING_PATIENCE_NS: u64 = 50 * MS;

pub struct Outputs {
    /// `None` outside the daemon.
    pub request_log: Option<RequestLog>,
    pub finished: Option<SyncSender<ProcessRow>>,
    /// Whether the interval of history that is in progress has one.
    pub has_oom_kills: Arc<AtomicBool>,
}

pub struct Engine {
    core: Core,
    sources: Sources,
    outputs: Outputs,
    inbox: Inbox,
    /// What came while procfs was awaited.
    postponed: VecDeque<Message>,
    last_sweep_ns: u64,
    sweep_cost_ns: u64,
    /// What the last sweep found.
    swept_threads: u64,
    swept_processes: usize,
    is_sweeping: bool,
    sweep_works: bool,
    /// The last reload, if any, succeeded.
    config_works: bool,
    /// Finished processes that their reader had no room for.
    unread: u64,
}

impl Engine {
    pub fn new(core: Core, sources: Sources, outputs: Outputs, inbox: Inbox) -> Self {
        let (last_sweep_ns, sweep_cost_ns, unread) = Default::default();
        Self {
            core,
            sources,
            outputs,
            inbox,
            postponed: VecDeque::new(),
            last_sweep_ns,
            sweep_cost_ns,
            swept_threads: 0,
            swept_processes: 0,
            is_sweeping: false,
            sweep_works: true,
            config_works: true,
            unread,
        }
    }

    /// Reads and names the processes that are already running.
    pub fn take_baselines(&mut self) -> Result<()> {
        self.sweep()?;
        self.await_procfs(SECOND_NS);
        self.catch_up();
        Ok(())
    }

    pub fn run(mut self) {
        loop {
            let timeout_ns = if self.core.is_busy() { BUSY_POLL_NS } else { SECOND_NS };
            self.inbox.wait(&self.sources.probes.ring, timeout_ns);
            self.drain(false);
            while let Some(message) = self.postponed.pop_front().or_else(|| self.inbox.next()) {
                if let Message::Stop { patience_ns, reply } = message {
                    let last = (self.stop(patience_ns), self.interval());
                    drop(self);
                    let _ = reply.send(last);
                    return;
                }
                self.serve(message);
            }
            let now_ns = clock::now_ns();
            self.sweep_if_older(if self.core.needs_sweep_now() {
                0
            } else if self.core.wants_sweep(self.last_sweep_ns, now_ns, now_ns + BUSY_POLL_NS) {
                self.sweep_gap_ns()
            } else {
                SWEEP_PERIOD_NS
            });
            self.step(Core::advance);
            self.step(Core::review_requests);
        }
    }

    fn apply(&mut self, event: Event, now_ns: u64) {
        self.core.apply(event, now_ns);
        self.answer_questions(now_ns);
    }

    fn answer_questions(&mut self, now_ns: u64) {
        while let Some(question) = self.core.next_question() {
            if let Some(answer) = self.sources.ask(question) {
                let starts_collection = matches!(answer, Event::StoredCgroups(_));
                self.core.apply(answer, now_ns);
                if starts_collection {
                    memory::trim();
                }
            }
        }
    }

    /// Has the core do `work` now, and passes on all that comes of it.
    fn step(&mut self, work: impl FnOnce(&mut Core, u64)) {
        let now_ns = clock::now_ns();
        work(&mut self.core, now_ns);
        self.answer_questions(now_ns);
        self.sources.tend_workers(now_ns);
        self.outputs.has_oom_kills.store(self.core.has_unrecorded_oom_kills(), Relaxed);
        if let Some(log) = &self.outputs.request_log {
            let waits = self.sources.delays.last_seen();
            self.core.take_requests().iter().for_each(|record| log.write(record, waits));
        }
        if let Some(stream) = &self.outputs.finished {
            for finished in self.core.take_finished() {
                self.unread += u64::from(stream.try_send(finished).is_err());
            }
        }
    }

    /// If it is `urgent`, what missed the ring is collected at once too.
    fn drain(&mut self, urgent: bool) {
        let now_ns = clock::now_ns();
        // One ring's worth: the probes may be filling it as fast as it empties.
        let mut left_bytes = self.sources.probes.ring_bytes;
        while let Some(event) = self.sources.probes.next_event(&mut left_bytes, self.is_sweeping) {
            self.apply(event, now_ns);
        }
        for event in self.sources.collect_overflow(urgent) {
            self.apply(event, now_ns);
        }
    }

    /// The least time between two sweeps on demand.
    fn sweep_gap_ns(&self) -> u64 {
        let max_ns = self.swept_threads * MAX_THREAD_COST_NS * SWEEP_SHARE;
        (self.sweep_cost_ns * SWEEP_SHARE).clamp(100 * MS, max_ns.clamp(SECOND_NS, SWEEP_PERIOD_NS))
    }

    fn sweep_if_older(&mut self, age_ns: u64) {
        if clock::now_ns() < self.last_sweep_ns + age_ns {
            return;
        }
        let result = self.sweep();
        if let (Err(error), true) = (&result, self.sweep_works) {
            tracing::error!("running processes are credited only as they exit: {error:#}");
        }
        self.sweep_works = result.is_ok();
    }

    fn sweep(&mut self) -> Result<()> {
        let (began_ns, cpu_ns) = (clock::now_ns(), clock::thread_cpu_ns());
        (self.last_sweep_ns, self.is_sweeping) = (began_ns, true);
        let read = self.read_sweep();
        self.is_sweeping = false;
        read?;
        let ended = self.sources.end_sweep(began_ns, self.core.awaiting_final(u64::MAX));
        self.step(|core, now_ns| core.apply(ended, now_ns));
        self.sweep_cost_ns = clock::thread_cpu_ns() - cpu_ns;
        Ok(())
    }

    fn read_sweep(&mut self) -> Result<()> {
        let mut sweep = self.sources.probes.begin_sweep(self.swept_processes / 8 * 9)?;
        let mut filter = SweepFilter::default();
        while sweep
            .read_some(|key| self.core.admits(&mut filter, key))
            .context("reading the sweep")?
        {
            self.drain(false);
        }
        self.swept_threads = sweep.threads;
        let readings = sweep.into_readings();
        self.swept_processes = readings.len();
        // The ring first: it holds the execs that define the sweep's contexts.
        self.drain(true);
        for readings in readings.chunks(READINGS_AT_ONCE) {
            let now_ns = clock::now_ns();
            readings.iter().for_each(|reading| self.apply(Event::Reading(*reading), now_ns));
            self.drain(false);
        }
        Ok(())
    }

    fn serve(&mut self, message: Message) {
        match message {
            Message::Event(event) => self.apply(event, clock::now_ns()),
            Message::Report { freshness, reply } => {
                self.drain(true);
                self.sweep_if_older(match freshness {
                    Freshness::Scrape => self.sweep_gap_ns(),
                    Freshness::Live => self.sweep_gap_ns() / 10,
                });
                self.catch_up();
                let _ = reply.send(self.report());
            }
            Message::Interval { reply } => {
                self.drain(true);
                self.sweep_if_older(self.sweep_gap_ns() / 10);
                self.catch_up();
                let _ = reply.send(self.interval());
            }
            Message::Tail { seen, reply } => {
                self.step(Core::advance);
                let _ = reply.send(self.core.tail(seen, clock::now_ns()));
            }
            Message::Labels { origins, may_guess, reply } => {
                self.drain(true);
                let now_ns = clock::now_ns();
                origins.iter().for_each(|origin| self.apply(Event::Sampled(*origin), now_ns));
                self.step(Core::advance);
                let labels = origins.iter().map(|origin| self.core.labels(origin, may_guess));
                let _ = reply.send(labels.collect());
            }
            Message::Reload { reload, reply } => {
                let is_new = reload.is_new;
                let result = self.reload(reload);
                self.config_works = is_new && result.is_ok();
                let _ = reply.send(result);
            }
            Message::Ping { reply } => _ = reply.send(()),
            Message::Stop { .. } => {}
        }
    }

    fn reload(&mut self, Reload { config, request_log, .. }: Reload) -> Result<()> {
        // What was used under the old rules is credited under them.
        self.drain(true);
        self.sweep_if_older(self.sweep_gap_ns());
        self.step(Core::advance);
        if let (Some(log), Some(output)) = (&mut self.outputs.request_log, request_log) {
            log.switch_to(&config, output)?;
        }
        self.sources.probes.allow(&super::start::allowed_by(&config))?;
        self.step(|core, now_ns| core.configure(config.clone(), now_ns));
        if let (Some(log), None) = (&mut self.outputs.request_log, &config.requests) {
            log.close();
        }
        Ok(())
    }

    /// Credits and counts what is running. That may be the first call for a process's title.
    fn catch_up(&mut self) {
        self.step(Core::catch_up);
        if self.core.awaits_procfs() {
            self.await_procfs(NAMING_PATIENCE_NS);
            self.step(Core::catch_up);
        }
    }

    /// Gives procfs up to `patience_ns` to answer what it has been asked so far.
    fn await_procfs(&mut self, patience_ns: u64) {
        let deadline_ns = clock::now_ns() + patience_ns;
        // Containers' names get one turn: one that is not there yet may take seconds.
        let mut is_waiting = self.core.is_busy();
        while is_waiting && clock::now_ns() < deadline_ns {
            self.inbox.wait(&self.sources.probes.ring, 10 * MS);
            self.drain(false);
            while let Some(message) = self.inbox.next() {
                match message {
                    Message::Event(event) => self.apply(event, clock::now_ns()),
                    other => self.postponed.push_back(other),
                }
            }
            self.step(Core::advance);
            is_waiting = self.core.awaits_procfs();
        }
    }

    fn report(&self) -> Report {
        Report { accounts: self.core.accounts(clock::now_ns()), health: self.health() }
    }

    fn interval(&mut self) -> Option<Interval> {
        let time_ns = clock::now_ns();
        let period = self.core.take_interval(time_ns)?;
        self.outputs.has_oom_kills.store(false, Relaxed);
        Some(Interval { time_ns, period, health: self.health(), cost_ns: self.sweep_cost_ns })
    }

    fn health(&self) -> Health {
        let mut health = Health { losses: self.sources.probes.losses(), ..Health::default() };
        health.losses.insert("final_missed".into(), self.core.finals_missed());
        health.losses.extend((self.unread > 0).then(|| ("slow_reader".into(), self.unread)));
        let works = [("probes", true), ("config", self.config_works), ("sweep", self.sweep_works)];
        health.collectors.extend(works.map(|(name, works)| (name.into(), works)));
        health.collectors.extend(self.core.details_work().map(|works| ("details".into(), works)));
        if let Some(log) = &self.outputs.request_log {
            log.add_health(self.core.requests_closed_early(), &mut health);
        }
        health
    }

    /// Waits up to `patience_ns` for the final readings of processes that have exited.
    fn stop(&mut self, patience_ns: u64) -> Report {
        let deadline_ns = clock::now_ns() + patience_ns;
        self.drain(true);
        let _ = self.sweep();
        let exited_by_ns = clock::now_ns();
        while self.core.awaiting_final(exited_by_ns).next().is_some()
            && clock::now_ns() < deadline_ns
        {
            thread::sleep(Duration::from_millis(5));
            self.drain(true);
        }
        self.await_procfs(100 * MS);
        self.step(Core::close);
        self.report()
    }
}
