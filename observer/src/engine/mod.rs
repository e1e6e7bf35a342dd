//! The one thread that owns the probes and the ledger. It never reads a file or writes one:
//! workers do, so nothing slow can hold up the ring.

mod books;
mod contexts;
mod handle;
mod lookups;
mod places;
mod prepare;
mod rescue;
mod workers;

pub use handle::{Handle, Reload, View};

use crate::{
    attribute::Rules,
    config::Config,
    host::{clock, memory},
    ledger::{Processes, REPORT_WAIT_NS},
    model::{Finished, SECOND_NS},
    probe::{self, Probes, Record},
    requests::RequestLog,
    snapshot::Snapshot,
};
use anyhow::Result;
use books::Books;
use contexts::Contexts;
use handle::{Inbox, Message};
use observer_common::{Reading, flag};
use rescue::Rescue;
use std::{
    sync::{Arc, mpsc::SyncSender},
    thread,
};

const MS: u64 = SECOND_NS / 1000;
/// With nobody asking, running processes are still credited this often.
const SWEEP_PERIOD_NS: u64 = 15 * SECOND_NS;
/// Sweeps on demand may take one part in this many of a CPU, and come at least once a second.
const SWEEP_SHARE: u64 = 100;
/// Sweep early once this many finished processes wait to be forgotten.
const MAX_BACKLOG: usize = 16_384;
/// The daemon follows a quarter more processes than the kernel has entries for, or this many.
const MIN_TRACKED: usize = 40_960;
/// What the ring adds to each record.
const RECORD_HEADER_BYTES: usize = 8;

pub struct Options {
    pub probe: probe::Options,
    pub config: Arc<Config>,
    /// Write the request log, if the config has one.
    pub log_requests: bool,
    /// Gets every process as it finishes. One that does not fit is counted as lost.
    pub finished: Option<SyncSender<Finished>>,
}

struct Engine {
    probes: Probes,
    options: probe::Options,
    processes: Processes,
    contexts: Contexts,
    books: Books,
    rescue: Rescue,
    inbox: Inbox,
    last_sweep_ns: u64,
    sweep_cost_ns: u64,
    sweep_works: bool,
    /// The last reload, if any, succeeded.
    config_works: bool,
}

/// Loads the probes and takes the baselines. From its return on, every process is counted.
pub fn start(options: Options) -> Result<Handle> {
    let Options { probe, config, log_requests, finished } = options;
    let requests = log_requests.then(|| RequestLog::open(&config)).transpose()?;
    // First, so that it reads every cgroup's baseline while the probes load.
    let pressure = workers::pressure(&probe, config.series)?;
    let probes = Probes::load(&probe, &config.env_names())?;
    let (inbox, mailbox) = handle::channel()?;
    // `events --args` shows command lines, and is not the daemon.
    let max_text_bytes = contexts::MAX_TEXT_BYTES * if finished.is_some() { 8 } else { 1 };
    let rules = Rules::new(config.clone());
    let contexts = Contexts::new(rules, &probe.paths, &mailbox, pressure.clone(), max_text_bytes);
    let handle = Handle::new(mailbox, pressure, &probe, probes.ebpf.clone(), config.series.max);
    let max_tracked = (probe.max_processes as usize / 4 * 5).max(MIN_TRACKED);
    let mut engine = Engine {
        processes: Processes::new(rustix::param::page_size() as u64, max_tracked),
        books: Books::new(config, requests, finished),
        rescue: Rescue::default(),
        last_sweep_ns: 0,
        sweep_cost_ns: 0,
        sweep_works: true,
        config_works: true,
        options: probe,
        probes,
        contexts,
        inbox,
    };
    engine.sweep()?;
    engine.finish_naming(SECOND_NS);
    memory::trim();
    thread::Builder::new().name("engine".into()).spawn(move || engine.run())?;
    Ok(handle)
}

impl Engine {
    fn run(mut self) {
        loop {
            // With none of these, an idle host costs one wake-up a second.
            let prompt = self.books.is_streaming() || self.contexts.is_waiting();
            self.inbox.wait(&self.probes.ring, if prompt { 50 * MS } else { SECOND_NS });
            self.drain(false);
            while let Some(message) = self.inbox.next() {
                if let Message::Stop { patience_ns, reply } = message {
                    let last = self.stop(patience_ns);
                    drop(self);
                    let _ = reply.send(last);
                    return;
                }
                self.serve(message);
            }
            let overgrown = self.processes.backlog() > MAX_BACKLOG || self.contexts.is_overgrown();
            // Only sweeps can tell that a final reading is not coming.
            let overdue_ns = clock::now_ns().saturating_sub(REPORT_WAIT_NS);
            let is_awaited = self.books.is_streaming()
                && self.last_sweep_ns < overdue_ns
                && self.processes.awaits_finals(overdue_ns);
            let is_logged_soon = self.books.has_partial_due(clock::now_ns() + 50 * MS);
            let is_wanted = overgrown || is_awaited || is_logged_soon;
            let age_ns = if is_wanted { self.gap_ns() } else { SWEEP_PERIOD_NS };
            self.sweep_if_older(if self.contexts.needs_collection_now() { 0 } else { age_ns });
            self.post(false);
            self.books.review_requests(&self.processes, &mut self.contexts, &self.probes, false);
        }
    }

    fn serve(&mut self, message: Message) {
        match message {
            Message::Snapshot { view, reply } => {
                self.drain(true);
                // `top` divides by short intervals, so a stale sweep would show as a wrong rate.
                let is_live = matches!(view, View::Live { .. });
                self.sweep_if_older(self.gap_ns() / if is_live { 10 } else { 1 });
                self.processes.settle_exits();
                self.post(false);
                let _ = reply.send(self.snapshot(view));
            }
            Message::Identify { origins, reply } => {
                self.drain(true);
                let identify = |origin| self.contexts.identity_now(origin, &self.probes);
                let _ = reply.send(origins.iter().map(identify).collect());
            }
            Message::Reload { reload, reply } => {
                let is_new = reload.is_new;
                let result = self.reload(reload);
                self.config_works = is_new && result.is_ok();
                let _ = reply.send(result);
            }
            Message::Ping { reply } => {
                let _ = reply.send(());
            }
            Message::Facts { context, facts } => self.contexts.answer(context, facts),
            Message::Metadata { key, lookup } => self.contexts.answer_metadata(&key, lookup),
            Message::Stop { .. } => {}
        }
    }

    fn reload(&mut self, Reload { config, request_log, .. }: Reload) -> Result<()> {
        // What was used under the old rules is credited under them.
        self.drain(true);
        self.sweep_if_older(self.gap_ns());
        self.post(false);
        self.books.configure(config.clone(), request_log)?;
        self.probes.allow_env(&config.env_names())?;
        self.contexts.configure(Rules::new(config));
        Ok(())
    }

    fn drain(&mut self, urgent: bool) {
        let now_ns = clock::now_ns();
        // One ring's worth: the probes may be filling it as fast as it empties.
        let mut left = self.options.ring_bytes as usize;
        while left > 0 {
            let Some(item) = self.probes.ring.next() else { break };
            left = left.saturating_sub(item.len() + RECORD_HEADER_BYTES);
            match Record::decode(&item) {
                Some(Record::Reading(reading)) => {
                    apply(&mut self.processes, &mut self.contexts, &reading, now_ns);
                }
                Some(Record::Command { command, args, env }) => {
                    self.contexts.define(&command, args, env);
                    self.books.prepare.note_exec(&command);
                }
                Some(Record::CgroupBirth(birth)) => {
                    drop(item);
                    if let Some(place) =
                        self.contexts.places.note_birth(birth.id, &mut self.probes, now_ns)
                    {
                        self.books.prepare.note_birth(&place, birth.time_ns);
                    }
                }
                None => self.books.lose("bad_record"),
            }
        }
        self.rescue.collect(&mut self.probes, &mut self.processes, &mut self.contexts, urgent);
        self.probes.flush_log();
    }

    /// The least time between two sweeps on demand.
    fn gap_ns(&self) -> u64 {
        (self.sweep_cost_ns * SWEEP_SHARE).clamp(100 * MS, SECOND_NS)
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
        self.last_sweep_ns = began_ns;
        let readings = self.probes.sweep(self.processes.sweep_filter())?;
        // The ring first: it holds the execs that close shares and define the sweep's contexts.
        self.drain(true);
        let now_ns = clock::now_ns();
        for reading in readings {
            apply(&mut self.processes, &mut self.contexts, &reading, now_ns);
        }
        self.processes.top_up(|key| self.probes.later_runtime_ns(key));
        self.rescue.collect_stale(&mut self.probes, began_ns);
        self.processes.settle_all(began_ns, now_ns);
        self.post(false);
        self.books.maintain(now_ns);
        let in_use =
            self.processes.origins().chain(self.books.origins()).chain(self.rescue.origins());
        if self.contexts.collect_garbage(in_use, &mut self.probes, now_ns) {
            memory::trim();
        }
        self.sweep_cost_ns = clock::thread_cpu_ns() - cpu_ns;
        Ok(())
    }

    /// Moves credit from processes to label sets. With `force`, waits for no better name.
    fn post(&mut self, force: bool) {
        self.contexts.maintain(&self.probes, clock::now_ns());
        self.books.post(&mut self.processes.postings, &mut self.contexts, &self.probes, force);
    }

    /// Gives the workers up to `patience_ns` to name what has been seen so far.
    fn finish_naming(&mut self, patience_ns: u64) {
        let deadline_ns = clock::now_ns() + patience_ns;
        while self.contexts.is_waiting() && clock::now_ns() < deadline_ns {
            self.inbox.wait(&self.probes.ring, 10 * MS);
            self.drain(false);
            while let Some(message) = self.inbox.next() {
                self.serve(message);
            }
            self.post(false);
            if !self.contexts.awaits_cmdlines() {
                break;
            }
        }
        // Naming a process is also how its service's pressure comes to be watched.
        for (origin, ..) in self.processes.open(0) {
            self.contexts.identity(origin, &self.probes);
        }
    }

    fn snapshot(&mut self, view: View) -> Snapshot {
        let mut snapshot =
            self.books.snapshot(view, &self.processes, &mut self.contexts, &self.probes);
        snapshot.started_ns = self.probes.started_ns;
        snapshot.scoped = !self.options.cgroups.is_empty();
        let losses = self.probes.losses().into_iter().enumerate();
        snapshot.losses.extend(losses.map(|(at, count)| (probe::loss_name(at).into(), count)));
        snapshot.losses.insert("final_missed".into(), self.processes.finals_missed);
        snapshot.collectors.insert("probes".into(), true);
        snapshot.collectors.insert("config".into(), self.config_works);
        snapshot.collectors.insert("sweep".into(), self.sweep_works);
        snapshot
    }

    /// Waits up to `patience_ns` for the final readings of processes that have exited.
    fn stop(&mut self, patience_ns: u64) -> Snapshot {
        let deadline_ns = clock::now_ns() + patience_ns;
        self.drain(true);
        let _ = self.sweep();
        let exited_by_ns = clock::now_ns();
        while self.processes.awaits_finals(exited_by_ns) && clock::now_ns() < deadline_ns {
            thread::sleep(std::time::Duration::from_millis(5));
            self.drain(true);
        }
        self.finish_naming(100 * MS);
        self.processes.close();
        self.post(true);
        self.books.review_requests(&self.processes, &mut self.contexts, &self.probes, true);
        self.snapshot(View::Live { all_fields: true })
    }
}

fn apply(processes: &mut Processes, contexts: &mut Contexts, reading: &Reading, now_ns: u64) {
    if processes.apply(reading, now_ns) && reading.has(flag::ADOPTED) && reading.exit_ns == 0 {
        contexts.adopt(reading, now_ns);
    }
}
