//! Sums the processes of each request, and decides when it is logged.

use super::{heaviest::Heaviest, shortlist::Shortlist};
use crate::{
    config,
    model::{
        Cost, Identity, Process, Request, RequestRecord, RequestRow, SECOND_NS, Totals, nanos,
    },
};
use foldhash::HashMap;
use observer_common::Key;
use std::sync::Arc;

/// A process that has a request id.
pub struct Member {
    pub identity: Arc<Identity>,
    pub process: Process,
    /// Its parent is outside the request, so its lifetime is not part of another's.
    pub is_topmost: bool,
}

#[derive(Default)]
struct Open {
    cost: Cost,
    heaviest: Heaviest,
    began_ns: u64,
    /// When its last process ended.
    active_ns: u64,
    /// At the last review.
    is_running: bool,
}

impl Open {
    fn add(&mut self, identity: &Identity, usage: &Totals, peak_bytes: u64, is_topmost: bool) {
        self.cost.add(usage, peak_bytes, is_topmost);
        self.heaviest.add(&identity.labels, usage.cpu_ns());
    }
}

#[derive(Default)]
pub struct Requests {
    /// The lines to write, which the caller takes.
    pub records: Vec<RequestRecord>,
    /// For history, whether they were logged or not.
    pub heaviest: Shortlist<RequestRow, 10>,
    settings: config::Requests,
    /// The config has `[requests]`.
    is_on: bool,
    open: HashMap<Request, Open>,
    /// The usage of running processes that partial lines have already given.
    logged: HashMap<Key, Totals>,
    /// Lines that may still be written at once, and when that was worked out.
    allowance: (f64, u64),
    /// The requests that were too cheap or too many to log since the last summary.
    left_out: (u64, Cost),
    summarised_ns: u64,
    /// Requests that were logged early, for want of room.
    pub closed_early: u64,
    /// When the first of the running requests reaches `max_duration`.
    pub next_partial_ns: Option<u64>,
}

impl Requests {
    /// Turning them off logs the open ones.
    pub fn configure(&mut self, settings: Option<&config::Requests>, now_ns: u64) {
        match settings {
            Some(settings) => self.settings = settings.clone(),
            None => self.review(Vec::new(), now_ns, true),
        }
        if !std::mem::replace(&mut self.is_on, settings.is_some()) {
            self.summarised_ns = now_ns;
        }
    }

    pub fn is_on(&self) -> bool {
        self.is_on
    }

    pub fn has_open(&self) -> bool {
        !self.open.is_empty()
    }

    fn request(
        &mut self,
        identity: &Identity,
        (began_ns, active_ns): (u64, u64),
        now_ns: u64,
    ) -> &mut Open {
        let request = Request::of(identity);
        if self.open.len() >= self.settings.max_open && !self.open.contains_key(&request) {
            self.make_room(now_ns);
        }
        let open =
            self.open.entry(request).or_insert(Open { began_ns, active_ns, ..Open::default() });
        open.active_ns = open.active_ns.max(active_ns);
        open
    }

    /// Logs the tenth of the open requests that have been quiet for longest.
    fn make_room(&mut self, now_ns: u64) {
        let liveliness = |open: &Open| (open.is_running, open.active_ns);
        let mut all: Vec<_> = self.open.values().map(liveliness).collect();
        let cut = *all.select_nth_unstable(self.open.len() / 10).1;
        let quiet: Vec<_> = self.open.extract_if(|_, open| liveliness(open) <= cut).collect();
        for (request, open) in quiet {
            self.closed_early += 1;
            self.close(request, &open, true, now_ns);
        }
    }

    pub fn add_finished(&mut self, member: &Member, now_ns: u64) {
        let process = &member.process;
        let logged = self.logged.remove(&process.key());
        let began_ns = if logged.is_some() { now_ns } else { process.start_ns };
        let usage = process.usage.since(&logged.unwrap_or_default());
        let ended_ns = process.exit.map_or(now_ns, |exit| exit.time_ns);
        let open = self.request(&member.identity, (began_ns, ended_ns), now_ns);
        open.add(&member.identity, &usage, process.peak_bytes, member.is_topmost);
    }

    /// Adds processes of which only a sum is known.
    pub fn add_sum(
        &mut self,
        identity: &Identity,
        sum: &Totals,
        peak_bytes: u64,
        is_topmost: bool,
        now_ns: u64,
    ) {
        self.request(identity, (now_ns, now_ns), now_ns).add(identity, sum, peak_bytes, is_topmost);
    }

    /// Logs the requests that are over or too old, given the members that have not finished.
    /// At the `end`, logs all of them.
    pub fn review(&mut self, members: Vec<Member>, now_ns: u64, end: bool) {
        let mut running = HashMap::<Request, Vec<Member>>::default();
        let mut logged = HashMap::default();
        for member in members {
            let key = member.process.key();
            let earlier = self.logged.get(&key).map(|usage| logged.insert(key, *usage));
            let began_ns = if earlier.is_some() { now_ns } else { member.process.start_ns };
            // With no room, a request opens when its first process ends.
            if self.open.len() < self.settings.max_open || end {
                let open =
                    Open { began_ns, active_ns: began_ns, is_running: true, ..Open::default() };
                self.open.entry(Request::of(&member.identity)).or_insert(open);
            }
            running.entry(Request::of(&member.identity)).or_default().push(member);
        }
        self.logged = logged;

        let (linger_ns, max_ns) = (nanos(self.settings.linger), nanos(self.settings.max_duration));
        let is_over = |open: &Open| !open.is_running && now_ns >= open.active_ns + linger_ns;
        // Running processes have been read anew only if a partial line was known to be due.
        let is_fresh = self.next_partial_ns.is_some_and(|at| at <= now_ns);
        let due = self.open.extract_if(|request, open| {
            open.is_running = running.contains_key(request);
            let is_old = now_ns >= open.began_ns + max_ns;
            end || is_over(open) || is_old && (is_fresh || !open.is_running)
        });
        let mut due: Vec<_> = due.collect();
        due.sort_unstable_by_key(|(_, open)| open.active_ns);
        for (request, mut open) in due {
            let partial = !is_over(&open);
            for Member { identity, process, is_topmost } in
                running.get(&request).into_iter().flatten()
            {
                let logged = self.logged.insert(process.key(), process.usage).unwrap_or_default();
                open.add(identity, &process.usage.since(&logged), process.peak_bytes, *is_topmost);
                open.active_ns = now_ns;
            }
            self.close(request, &open, partial, now_ns);
        }
        let still_running = self.open.values().filter(|open| open.is_running);
        self.next_partial_ns = still_running.map(|open| open.began_ns + max_ns).min();

        if end || now_ns >= self.summarised_ns + nanos(self.settings.summary_interval) {
            self.summarised_ns = now_ns;
            let (requests, cost) = std::mem::take(&mut self.left_out);
            if requests > 0 {
                self.records.push(RequestRecord::LeftOut { time_ns: now_ns, requests, cost });
            }
        }
    }

    fn close(&mut self, request: Request, open: &Open, is_partial: bool, now_ns: u64) {
        let Open { cost, active_ns: time_ns, .. } = *open;
        if cost == Cost::default() {
            // Its processes have all moved on to another request, and took their usage along.
            return;
        }
        let row =
            RequestRow { time_ns, request, cost, heaviest: open.heaviest.command(), is_partial };
        self.heaviest.offer(0, cost.usage.cpu_ns(), &row);
        if cost.usage.cpu_ns() < nanos(self.settings.min_cpu) || !self.is_within_rate(now_ns) {
            self.left_out.0 += 1;
            self.left_out.1.add(&cost.usage, cost.peak_bytes, true);
        } else {
            self.records.push(RequestRecord::One(row));
        }
    }

    /// A token bucket that holds one second's lines.
    fn is_within_rate(&mut self, now_ns: u64) -> bool {
        let rate = f64::from(self.settings.max_lines_per_second);
        let (left, since_ns) = self.allowance;
        let left = (left + rate * (now_ns - since_ns) as f64 / SECOND_NS as f64).min(rate);
        self.allowance = (if left >= 1.0 { left - 1.0 } else { left }, now_ns);
        rate == 0.0 || left >= 1.0
    }
}
