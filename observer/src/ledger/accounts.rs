//! Adds named usage to the series, the open requests and the rankings of fields.

use super::{
    details::LatestDetails,
    prepare::Prepare,
    processes::Credit,
    ranking::Rankings,
    requests::{Member, Requests},
    series::Series,
};
use crate::{
    config::Config,
    model::{Accounts, Fetches, Identity, Process, ProcessRow},
};
use std::{cmp::Reverse, collections::VecDeque, sync::Arc};

const RECENT_EXITS: usize = 200;
const LISTED_PROCESSES: usize = 2000;

#[derive(Default)]
pub struct Ledger {
    pub prepare: Prepare,
    pub requests: Requests,
    pub details: LatestDetails,
    pub fetches: Fetches,
    config: Arc<Config>,
    series: Series,
    rankings: Rankings,
    exits: VecDeque<ProcessRow>,
    /// The heaviest of the running processes, at their last count.
    running: Vec<ProcessRow>,
}

impl Ledger {
    pub fn configure(&mut self, config: Arc<Config>, logs_requests: bool, now_ns: u64) {
        self.requests.configure(config.requests.as_ref().filter(|_| logs_requests), now_ns);
        self.series.configure(config.clone());
        self.prepare.configure(config.clone());
        self.details.end_pause();
        self.config = config;
    }

    /// `is_topmost` is asked only of a process that is part of a request, as for a [`Member`].
    pub fn add(
        &mut self,
        credit: &Credit,
        identity: &Arc<Identity>,
        is_topmost: impl FnOnce() -> bool,
        now_ns: u64,
    ) {
        let Credit { rise, peak_bytes, .. } = credit;
        let labels = &identity.labels;
        self.series.credit(labels, rise, *peak_bytes, now_ns);
        self.series.note_cgroup_owner(identity, now_ns);
        self.rankings.credit(&identity.fields, rise, now_ns);
        if identity.timed {
            self.series.expect_lifetimes(labels);
        }
        let is_in_request = self.requests.is_on() && identity.request_id.is_some();

        let Some(&process) = credit.finished.as_deref() else {
            if is_in_request && credit.is_sum {
                self.requests.add_sum(identity, rise, *peak_bytes, is_topmost(), now_ns);
            }
            return;
        };
        if is_in_request {
            let member = Member { identity: identity.clone(), process, is_topmost: is_topmost() };
            self.requests.add_finished(&member, now_ns);
        }
        if identity.timed {
            self.series.observe_lifetime(labels, process.usage.real_ns, now_ns);
        }
        if self.exits.len() == RECENT_EXITS {
            self.exits.pop_front();
        }
        self.exits.push_back(ProcessRow { labels: labels.clone(), process });
    }

    /// Replaces the gauges and the list of running processes.
    pub fn count_running(
        &mut self,
        running: impl Iterator<Item = (Arc<Identity>, Process)>,
        now_ns: u64,
    ) {
        self.series.clear_running();
        self.running.clear();
        for (identity, process) in running {
            let labels = identity.labels.clone();
            let details = identity.detailed.then(|| self.details.of(process.key())).flatten();
            self.series.count_running(&labels, &process, details, now_ns);
            self.running.push(ProcessRow { labels, process });
            if self.running.len() == 2 * LISTED_PROCESSES {
                self.keep_heaviest();
            }
        }
        self.keep_heaviest();
    }

    fn keep_heaviest(&mut self) {
        self.running.sort_by_cached_key(|row| Reverse(row.process.usage.cpu_ns()));
        self.running.truncate(LISTED_PROCESSES);
    }

    /// Expires what is idle. Call it after each sweep.
    pub fn maintain(&mut self, now_ns: u64) {
        self.series.maintain(&self.fetches, now_ns);
        self.prepare.expire(&self.fetches, now_ns);
    }

    pub fn accounts(&self, now_ns: u64) -> Accounts {
        let fields = self.config.fields.iter().map(toml::Spanned::get_ref);
        Accounts {
            time_ns: now_ns,
            series_limit: self.config.series.max,
            commands: self.series.report(),
            processes: self.running.clone(),
            exits: self.exits.iter().cloned().collect(),
            fields: fields.map(|it| self.rankings.report(&it.name.0, it.serve, now_ns)).collect(),
            prepare: self.prepare.report(),
        }
    }
}
