//! Totals by label set, within the series limit. Usage past the limit is summed, never dropped.
//!
//! Label sets fill 80% of the limit as they come. Past that, credit goes to a bucket: the row with
//! `cmd="other"` in the same service. Buckets have another 10%. A command that proves heavy in its
//! bucket is promoted to a row of its own, in the last 10%.

use crate::{
    config::Config,
    model::{
        CommandRow, Details, Fetches, Histogram, Identity, Labels, Limit, Name, OTHER, Process,
        SECOND_NS, Totals, nanos,
    },
};
use foldhash::HashMap;
use std::{borrow::Cow, sync::Arc};

/// The CPU time that earns a series of its own while the reserve is empty. It doubles with each
/// sixth of the reserve that is taken, so that there is always room for something heavier.
const PROMOTION_NS: u64 = SECOND_NS / 10;
/// Commands in `other` whose weight is followed.
const MAX_CANDIDATES: usize = 2048;
/// Weights halve, and peaks age by one slot, this often.
const PERIOD_NS: u64 = 60 * SECOND_NS;
const PEAK_PERIODS: usize = 5;
/// Rows that may come and go within one interval of history. Further ones are `other` there.
const MAX_EXPIRED: usize = 2048;
/// The most owners of cgroups that a row names.
const MAX_RUNS_IN: usize = 4;
/// It forgets one in which it has not run for this long, while it has run elsewhere.
const RUNS_IN_NS: u64 = 20 * SECOND_NS;

#[derive(Default)]
struct Row {
    totals: Totals,
    /// The part of `totals` that history has had, and the largest peak since.
    recorded: Totals,
    unrecorded_peak_bytes: u64,
    durations: Option<Histogram>,
    /// The latest period first.
    peak_bytes: [u64; PEAK_PERIODS],
    /// Recent CPU time.
    weight_ns: u64,
    born_ns: u64,
    changed_ns: u64,
    /// It takes no more credit, and goes once its last value has been fetched.
    retired: bool,
    /// In order, each with when a process was last seen there.
    runs_in: Vec<(Name, u64)>,
    running: Running,
}

/// The sum of a row's running processes.
#[derive(Default)]
struct Running {
    processes: u64,
    threads: u64,
    blocked_threads: u64,
    resident_bytes: u64,
    details: Option<Details>,
}

#[derive(Default)]
pub struct Series {
    /// History takes its rises.
    pub is_recorded: bool,
    /// The rises that history has yet to take from rows that have gone, with their peaks.
    expired: HashMap<Arc<Labels>, (Totals, u64)>,
    rows: HashMap<Arc<Labels>, Row>,
    /// How many rows have each value of each `[[label]]`.
    values: HashMap<Name, HashMap<Name, usize>>,
    candidates: HashMap<Arc<Labels>, u64>,
    /// Rows with `cmd="other"` in a service.
    service_buckets: usize,
    period_began_ns: u64,
    config: Arc<Config>,
}

fn is_service_bucket(labels: &Labels) -> bool {
    *labels.cmd == *OTHER && *labels.service.service_name != *OTHER
}

impl Series {
    pub fn configure(&mut self, config: Arc<Config>) {
        self.config = config;
        self.rows.values_mut().for_each(|row| row.runs_in.clear());
    }

    /// Slots for each of the two reserves.
    fn reserve(&self) -> usize {
        self.config.series.max.div_ceil(10).min((self.config.series.max - 2) / 2)
    }

    /// Slots that any label set may take. One more is kept for `service_name="other"`.
    fn open_slots(&self) -> usize {
        self.config.series.max - 2 * self.reserve() - 1
    }

    /// Rows that are not buckets.
    fn own_rows(&self) -> usize {
        let last_resort = self.rows.contains_key(&Labels::other());
        self.rows.len() - self.service_buckets - usize::from(last_resort)
    }

    pub fn credit(&mut self, labels: &Arc<Labels>, credit: &Totals, peak_bytes: u64, now_ns: u64) {
        self.update(labels, credit.cpu_ns(), now_ns, |row| {
            row.totals.add(credit);
            row.weight_ns += credit.cpu_ns();
            row.peak_bytes[0] = row.peak_bytes[0].max(peak_bytes);
            row.unrecorded_peak_bytes = row.unrecorded_peak_bytes.max(peak_bytes);
        });
    }

    pub fn observe_lifetime(&mut self, labels: &Arc<Labels>, lifetime_ns: u64, now_ns: u64) {
        let config = self.config.clone();
        let Some(histogram) = &config.histogram.duration else { return };
        self.update(labels, 0, now_ns, |row| {
            Histogram::observe(&mut row.durations, &histogram.buckets.0, lifetime_ns);
        });
    }

    /// Gives a label set an empty histogram, so that its first observation is a rise.
    pub fn expect_lifetimes(&mut self, labels: &Arc<Labels>) {
        if let (Some(row), Some(histogram)) =
            (self.rows.get_mut(labels), &self.config.histogram.duration)
        {
            row.durations.get_or_insert_with(|| Histogram::new(histogram.buckets.0.clone()));
        }
    }

    /// Remembers whose cgroup a process of an existing row runs in.
    pub fn note_cgroup_owner(&mut self, identity: &Identity, now_ns: u64) {
        let Some(owner) = &identity.runs_in else { return };
        let Some(Row { runs_in, .. }) = self.rows.get_mut(&identity.labels) else { return };
        match runs_in.binary_search_by_key(&owner, |(name, _)| name) {
            Ok(at) => runs_in[at].1 = now_ns,
            Err(at) if runs_in.len() < MAX_RUNS_IN => runs_in.insert(at, (owner.clone(), now_ns)),
            Err(_) => {}
        }
    }

    /// Starts a new count of the running processes.
    pub fn clear_running(&mut self) {
        self.rows.values_mut().for_each(|row| row.running = Running::default());
    }

    pub fn count_running(
        &mut self,
        labels: &Arc<Labels>,
        process: &Process,
        details: Option<Details>,
        now_ns: u64,
    ) {
        self.update(labels, 0, now_ns, |Row { running, .. }| {
            running.processes += 1;
            running.threads += u64::from(process.threads);
            running.blocked_threads += u64::from(process.blocked_threads);
            running.resident_bytes += process.resident_bytes;
            running.details = running.details.into_iter().chain(details).reduce(Details::plus);
        });
    }

    fn update(
        &mut self,
        labels: &Arc<Labels>,
        cpu_ns: u64,
        now_ns: u64,
        change: impl FnOnce(&mut Row),
    ) {
        let row = match self.rows.get_mut(labels) {
            Some(row) if !row.retired => row,
            _ => {
                let labels = self.route(labels, cpu_ns);
                self.open_row(labels, now_ns)
            }
        };
        row.changed_ns = now_ns;
        change(row);
    }

    fn open_row(&mut self, labels: Arc<Labels>, now_ns: u64) -> &mut Row {
        if !self.rows.contains_key(&labels) {
            self.service_buckets += usize::from(is_service_bucket(&labels));
            for (name, value) in &labels.extra {
                *self.values.entry(name.clone()).or_default().entry(value.clone()).or_default() +=
                    1;
            }
        }
        let row =
            self.rows.entry(labels).or_insert_with(|| Row { born_ns: now_ns, ..Row::default() });
        row.retired = false;
        row
    }

    /// Where credit goes for a label set that has no open row.
    fn route(&mut self, labels: &Arc<Labels>, cpu_ns: u64) -> Arc<Labels> {
        let labels = match self.with_values_capped(labels) {
            Cow::Borrowed(_) => labels.clone(),
            Cow::Owned(capped) => Arc::new(capped),
        };
        let known = self.rows.get(&labels).map(|row| row.retired);
        // The last slot is the last resort's, even if a reload has lowered the limit.
        let has_room = self.own_rows() + self.service_buckets + 1 < self.config.series.max;
        if known == Some(false) || has_room && self.own_rows() < self.open_slots() {
            return labels;
        }
        if self.weigh(&labels, cpu_ns) >= self.promotion_ns()
            && (known.is_some() || has_room && self.own_rows() < self.open_slots() + self.reserve())
        {
            self.candidates.remove(&labels);
            return labels;
        }
        Limit::LabelSets.hit();
        let in_service = Labels::other_in(labels.service.clone());
        let fits = has_room && self.service_buckets < self.reserve();
        Arc::new(if fits || self.rows.contains_key(&in_service) {
            in_service
        } else {
            Labels::other()
        })
    }

    /// Replaces values past a label's `max_values` with `other`.
    fn with_values_capped<'a>(&self, labels: &'a Labels) -> Cow<'a, Labels> {
        let mut capped = Cow::Borrowed(labels);
        for (name, value) in &labels.extra {
            if let Some(known) = self.values.get(name)
                && !known.contains_key(value)
                && known.len() - usize::from(known.contains_key(OTHER))
                    >= self.config.max_values(name)
            {
                capped.to_mut().extra.insert(name.clone(), OTHER.into());
            }
        }
        capped
    }

    fn promotion_ns(&self) -> u64 {
        let taken = self.own_rows().saturating_sub(self.open_slots());
        PROMOTION_NS << (6 * taken / self.reserve().max(1)).min(6)
    }

    /// Adds to the recent CPU time of a label set that is in `other`, and returns it.
    fn weigh(&mut self, labels: &Arc<Labels>, cpu_ns: u64) -> u64 {
        if self.candidates.len() >= MAX_CANDIDATES {
            super::ranking::keep_heavier_half(&mut self.candidates);
        }
        let weight_ns = self.candidates.entry(labels.clone()).or_default();
        *weight_ns += cpu_ns;
        *weight_ns
    }

    /// Expires idle rows and makes room for promotions. Call it after each sweep, which has
    /// credited time to every row with a live process.
    pub fn maintain(&mut self, fetches: &Fetches, now_ns: u64) {
        if now_ns >= self.period_began_ns + PERIOD_NS {
            self.period_began_ns = now_ns;
            self.candidates.values_mut().for_each(|weight_ns| *weight_ns /= 2);
            self.candidates.retain(|_, weight_ns| *weight_ns > 0);
            for row in self.rows.values_mut() {
                row.weight_ns /= 2;
                if !self.config.series.keeps_peaks {
                    row.peak_bytes.rotate_right(1);
                    row.peak_bytes[0] = 0;
                }
            }
        }

        let retired = self.rows.values().filter(|row| row.retired).count();
        let wanted = self.open_slots() + self.reserve() / 2;
        let excess = self.own_rows().saturating_sub(retired + wanted);
        if excess > 0 {
            let open =
                self.rows.iter_mut().filter(|(labels, row)| *labels.cmd != *OTHER && !row.retired);
            let mut open: Vec<&mut Row> = open.map(|(_, row)| row).collect();
            open.sort_unstable_by_key(|row| (row.weight_ns, row.changed_ns));
            open.into_iter().take(excess).for_each(|row| row.retired = true);
        }

        let expire_after_ns = nanos(self.config.series.expire_after);
        self.rows.retain(|labels, row| {
            row.runs_in.retain(|(_, seen_ns)| seen_ns + RUNS_IN_NS >= row.changed_ns);
            let idle = row.changed_ns < now_ns && now_ns - row.changed_ns >= expire_after_ns;
            let goes =
                (idle || row.retired) && fetches.have_seen(row.born_ns, row.changed_ns, now_ns);
            if goes && self.is_recorded && row.recorded != row.totals {
                let fits = Limit::LabelSets.allows(self.expired.len() < MAX_EXPIRED);
                let labels = if fits { labels.clone() } else { Labels::other().into() };
                let (rise, peak_bytes) = self.expired.entry(labels).or_default();
                rise.add(&row.totals.since(&row.recorded));
                *peak_bytes = row.unrecorded_peak_bytes.max(*peak_bytes);
            }
            if goes {
                self.service_buckets -= usize::from(is_service_bucket(labels));
                for (name, value) in &labels.extra {
                    let known = self.values.entry(name.clone()).or_default();
                    known.entry(value.clone()).and_modify(|rows| *rows -= 1);
                    known.retain(|_, rows| *rows > 0);
                }
            }
            !goes
        });
    }

    pub fn report(&self) -> Vec<CommandRow> {
        let bounds = self.config.histogram.duration.as_ref().map(|timing| &timing.buckets.0);
        let rows = self.rows.iter().map(|(labels, row)| {
            let durations = row.durations.as_ref().zip(bounds);
            CommandRow {
                born_ns: row.born_ns,
                totals: row.totals,
                max_rss_bytes: row.peak_bytes.into_iter().max().filter(|bytes| *bytes > 0),
                durations: durations.map(|(durations, bounds)| durations.under(bounds.clone())),
                ..row.gauges(labels)
            }
        });
        let mut rows: Vec<CommandRow> = rows.collect();
        rows.sort_unstable_by(|a, b| a.labels.cmp(&b.labels));
        rows
    }

    /// The rise since the last call, of each row that has any, or a running process.
    pub fn take_rises(&mut self) -> Vec<CommandRow> {
        let (mut expired, mut rises) = (std::mem::take(&mut self.expired), Vec::new());
        let known = |peak_bytes: u64| Some(peak_bytes).filter(|bytes| *bytes > 0);
        for (labels, row) in &mut self.rows {
            let (mut totals, peak_bytes) = expired.remove(labels).unwrap_or_default();
            totals.add(&row.totals.since(&std::mem::replace(&mut row.recorded, row.totals)));
            let max_rss_bytes =
                known(std::mem::take(&mut row.unrecorded_peak_bytes).max(peak_bytes));
            if totals != Totals::default() || row.running.processes > 0 {
                rises.push(CommandRow { totals, max_rss_bytes, ..row.gauges(labels) });
            }
        }
        rises.extend(expired.into_iter().map(|(labels, (totals, peak_bytes))| CommandRow {
            labels,
            totals,
            max_rss_bytes: known(peak_bytes),
            ..CommandRow::default()
        }));
        rises
    }
}

impl Row {
    fn gauges(&self, labels: &Arc<Labels>) -> CommandRow {
        let Running { processes: running, threads, blocked_threads, resident_bytes, details } =
            self.running;
        CommandRow {
            labels: labels.clone(),
            running,
            threads,
            blocked_threads,
            resident_bytes,
            details,
            runs_in: self.runs_in.iter().map(|(name, _)| name.clone()).collect(),
            ..CommandRow::default()
        }
    }
}

#[cfg(test)]
mod tests;
