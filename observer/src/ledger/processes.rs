//! Turns cumulative readings into credit, so that nothing is counted twice.
//!
//! Each reading is a lower bound on a process's final counters, and only the rise above what has
//! been credited is credited. So readings may be repeated, lost or reordered.

use crate::model::{Exit, Limit, Process, SECOND_NS, Sighting, Totals, held_until_ns};
use foldhash::{HashMap, HashSet};
use observer_common::{Key, Origin, Outcome, Reading, Usage, flag, kind};

/// How long after a process is gone its final reading may still come. Lazy RCU takes up to 10 s.
const FINAL_WAIT_NS: u64 = 15 * SECOND_NS;
/// But it normally takes 15 ms, so a process is reported as finished after this long without it.
pub const REPORT_WAIT_NS: u64 = SECOND_NS;
/// After a final reading, only the rest of a sweep in progress can come.
const SHORT_TOMBSTONE_NS: u64 = SECOND_NS;
/// Without one, the kernel may still hold an entry, which is collected within this time.
const LONG_TOMBSTONE_NS: u64 = 600 * SECOND_NS;
/// Past this many at the end of a sweep, the half that would be dropped first goes at once.
const MAX_TOMBSTONES: usize = 100_000;
/// Places in a full table for processes that have exited.
const EXIT_ROOM: usize = 8192;

/// A process, and when it came into the `--cgroup` scope. One that leaves and returns starts anew.
type Id = (Key, u64);

fn id_of(reading: &Reading) -> Id {
    (reading.key, reading.entered_ns)
}

fn is_last(reading: &Reading) -> bool {
    matches!(reading.kind, kind::FINAL | kind::LEFT)
}

/// Usage that has not been counted before, on its way to a label set.
#[derive(Clone, Debug)]
pub struct Credit {
    pub origin: Origin,
    pub rise: Totals,
    /// Its largest size since its last credit; 0 if unknown.
    pub peak_bytes: u64,
    /// Given once for each process that exits, when its usage is final.
    pub finished: Option<Box<Process>>,
    /// `None` for a sum of whole processes, of which nothing else is known.
    pub process: Option<Sighting>,
}

struct Tracked {
    /// The highest counters and the latest facts of all its readings.
    latest: Reading,
    /// Includes any baseline.
    credited: Totals,
    /// The kernel's peak is that of a whole life, so it is news only when it rises above this.
    credited_peak_pages: u64,
    /// When a sweep first failed to find it.
    missing_ns: Option<u64>,
    finished: bool,
}

/// What [`Processes::admits`] remembers during one sweep.
#[derive(Default)]
pub struct SweepFilter {
    seen: usize,
    tracked: Option<HashSet<Key>>,
}

#[derive(Default)]
pub struct Processes {
    page_bytes: u64,
    max_tracked: usize,
    tracked: HashMap<Id, Box<Tracked>>,
    /// Processes that are gone, whose late readings are ignored. With the time at which each may be
    /// dropped.
    tombstones: HashMap<Id, u64>,
    /// Processes that have exited since they were last settled.
    unsettled: Vec<Id>,
    pub credits: Vec<Credit>,
    /// Processes that were closed without a final reading.
    pub finals_missed: u64,
}

impl Processes {
    pub fn new(page_bytes: u64, max_tracked: usize) -> Self {
        Self { page_bytes, max_tracked, ..Self::default() }
    }

    /// Says of each process in a sweep whether its reading is worth keeping until the sweep ends.
    pub fn admits(&self, filter: &mut SweepFilter, key: &Key) -> bool {
        filter.seen += 1;
        filter.seen <= self.max_tracked
            || filter.tracked.get_or_insert_with(|| self.keys().collect()).contains(key)
    }

    /// Says whether the process has a place in the table. One that has none loses nothing if it was
    /// born under observation: readings are cumulative, and its last one is always taken.
    pub fn apply(&mut self, reading: &Reading, now_ns: u64) -> bool {
        let is_taken = self.apply_freed(reading, now_ns);
        if is_taken && is_last(reading) {
            self.tombstones.insert(id_of(reading), now_ns + SHORT_TOMBSTONE_NS);
        }
        is_taken
    }

    /// The same, but a last reading leaves no tombstone. So no other must follow it.
    pub fn apply_freed(&mut self, reading: &Reading, now_ns: u64) -> bool {
        let (id, is_last) = (id_of(reading), is_last(reading));
        // The reading at an exit is the last if the kernel skips the free hook.
        let room =
            self.max_tracked.saturating_add(if reading.exit_ns == 0 { 0 } else { EXIT_ROOM });
        let process = if let Some(process) = self.tracked.get_mut(&id) {
            process
        } else if let Some(until_ns) = self.tombstones.get_mut(&id) {
            *until_ns = (*until_ns).max(now_ns + SHORT_TOMBSTONE_NS);
            return false;
        } else if reading.entered_ns != 0 && (is_last || reading.exit_ns != 0) {
            // Its past is not ours to count, and there is no baseline to subtract.
            self.tombstones.insert(id, now_ns + FINAL_WAIT_NS);
            return false;
        } else if is_last || Limit::Processes.allows(self.tracked.len() < room) {
            self.tracked.entry(id).or_insert_with(|| Tracked::new(reading).into())
        } else {
            return false;
        };

        let is_newest = reading.time_ns >= process.latest.time_ns;
        process.merge(reading);
        if is_last {
            self.credits.extend(process.settle(self.page_bytes, true));
            self.tracked.remove(&id);
            // Most processes are freed soon after they exit, with no report in between.
            if self.unsettled.len() > 2 * self.tracked.len() + 64 {
                self.unsettled.retain(|id| self.tracked.contains_key(id));
            }
        } else if reading.kind == kind::HANDOVER && is_newest {
            self.credits.extend(process.settle(self.page_bytes, false));
        } else if reading.kind == kind::EXIT {
            // Its final reading is due in milliseconds, and splits user from system time better.
            self.unsettled.push(id);
        }
        true
    }

    /// The processes that have exited, and whose final reading is still to come.
    pub fn awaiting_final(&self) -> impl Iterator<Item = &Reading> {
        let open = self.tracked.values().filter(|process| !process.finished);
        open.map(|process| &process.latest).filter(|latest| latest.exit_ns != 0)
    }

    /// Asks `runtime_ns` for a better CPU time of each process that awaits its final reading.
    pub fn raise_runtimes(&mut self, runtime_ns: impl Fn(Key) -> Option<u64>) {
        for process in self.tracked.values_mut() {
            let Tracked { latest, finished, .. } = &mut **process;
            if latest.exit_ns != 0
                && !*finished
                && let Some(later_ns) = runtime_ns(latest.key)
            {
                latest.usage.runtime_ns = latest.usage.runtime_ns.max(later_ns);
            }
        }
    }

    /// Credits processes that have exited and still wait for their final reading.
    pub fn settle_exits(&mut self) {
        for id in self.unsettled.drain(..) {
            if let Some(process) = self.tracked.get_mut(&id) {
                self.credits.extend(process.settle(self.page_bytes, false));
            }
        }
    }

    /// Credits every process after a complete sweep that began at `began_ns`.
    pub fn settle_all(&mut self, began_ns: u64, now_ns: u64) {
        self.unsettled.clear();
        self.tombstones.retain(|_, until_ns| *until_ns > began_ns);
        if !Limit::EndedProcesses.allows(self.tombstones.len() <= MAX_TOMBSTONES) {
            let mut times: Vec<u64> = self.tombstones.values().copied().collect();
            let median = *times.select_nth_unstable(self.tombstones.len() / 2).1;
            self.tombstones.retain(|_, until_ns| *until_ns > median);
        }
        self.tombstones.shrink_to(2 * self.tombstones.len() + 16_384);
        self.tracked.retain(|id, process| {
            if process.latest.time_ns >= began_ns {
                process.missing_ns = None;
            } else {
                process.missing_ns.get_or_insert(now_ns);
            }
            let missing_for = |wait_ns| process.missing_ns.is_some_and(|at| now_ns >= at + wait_ns);
            let (overdue, abandoned) = (missing_for(REPORT_WAIT_NS), missing_for(FINAL_WAIT_NS));
            if abandoned || !process.is_held_back(now_ns) {
                let complete = overdue || process.latest.has(flag::ZOMBIE);
                self.credits.extend(process.settle(self.page_bytes, complete));
            }
            if abandoned {
                self.finals_missed += 1;
                self.tombstones.insert(*id, now_ns + LONG_TOMBSTONE_NS);
            }
            !abandoned
        });
        self.tracked.shrink_to(2 * self.tracked.len() + 1024);
    }

    /// Credits all that is known, for the last time.
    pub fn close(&mut self) {
        for process in self.tracked.values_mut() {
            self.credits.extend(process.settle(self.page_bytes, true));
        }
    }

    /// The processes that are not finished, and whether each counts as running.
    pub fn open(&self, now_ns: u64) -> impl Iterator<Item = (&Origin, Process, bool)> {
        self.tracked.values().filter(|process| !process.finished).map(move |process| {
            let running = process.latest.exit_ns == 0
                && process.missing_ns.is_none()
                && !process.is_held_back(now_ns);
            (&process.latest.origin, process.describe(self.page_bytes), running)
        })
    }

    pub fn origins(&self) -> impl Iterator<Item = &Origin> {
        let tracked = self.tracked.values().map(|process| &process.latest.origin);
        tracked.chain(self.credits.iter().map(|credit| &credit.origin))
    }

    pub fn keys(&self) -> impl Iterator<Item = Key> {
        self.tracked.keys().map(|(key, _)| *key)
    }

    /// What grows between sweeps.
    pub fn backlog(&self) -> usize {
        self.tombstones.len() + self.unsettled.len()
    }
}

impl Tracked {
    fn new(reading: &Reading) -> Self {
        let credited = Totals::default();
        let mut process = Self {
            latest: *reading,
            credited,
            credited_peak_pages: 0,
            missing_ns: None,
            finished: false,
        };
        if reading.entered_ns != 0 {
            (process.credited, process.credited_peak_pages) =
                (process.totals(), reading.peak_pages);
        }
        process
    }

    fn merge(&mut self, reading: &Reading) {
        let latest = &mut self.latest;
        latest.usage.merge(&reading.usage, |known, new| *known = new.max(*known));
        latest.signals = latest.signals.max(reading.signals);
        // Its labels are those of its last moment alive.
        if latest.exit_ns == 0 && (reading.time_ns >= latest.time_ns || reading.exit_ns != 0) {
            if latest.origin.context != reading.origin.context {
                (latest.peak_pages, self.credited_peak_pages) = (0, 0);
            }
            (latest.origin, latest.flags) = (reading.origin, reading.flags);
            (latest.status, latest.exit_ns) = (reading.status, reading.exit_ns);
            if reading.resident_pages != 0 {
                latest.resident_pages = reading.resident_pages;
            }
            if reading.threads != 0 {
                (latest.threads, latest.blocked_threads) =
                    (reading.threads, reading.blocked_threads);
            }
        }
        if latest.origin.context == reading.origin.context {
            latest.peak_pages = latest.peak_pages.max(reading.peak_pages);
        }
        latest.flags |= reading.flags & flag::ZOMBIE;
        latest.time_ns = latest.time_ns.max(reading.time_ns);
    }

    fn is_held_back(&self, now_ns: u64) -> bool {
        self.latest.exit_ns == 0 && now_ns < held_until_ns(self.latest.key, self.latest.flags)
    }

    /// Its counters as they stand, none lower than what has been credited.
    fn totals(&self) -> Totals {
        let (latest, credited) = (&self.latest, &self.credited);
        let (user_ns, system_ns) = split(&latest.usage, credited);
        let end_ns = if latest.exit_ns == 0 { latest.time_ns } else { latest.exit_ns };
        let real_ns = end_ns.saturating_sub(latest.key.start_ns).max(credited.real_ns);
        let mut totals = Totals {
            user_ns,
            system_ns,
            real_ns,
            starts: 1,
            signals: latest.signals,
            ..Totals::of_kernel(&latest.usage)
        };
        if latest.exit_ns != 0 {
            totals.exits[latest.outcome() as usize] = 1;
            totals.lifetime_ns = real_ns;
        }
        totals
    }

    /// Gives the rise since the last credit. With `complete`, no better reading is expected.
    fn settle(&mut self, page_bytes: u64, complete: bool) -> Option<Credit> {
        let totals = self.totals();
        let mut rise = totals.since(&self.credited);
        self.credited = totals;
        let exited = self.latest.exit_ns != 0;
        if exited {
            rise.ended_cpu_ns = rise.cpu_ns();
        }
        let finishes = exited && complete && !self.finished;
        self.finished |= finishes;
        let Reading { peak_pages, resident_pages, .. } = self.latest;
        let has_risen = peak_pages > std::mem::replace(&mut self.credited_peak_pages, peak_pages);
        (finishes || has_risen || rise != Totals::default()).then(|| Credit {
            origin: self.latest.origin,
            rise,
            peak_bytes: page_bytes * if has_risen { peak_pages } else { resident_pages },
            finished: finishes.then(|| self.describe(page_bytes).into()),
            process: Some(Sighting {
                key: self.latest.key,
                time_ns: self.latest.time_ns,
                has_ended: exited,
            }),
        })
    }

    fn describe(&self, page_bytes: u64) -> Process {
        let latest = &self.latest;
        let oom = latest.outcome() == Outcome::Oom;
        let exit = Exit { time_ns: latest.exit_ns, status: latest.status, oom };
        let is_alive = latest.exit_ns == 0;
        Process {
            pid: latest.key.pid,
            ppid: latest.ppid,
            start_ns: latest.key.start_ns,
            usage: self.totals(),
            // One that no sweep has met yet has at least one.
            threads: if is_alive { latest.threads.max(1) } else { 0 },
            blocked_threads: if is_alive { latest.blocked_threads } else { 0 },
            resident_bytes: if is_alive { latest.resident_pages * page_bytes } else { 0 },
            peak_bytes: latest.peak_pages * page_bytes,
            exit: (!is_alive).then_some(exit),
        }
    }
}

/// Splits the runtime into user and system time as the kernel does: by the ratio of ticks, all to
/// user if there are none, and with neither part below what has been credited.
fn split(usage: &Usage, credited: &Totals) -> (u64, u64) {
    let runtime_ns = usage.runtime_ns.max(credited.cpu_ns());
    let ticks = u128::from(usage.user_ticks_ns) + u128::from(usage.system_ticks_ns);
    let by_ticks = (u128::from(runtime_ns) * u128::from(usage.system_ticks_ns)).checked_div(ticks);
    let system_ns =
        (by_ticks.unwrap_or(0) as u64).clamp(credited.system_ns, runtime_ns - credited.user_ns);
    (runtime_ns - system_ns, system_ns)
}

#[cfg(test)]
mod tests;
