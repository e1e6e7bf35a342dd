//! Naming and the ledger, joined. It touches no probe, file or clock, so a test can run all of it
//! from a list of events.

use crate::{
    config::Config,
    ledger::{Credit, Ledger, Member, OverflowSums, Processes, REPORT_WAIT_NS, SweepFilter},
    model::{
        Accounts, Event, Labels, Limit, Period, ProcessRow, Question, RequestRecord, SECOND_NS,
        Tail,
    },
    naming::{Namer, Owners, Pending},
};
use observer_common::{Command, Key, Origin, Reading, flag};
use std::sync::Arc;

/// Credits that may wait for their names. Past this, they take the best there is.
const MAX_UNNAMED: usize = 16_384;
/// Execs that may wait to be timed as the start of a container.
const MAX_UNTIMED: usize = 8192;
/// Past this much text in all, a long command line is kept only as a digest.
const MAX_TEXT_BYTES: usize = 12 << 20;
/// Sweep early once this many finished processes wait to be forgotten.
const MAX_BACKLOG: usize = 16_384;
const REQUEST_REVIEW_PERIOD_NS: u64 = SECOND_NS / 4;

#[derive(Clone, Copy)]
pub struct Settings {
    pub page_bytes: u64,
    pub max_processes: usize,
    /// Sum requests and ask for details, if the config has `[requests]` and `[details]`.
    pub is_daemon: bool,
    /// Gather intervals for history.
    pub records: bool,
    /// Hand over each process as it finishes.
    pub streams_finished: bool,
}

pub struct Core {
    settings: Settings,
    wants_details: bool,
    namer: Namer,
    owners: Owners,
    processes: Processes,
    overflow: OverflowSums,
    ledger: Ledger,
    unnamed: Vec<Credit>,
    /// Each with the time of its exec.
    untimed: Vec<(Origin, u64)>,
    finished: Vec<ProcessRow>,
    requests_reviewed_ns: u64,
}

/// What goes in.
impl Core {
    pub fn new(config: Arc<Config>, settings: Settings, now_ns: u64) -> Self {
        // `events --args` shows command lines, and is not the daemon.
        let max_text_bytes = MAX_TEXT_BYTES * if settings.streams_finished { 8 } else { 1 };
        let mut ledger = Ledger::default();
        ledger.configure(config.clone(), settings.is_daemon, now_ns);
        if settings.records {
            ledger.start_recording(now_ns);
        }
        Self {
            settings,
            wants_details: settings.is_daemon && config.details.is_some(),
            namer: Namer::new(config, max_text_bytes, now_ns),
            owners: Owners::default(),
            processes: Processes::new(settings.page_bytes, settings.max_processes),
            overflow: OverflowSums::new(settings.page_bytes),
            ledger,
            unnamed: Vec::new(),
            untimed: Vec::new(),
            finished: Vec::new(),
            requests_reviewed_ns: 0,
        }
    }

    /// Counters are kept.
    pub fn configure(&mut self, config: Arc<Config>, now_ns: u64) {
        self.ledger.configure(config.clone(), self.settings.is_daemon, now_ns);
        self.wants_details = self.settings.is_daemon && config.details.is_some();
        self.namer.configure(config);
    }

    pub fn apply(&mut self, event: Event, now_ns: u64) {
        match event {
            Event::Reading(reading) => self.apply_reading(&reading, now_ns),
            Event::Freed(reading) => {
                if self.processes.apply_freed(&reading, now_ns) {
                    self.namer.meet(&reading.origin);
                }
            }
            Event::Exec { command, line } => {
                self.namer.exec(&command, line);
                self.owners.note_exec(&command.origin);
                self.time_exec(&command);
            }
            Event::LastTitle { key, context, title } => {
                self.namer.titles.take_last(key, context, title, now_ns);
            }
            Event::Title { key, title } => self.namer.titles.take_answer(key, title),
            Event::CgroupCreated { id, time_ns, path } => {
                let cgroup = self.namer.cgroup_created(id, &path, now_ns);
                let is_own = |(_, len): &(&str, usize)| *len == path.len();
                if let Some((group, _)) = cgroup.pod_or_container().filter(is_own) {
                    self.ledger.prepare.note_created(group, time_ns);
                }
            }
            Event::Overflow { origin, sum, is_removed } => {
                self.namer.meet(&origin);
                self.processes.credits.extend(self.overflow.apply(origin, &sum, is_removed));
            }
            Event::SweepEnded { began_ns, later_runtimes_ns } => {
                self.processes.raise_runtimes(|key| later_runtimes_ns.get(&key).copied());
                self.processes.settle_all(began_ns, now_ns);
                self.advance(now_ns);
                let unnamed = self.unnamed.iter().filter_map(|credit| Some(credit.process?.key));
                self.namer.titles.keep_only(self.processes.keys().chain(unnamed), began_ns);
                self.ledger.maintain(now_ns);
                self.ask_for_details(now_ns);
                if self.namer.is_collection_due(now_ns) {
                    self.namer.questions.push_back(Question::StoredCgroups);
                }
            }
            Event::Sampled(origin) => self.namer.meet(&origin),
            Event::Fetched(fetches) => self.ledger.fetches = fetches,
            Event::CgroupPath { id, path } => self.namer.take_cgroup_path(id, path.as_deref()),
            Event::StoredCgroups(stored) => self.collect_garbage(&stored, now_ns),
            Event::CommandLine { context, line } => self.namer.take_command_line(context, line),
            Event::ContainerName { key, lookup } => {
                self.namer.take_container_name(&key, lookup, now_ns);
            }
            Event::Details { by_process, next_ns } => {
                self.ledger.details.take_answer(by_process, next_ns);
            }
            Event::Refused(Question::Details { .. }) => self.ledger.details.take_refusal(),
            Event::Refused(Question::WatchCgroup(cgroup, _)) => self.owners.take_refusal(cgroup),
            Event::Refused(question) => self.namer.take_refusal(&question, now_ns),
        }
    }

    fn apply_reading(&mut self, reading: &Reading, now_ns: u64) {
        if self.processes.apply(reading, now_ns) {
            self.namer.meet(&reading.origin);
            if reading.has(flag::ADOPTED) && reading.exit_ns == 0 {
                self.namer.adopt(reading, now_ns);
            }
        }
    }

    fn time_exec(&mut self, command: &Command) {
        if command.at_exec != 0
            && self.ledger.prepare.is_timing()
            && Limit::PrepareTable.allows(self.untimed.len() < MAX_UNTIMED)
        {
            self.untimed.push((command.origin, command.time_ns));
        }
    }

    fn ask_for_details(&mut self, now_ns: u64) {
        if !self.wants_details {
            return;
        }
        let selected = self.processes.open(now_ns).filter(|(origin, _, is_running)| {
            *is_running && self.namer.identity(origin).is_ok_and(|identity| identity.detailed)
        });
        let question = self.ledger.details.ask(selected.map(|(_, it, _)| it.key()), now_ns);
        self.namer.questions.extend(question);
    }

    fn collect_garbage(&mut self, stored_cgroups: &[u64], now_ns: u64) {
        let in_use = (self.processes.origins().chain(self.overflow.origins()))
            .chain(self.unnamed.iter().map(|credit| &credit.origin))
            .chain(self.untimed.iter().map(|(origin, _)| origin));
        self.namer.collect_garbage(in_use, stored_cgroups, now_ns);
        self.owners.collect_garbage();
    }

    /// Adds the credit whose names have come to the totals.
    pub fn advance(&mut self, now_ns: u64) {
        self.namer.advance(now_ns);
        self.owners.advance(&mut self.namer);
        self.add_credits(MAX_UNNAMED, now_ns);
        self.untimed.retain(|(origin, exec_ns)| {
            let Ok(start) = self.namer.container_start(origin) else { return true };
            start.inspect(|start| self.ledger.prepare.note_start(start, *exec_ns, now_ns));
            false
        });
    }

    /// Up to `max_unnamed` credits whose names are on their way are left for later.
    fn add_credits(&mut self, max_unnamed: usize, now_ns: u64) {
        let Self { namer, owners, ledger, unnamed, .. } = self;
        for credit in std::mem::take(unnamed).into_iter().chain(self.processes.credits.drain(..)) {
            let origin = &credit.origin;
            let identity = match namer.identity_of(origin, credit.process) {
                Ok(identity) => identity,
                Err(Pending)
                    if max_unnamed > 0
                        && Limit::UnnamedUsage.allows(unnamed.len() < max_unnamed) =>
                {
                    unnamed.push(credit);
                    continue;
                }
                Err(Pending) => namer.best_identity(origin),
            };
            let _ = owners.review(origin, namer);
            ledger.add(&credit, &identity, || namer.is_topmost(origin, &identity), now_ns);
            if let Some(process) = credit.finished {
                let row = namer.describe(origin, *process, identity);
                self.finished.extend(self.settings.streams_finished.then(|| row.clone()));
                ledger.list_finished(row);
            }
        }
        self.processes.credits.shrink_to(1024);
    }

    /// Logs the requests that are over, unless it has just done so.
    pub fn review_requests(&mut self, now_ns: u64) {
        if now_ns >= self.requests_reviewed_ns + REQUEST_REVIEW_PERIOD_NS {
            self.log_requests(false, now_ns);
        }
    }

    fn log_requests(&mut self, all: bool, now_ns: u64) {
        if !self.ledger.requests.is_on() {
            return;
        }
        self.requests_reviewed_ns = now_ns;
        let members = self.processes.open(now_ns).filter_map(|(origin, process, _)| {
            self.namer.identity(origin).ok().filter(|it| it.request_id.is_some())?;
            let identity = self.namer.identity_of(origin, Some(process.sighting())).ok()?;
            Some(Member { is_topmost: self.namer.is_topmost(origin, &identity), identity, process })
        });
        self.ledger.requests.review(members.collect(), now_ns, all);
    }

    /// Credits all that has been read so far, and counts the running processes.
    pub fn catch_up(&mut self, now_ns: u64) {
        self.processes.settle_exits();
        self.advance(now_ns);
        let running = self.processes.open(now_ns).filter(|(.., is_running)| *is_running);
        let named = running.filter_map(|(origin, process, _)| {
            let identity = self.namer.identity_of(origin, Some(process.sighting())).ok()?;
            let _ = self.owners.review(origin, &mut self.namer);
            Some(self.namer.describe(origin, process, identity))
        });
        self.ledger.count_running(named, now_ns);
        self.ask_for_details(now_ns);
    }

    /// Credits and logs all that is known, for the last time, under the best names there are.
    pub fn close(&mut self, now_ns: u64) {
        self.processes.close();
        self.advance(now_ns);
        self.add_credits(0, now_ns);
        self.log_requests(true, now_ns);
        self.catch_up(now_ns);
    }
}

/// What comes out.
impl Core {
    pub fn next_question(&mut self) -> Option<Question> {
        self.namer.questions.pop_front()
    }

    pub fn take_finished(&mut self) -> Vec<ProcessRow> {
        std::mem::take(&mut self.finished)
    }

    pub fn take_requests(&mut self) -> Vec<RequestRecord> {
        std::mem::take(&mut self.ledger.requests.records)
    }

    /// The labels that credit from `origin` gets. While that credit would wait for its name there
    /// are none, unless `may_guess`.
    pub fn labels(&mut self, origin: &Origin, may_guess: bool) -> Option<Arc<Labels>> {
        let identity = self.namer.identity(origin).ok();
        let identity = identity.or_else(|| may_guess.then(|| self.namer.best_identity(origin)))?;
        Some(identity.labels.clone())
    }

    /// As of the last [`Self::catch_up`].
    pub fn accounts(&self, now_ns: u64) -> Accounts {
        self.ledger.accounts(now_ns)
    }

    /// The ledger's part of the interval of history that ends now. Call it after [`Self::catch_up`].
    pub fn take_interval(&mut self, now_ns: u64) -> Option<Period> {
        let running = self.processes.open(now_ns).filter(|(.., is_running)| *is_running);
        let named = running.filter_map(|(origin, process, _)| {
            let identity = self.namer.identity_of(origin, Some(process.sighting())).ok()?;
            Some(self.namer.describe(origin, process, identity))
        });
        self.ledger.take_interval(named, now_ns)
    }

    pub fn has_unrecorded_oom_kills(&self) -> bool {
        self.ledger.has_unrecorded_oom_kills()
    }

    /// The processes that have finished since the first `seen`.
    pub fn tail(&mut self, seen: Option<u64>, now_ns: u64) -> Tail {
        self.ledger.exits.tail(seen, now_ns)
    }

    /// Processes that were closed without a final reading.
    pub fn finals_missed(&self) -> u64 {
        self.processes.finals_missed
    }

    /// `None` unless it reads details.
    pub fn details_work(&self) -> Option<bool> {
        self.wants_details.then(|| self.ledger.details.are_complete())
    }

    pub fn requests_closed_early(&self) -> u64 {
        self.ledger.requests.closed_early
    }
}

/// What it needs of the loop.
impl Core {
    /// Says of each process in a sweep whether its reading is worth keeping until the sweep ends.
    pub fn admits(&self, filter: &mut SweepFilter, key: &Key) -> bool {
        self.processes.admits(filter, key)
    }

    /// The processes that had exited by `time_ns`, and whose final reading is still to come.
    pub fn awaiting_final(&self, time_ns: u64) -> impl Iterator<Item = Key> {
        let exited = self.processes.awaiting_final().filter(move |it| it.exit_ns <= time_ns);
        exited.map(|reading| reading.key)
    }

    pub fn awaits_procfs(&self) -> bool {
        self.namer.awaits_procfs()
    }

    /// Whether someone is waiting for each process as it finishes.
    fn is_streaming(&self) -> bool {
        self.settings.streams_finished
            || self.ledger.requests.has_open()
            || self.ledger.exits.is_tailed()
    }

    /// Whether it should advance often: a log is streaming, a name is awaited, or the probes must
    /// soon be told of a new command whose titles they are to read.
    pub fn is_busy(&self) -> bool {
        self.is_streaming() || self.namer.is_waiting() || self.namer.reads_titles()
    }

    /// Whether it needs a sweep by `soon_ns`, ahead of the regular one.
    pub fn wants_sweep(&self, last_sweep_ns: u64, now_ns: u64, soon_ns: u64) -> bool {
        // Only sweeps can tell that a final reading is not coming.
        let overdue_ns = now_ns.saturating_sub(REPORT_WAIT_NS);
        self.processes.backlog() > MAX_BACKLOG
            || self.namer.is_overgrown()
            || self.ledger.requests.next_partial_ns.is_some_and(|at| at <= soon_ns)
            || self.is_streaming()
                && last_sweep_ns < overdue_ns
                && self.awaiting_final(overdue_ns).next().is_some()
    }

    /// Whether it needs one at once, whatever that costs, to stay within its memory.
    pub fn needs_sweep_now(&self) -> bool {
        self.namer.needs_collection_now()
    }
}

#[cfg(test)]
mod tests;
