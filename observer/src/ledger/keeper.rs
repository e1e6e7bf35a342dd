//! Chooses the single processes that history keeps of an interval. Each reason to keep one has
//! places of its own, so that a storm of one kind cannot push out another.

use super::shortlist::Shortlist;
use crate::model::{Kept, MILLISECOND_NS, ProcessRow};
use foldhash::{HashMap, fast::RandomState};
use observer_common::{Key, Outcome};
use std::hash::BuildHasher;

/// A running process is kept for its CPU time if it used one part in this many of a core.
const LEAST_CPU_SHARE: u64 = 100;
const HEAVY_CPU_NS: u64 = 10 * MILLISECOND_NS;
const LEAST_IO_BYTES: u64 = 1 << 20;
const LEAST_MEMORY_BYTES: u64 = 100 << 20;

/// A process, and if it is running, its CPU time in the interval.
type Candidate = (ProcessRow, u64);

#[derive(Default)]
pub struct Keeper {
    oom_kills: Shortlist<ProcessRow, 32>,
    signalled: Shortlist<ProcessRow, 16>,
    failures: Shortlist<ProcessRow, 10>,
    heaviest: Shortlist<ProcessRow, 3>,
    /// Those that used [`HEAVY_CPU_NS`]. Each command is a group, so that each has an example.
    heavy: Shortlist<ProcessRow, 10>,
    most_io: Shortlist<ProcessRow, 2>,
    largest: Shortlist<ProcessRow, 2>,
    /// The CPU time and block I/O of each running process when the interval began.
    baselines: HashMap<Key, (u64, u64)>,
    pub began_ns: u64,
    hasher: RandomState,
}

impl Keeper {
    pub fn new(now_ns: u64) -> Self {
        Self { began_ns: now_ns, ..Self::default() }
    }

    pub fn offer_finished(&mut self, row: &ProcessRow) {
        let process = &row.process;
        if let Some(exit) = process.exit.filter(|exit| exit.failed()) {
            // Each way in which each command fails is a group, and a random score samples it fairly.
            let group = self.hasher.hash_one((row.labels(), exit.status));
            let chance = self.hasher.hash_one(process.key());
            match exit.outcome() {
                Outcome::Oom => self.oom_kills.offer(group, process.peak_bytes, row),
                Outcome::Signal => self.signalled.offer(group, chance, row),
                _ => self.failures.offer(group, chance, row),
            }
        }
        self.heaviest.offer(0, process.usage.cpu_ns(), row);
        if process.usage.cpu_ns() >= HEAVY_CPU_NS {
            self.heavy.offer(self.hasher.hash_one(row.labels()), process.usage.cpu_ns(), row);
        }
        if process.usage.io_bytes() >= LEAST_IO_BYTES {
            self.most_io.offer(0, process.usage.io_bytes(), row);
        }
        if process.peak_bytes >= LEAST_MEMORY_BYTES {
            self.largest.offer(0, process.peak_bytes, row);
        }
    }

    /// Ends the interval.
    pub fn take(&mut self, running: impl Iterator<Item = ProcessRow>, now_ns: u64) -> Kept {
        let kills = self.oom_kills.take().chain(self.signalled.take());
        let heavy = self.heaviest.take().chain(self.heavy.take());
        let heavy = heavy.chain(self.most_io.take()).chain(self.largest.take());
        let mut exits: Vec<ProcessRow> = kills.chain(self.failures.take()).chain(heavy).collect();
        exits.sort_by_key(|row| (row.end_ns(), row.process.pid));
        exits.dedup_by_key(|row| row.process.key());
        let running = self.choose_running(running, now_ns);
        self.began_ns = now_ns;
        Kept { exits, running, requests: Vec::new() }
    }

    fn choose_running(
        &mut self,
        running: impl Iterator<Item = ProcessRow>,
        now_ns: u64,
    ) -> Vec<Candidate> {
        let mut heaviest = Shortlist::<Candidate, 5>::default();
        let [mut most_io, mut largest] = <[Shortlist<Candidate, 2>; 2]>::default();
        let least_cpu_ns = now_ns.saturating_sub(self.began_ns) / LEAST_CPU_SHARE;
        let mut baselines = HashMap::default();
        for row in running {
            let (key, resident_bytes) = (row.process.key(), row.process.resident_bytes);
            let now = (row.process.usage.cpu_ns(), row.process.usage.io_bytes());
            baselines.insert(key, now);
            // A fork is not counted as running in its first second.
            let is_new = key.start_ns + observer_common::YOUNG_NS >= self.began_ns;
            let before =
                self.baselines.get(&key).copied().unwrap_or(if is_new { (0, 0) } else { now });
            let (cpu_ns, io_bytes) =
                (now.0.saturating_sub(before.0), now.1.saturating_sub(before.1));
            let candidate = (row, cpu_ns);
            if cpu_ns > least_cpu_ns {
                heaviest.offer(0, cpu_ns, &candidate);
            }
            if io_bytes >= LEAST_IO_BYTES {
                most_io.offer(0, io_bytes, &candidate);
            }
            if cpu_ns > 0 && resident_bytes >= LEAST_MEMORY_BYTES {
                largest.offer(0, resident_bytes, &candidate);
            }
        }
        self.baselines = baselines;
        let mut kept: Vec<Candidate> =
            heaviest.take().chain(most_io.take()).chain(largest.take()).collect();
        kept.sort_by_key(|(row, _)| row.process.pid);
        kept.dedup_by_key(|(row, _)| row.process.pid);
        kept
    }
}
