//! Hands named credit to all that keep account of it, and reports what they hold.

use super::{contexts::Contexts, handle::View, prepare::Prepare};
use crate::{
    config::Config,
    host::clock,
    ledger::{Posting, Processes, Rankings, Series},
    limits::Limit,
    model::{Finished, Identity, Labels, Name, OTHER, SECOND_NS, Service},
    probe::Probes,
    requests::{Member, Output, RequestLog},
    snapshot::{ProcessRow, Snapshot},
};
use anyhow::Result;
use observer_common::Origin;
use std::{
    collections::{BTreeMap, VecDeque},
    sync::{Arc, mpsc::SyncSender},
};

/// Postings that may wait for a name. Past this, they take the best there is.
const MAX_DEFERRED: usize = 16_384;
const RECENT_EXITS: usize = 200;
const LISTED_PROCESSES: usize = 2000;
const REVIEW_PERIOD_NS: u64 = SECOND_NS / 4;

#[derive(Default)]
pub struct Books {
    config: Arc<Config>,
    series: Series,
    rankings: Rankings,
    pub prepare: Prepare,
    /// `None` outside the daemon.
    requests: Option<RequestLog>,
    reviewed_ns: u64,
    finished: Option<SyncSender<Finished>>,
    exits: VecDeque<ProcessRow>,
    deferred: Vec<Posting>,
    losses: BTreeMap<Name, u64>,
}

impl Books {
    pub fn new(
        config: Arc<Config>,
        requests: Option<RequestLog>,
        finished: Option<SyncSender<Finished>>,
    ) -> Self {
        let losses = [("bad_record".into(), 0)].into();
        let mut books = Self { requests, finished, losses, ..Self::default() };
        books.adopt(config);
        books
    }

    fn adopt(&mut self, config: Arc<Config>) {
        self.series.configure(config.clone());
        self.prepare.config = config.clone();
        self.config = config;
    }

    pub fn configure(&mut self, config: Arc<Config>, log: Option<Result<Output>>) -> Result<()> {
        if let Some(requests) = &mut self.requests {
            requests.configure(&config, log)?;
        }
        self.adopt(config);
        Ok(())
    }

    /// Whether someone is waiting for each process as it finishes.
    pub fn is_streaming(&self) -> bool {
        self.finished.is_some() || self.requests.as_ref().is_some_and(RequestLog::has_open)
    }

    /// Whether a running request is to be logged as partial by `time_ns`.
    pub fn has_partial_due(&self, time_ns: u64) -> bool {
        self.requests.as_ref().and_then(|log| log.next_partial_ns).is_some_and(|at| at <= time_ns)
    }

    pub fn lose(&mut self, reason: &str) {
        *self.losses.entry(reason.into()).or_default() += 1;
    }

    /// Takes `postings`. Those whose names are on their way wait, unless `force` is set.
    pub fn post(
        &mut self,
        postings: &mut Vec<Posting>,
        contexts: &mut Contexts,
        probes: &Probes,
        force: bool,
    ) {
        let now_ns = clock::now_ns();
        for posting in std::mem::take(&mut self.deferred).into_iter().chain(postings.drain(..)) {
            let identity = if posting.origin == Origin::default() {
                // The kernel's catch-all.
                let labels = Labels {
                    service: Service::named(OTHER),
                    cmd: OTHER.into(),
                    ..Labels::default()
                };
                Some(Arc::new(Identity { labels: Arc::new(labels), ..Identity::default() }))
            } else {
                contexts.identity(&posting.origin, probes).or_else(|| {
                    let waits =
                        !force && Limit::UnnamedUsage.allows(self.deferred.len() < MAX_DEFERRED);
                    (!waits).then(|| contexts.identity_now(&posting.origin, probes))
                })
            };
            match identity {
                Some(identity) => self.enter(&posting, identity, contexts, probes, now_ns),
                None => self.deferred.push(posting),
            }
        }
        postings.shrink_to(4096);
        self.prepare.settle(contexts, probes, now_ns);
    }

    fn enter(
        &mut self,
        posting: &Posting,
        identity: Arc<Identity>,
        contexts: &mut Contexts,
        probes: &Probes,
        now_ns: u64,
    ) {
        let labels = &identity.labels;
        self.series.credit(labels, &posting.credit, posting.peak_bytes, now_ns);
        self.rankings.credit(&identity.fields, &posting.credit, now_ns);
        if identity.timed {
            self.series.expect_lifetimes(labels);
        }
        if let Some(requests) = self.requests.as_mut().filter(|_| identity.request_id.is_some()) {
            let is_topmost = is_topmost(&posting.origin, &identity, contexts, probes);
            if posting.is_sum {
                requests.add_sum(
                    &identity,
                    &posting.credit,
                    posting.peak_bytes,
                    is_topmost,
                    now_ns,
                );
            } else if let Some(&process) = posting.finished.as_deref() {
                requests.add_finished(
                    &Member { identity: identity.clone(), process, is_topmost },
                    now_ns,
                );
            }
        }

        let Some(&process) = posting.finished.as_deref() else { return };
        if identity.timed {
            self.series.observe_lifetime(labels, process.usage.real_ns, now_ns);
        }
        if self.exits.len() == RECENT_EXITS {
            self.exits.pop_front();
        }
        self.exits.push_back(ProcessRow { labels: labels.clone(), process });
        if let Some(stream) = &self.finished {
            let parent = contexts.known_lineage(posting.origin.parent_context);
            let parent_cmd = parent.map(|parent| parent.cmd.clone()).unwrap_or_default();
            let args = contexts.facts(posting.origin.context).map(|facts| facts.args.clone());
            let finished =
                Finished { process, identity, parent_cmd, args: args.unwrap_or_default() };
            if stream.try_send(finished).is_err() {
                self.lose("slow_reader");
            }
        }
    }

    /// Logs the requests that are over; at the `end`, all of them.
    pub fn review_requests(
        &mut self,
        processes: &Processes,
        contexts: &mut Contexts,
        probes: &Probes,
        end: bool,
    ) {
        let now_ns = clock::now_ns();
        let due = end || now_ns >= self.reviewed_ns + REVIEW_PERIOD_NS;
        let Some(requests) = self.requests.as_mut().filter(|requests| due && requests.is_on())
        else {
            return;
        };
        self.reviewed_ns = now_ns;
        let members = processes.open(now_ns).filter_map(|(origin, process, _)| {
            let identity = contexts
                .identity(origin, probes)
                .filter(|identity| identity.request_id.is_some())?;
            Some(Member {
                is_topmost: is_topmost(origin, &identity, contexts, probes),
                identity,
                process,
            })
        });
        requests.review(members.collect(), now_ns, end);
    }

    /// Call it after each sweep.
    pub fn maintain(&mut self, now_ns: u64) {
        self.series.maintain(now_ns);
        self.prepare.expire(&self.series.readers, now_ns);
    }

    pub fn origins(&self) -> impl Iterator<Item = &Origin> {
        self.deferred.iter().map(|posting| &posting.origin).chain(self.prepare.origins())
    }

    pub fn snapshot(
        &mut self,
        view: View,
        processes: &Processes,
        contexts: &mut Contexts,
        probes: &Probes,
    ) -> Snapshot {
        let now_ns = clock::now_ns();
        let mut snapshot = Snapshot {
            time_ns: now_ns,
            unix_time_ns: clock::unix_ns(now_ns),
            series_limit: self.config.series.max,
            losses: self.losses.clone(),
            ..Snapshot::default()
        };
        for (origin, process, _) in processes.open(now_ns).filter(|(.., running)| *running) {
            let Some(identity) = contexts.identity(origin, probes) else { continue };
            self.series.count_running(&identity.labels, process.resident_bytes, now_ns);
            if matches!(view, View::Live { .. }) {
                snapshot.processes.push(ProcessRow { labels: identity.labels.clone(), process });
                if snapshot.processes.len() == 2 * LISTED_PROCESSES {
                    keep_heaviest(&mut snapshot.processes);
                }
            }
        }
        let reader = match view {
            View::Metrics(reader) => Some(reader),
            View::Live { all_fields } => {
                keep_heaviest(&mut snapshot.processes);
                snapshot.exits = self.exits.iter().cloned().collect();
                let fields = self.config.fields.iter().map(toml::Spanned::get_ref);
                let shown = fields.filter(|field| all_fields || field.serve);
                snapshot.fields =
                    shown.map(|field| self.rankings.report(&field.name.0, now_ns)).collect();
                None
            }
        };
        (snapshot.commands, snapshot.new_after_ns) = self.series.report(reader, now_ns);
        snapshot.prepare = self.prepare.report(snapshot.new_after_ns);
        if let Some(requests) = &self.requests {
            requests.report(&mut snapshot);
        }
        snapshot
    }
}

fn keep_heaviest(processes: &mut Vec<ProcessRow>) {
    processes.sort_unstable_by_key(|row| std::cmp::Reverse(row.process.usage.cpu_ns()));
    processes.truncate(LISTED_PROCESSES);
}

/// Whether its parent is outside its line of the log, so that its lifetime is not part of another's.
fn is_topmost(
    origin: &Origin,
    identity: &Identity,
    contexts: &mut Contexts,
    probes: &Probes,
) -> bool {
    let parent = origin.parent_context;
    let name = |identity: &Identity| identity.labels.service.service_name.clone();
    !contexts.known_lineage(parent).is_some_and(|parent| parent.shares_request_with(identity))
        || contexts.last_identity(parent, probes).is_some_and(|it| name(&it) != name(identity))
}
