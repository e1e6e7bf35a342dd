//! Adds named usage to the series, the open requests and the rankings of fields.

use super::{
    details::LatestDetails,
    exits::RecentExits,
    keeper::Keeper,
    prepare::Prepare,
    processes::Credit,
    ranking::{Rankings, Users},
    requests::{Member, Requests},
    series::Series,
};
use crate::{
    config::Config,
    model::{Accounts, Fetches, FieldRanking, Identity, Kept, Name, Period, ProcessRow},
};
use observer_common::Outcome;
use std::{cmp::Reverse, sync::Arc};

const LISTED_PROCESSES: usize = 2000;
/// The values of each field in a snapshot, and in an interval of history.
const LISTED_VALUES: usize = 100;
const KEPT_VALUES: usize = 20;

/// What is gathered for history's next interval, besides the series' own rises.
struct Recording {
    keeper: Keeper,
    rankings: Rankings,
    has_oom_kills: bool,
}

#[derive(Default)]
pub struct Ledger {
    pub prepare: Prepare,
    pub requests: Requests,
    pub details: LatestDetails,
    pub exits: RecentExits,
    pub fetches: Fetches,
    config: Arc<Config>,
    field_names: Vec<Name>,
    field_users: Users,
    series: Series,
    rankings: Rankings,
    recording: Option<Recording>,
    /// The heaviest of the running processes, at their last count.
    running: Vec<ProcessRow>,
}

impl Ledger {
    pub fn configure(&mut self, config: Arc<Config>, logs_requests: bool, now_ns: u64) {
        self.requests.configure(config.requests.as_ref().filter(|_| logs_requests), now_ns);
        self.series.configure(config.clone());
        self.prepare.configure(config.clone());
        self.details.end_pause();
        self.field_names = config.field_names();
        self.config = config;
    }

    /// From now on, [`Self::take_interval`] gets all usage, even that of a series that expires.
    pub fn start_recording(&mut self, now_ns: u64) {
        self.series.is_recorded = true;
        self.recording = Some(Recording {
            keeper: Keeper::new(now_ns),
            rankings: Rankings::default(),
            has_oom_kills: false,
        });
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
        self.field_users.note(identity);
        self.rankings.credit(&self.field_names, identity, rise, now_ns);
        if let Some(Recording { keeper, rankings, has_oom_kills }) = &mut self.recording {
            *has_oom_kills |= rise.exits[Outcome::Oom as usize] > 0;
            // An interval is one slice, however long it lasts.
            rankings.credit(&self.field_names, identity, rise, keeper.began_ns);
        }
        if identity.timed {
            self.series.expect_lifetimes(labels);
        }
        let is_in_request = self.requests.is_on() && identity.request_id.is_some();

        let Some(&process) = credit.finished.as_deref() else {
            if is_in_request && credit.process.is_none() {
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
    }

    /// For the process of a credit that has finished.
    pub fn list_finished(&mut self, mut row: ProcessRow) {
        if !self.config.history.args {
            row.args = Arc::default();
        }
        if let Some(recording) = &mut self.recording {
            recording.keeper.offer_finished(&row);
        }
        self.exits.push(row);
    }

    /// Replaces the gauges and the list of running processes.
    pub fn count_running(&mut self, running: impl Iterator<Item = ProcessRow>, now_ns: u64) {
        self.series.clear_running();
        self.running.clear();
        for row in running {
            let details =
                row.identity.detailed.then(|| self.details.of(row.process.key())).flatten();
            self.series.count_running(row.labels(), &row.process, details, now_ns);
            self.running.push(row);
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
        self.exits.forget_readers(now_ns);
    }

    fn fields(&self, rankings: &Rankings, values: usize, now_ns: u64) -> Vec<FieldRanking> {
        let report = |name| rankings.report(name, &self.field_users, values, now_ns);
        self.field_names.iter().map(report).collect()
    }

    pub fn accounts(&self, now_ns: u64) -> Accounts {
        Accounts {
            time_ns: now_ns,
            series_limit: self.config.series.max,
            commands: self.series.report(),
            processes: self.running.clone(),
            exits: self.exits.listed(),
            fields: self.fields(&self.rankings, LISTED_VALUES, now_ns),
            prepare: self.prepare.report(),
        }
    }

    pub fn has_unrecorded_oom_kills(&self) -> bool {
        self.recording.as_ref().is_some_and(|recording| recording.has_oom_kills)
    }

    /// Its part of the interval that ends now, with times on the monotonic clock. `None` unless it
    /// is recording.
    pub fn take_interval(
        &mut self,
        running: impl Iterator<Item = ProcessRow>,
        now_ns: u64,
    ) -> Option<Period> {
        let Recording { keeper, rankings, has_oom_kills } = self.recording.as_mut()?;
        *has_oom_kills = false;
        let (began_ns, rankings) = (keeper.began_ns, std::mem::take(rankings));
        let kept = Kept {
            requests: self.requests.heaviest.take().collect(),
            ..keeper.take(running, now_ns)
        };
        Some(Period {
            commands: self.series.take_rises(),
            fields: self.fields(&rankings, KEPT_VALUES, began_ns),
            kept,
            ..Period::default()
        })
    }
}
