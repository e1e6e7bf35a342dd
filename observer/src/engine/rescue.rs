//! Collects what the probes left in maps: for want of room in the ring, or of a free hook.

use super::contexts::Contexts;
use crate::{
    host::clock,
    ledger::{Processes, REPORT_WAIT_NS},
    model::SECOND_NS,
    probe::Probes,
};
use foldhash::HashMap;
use observer_common::{Entry, Loss, Origin, Overflow};

/// A probe counts a loss just before it leaves something in a map, so keep looking for this long.
const QUIET_NS: u64 = 3 * SECOND_NS;
/// Reading the whole process map is too dear to do at every drain.
const COLLECT_GAP_NS: u64 = SECOND_NS / 4;
/// An entry whose process no sweep has seen for this long will get no free hook.
const STALE_NS: u64 = 30 * SECOND_NS;
const STALE_PERIOD_NS: u64 = 120 * SECOND_NS;

#[derive(Default)]
pub struct Rescue {
    ring_losses: u64,
    /// When `ring_losses` last rose, until all has been collected.
    lost_ns: Option<u64>,
    collected_ns: u64,
    stale_collected_ns: u64,
    /// Each sum as it has been credited.
    sums: HashMap<Origin, Overflow>,
}

impl Rescue {
    /// Call it after each drain, before anything is named.
    pub fn collect(
        &mut self,
        probes: &mut Probes,
        processes: &mut Processes,
        contexts: &mut Contexts,
        urgent: bool,
    ) {
        let (now_ns, ring_losses) = (clock::now_ns(), probes.losses()[Loss::RingFull as usize]);
        if ring_losses != self.ring_losses {
            if self.ring_losses == 0 {
                tracing::warn!(
                    "the event ring overflowed: totals stay exact, but single processes are \
                     missing from events and histograms. Raise --ring-size if this recurs"
                );
            }
            (self.ring_losses, self.lost_ns) = (ring_losses, Some(now_ns));
        }
        let Some(lost_ns) = self.lost_ns else { return };

        if urgent || now_ns >= self.collected_ns + COLLECT_GAP_NS {
            self.collected_ns = now_ns;
            collect_entries(probes, processes, now_ns);
            // A sum is removed only while no probe is adding to it.
            let quiet = now_ns >= lost_ns + QUIET_NS;
            for (origin, mut sum) in probes.overflow() {
                let before = self.sums.insert(origin, sum).unwrap_or_default();
                if quiet
                    && origin != Origin::default()
                    && let Some(last) = probes.take_overflow(&origin)
                {
                    sum = last;
                    self.sums.remove(&origin);
                }
                if sum != before {
                    processes.apply_overflow(origin, &sum, &before);
                }
            }
            self.lost_ns.take_if(|_| quiet);
        }
        // Last, so that every context that has been mentioned is defined.
        for stored in probes.take_commands() {
            let (args, rest) =
                stored.text.split_at(usize::from(stored.command.args_len).min(stored.text.len()));
            contexts.define(
                &stored.command,
                args,
                rest.get(..stored.command.env_len.into()).unwrap_or_default(),
            );
        }
    }

    /// Removes the entries that no free hook did. Call it after a sweep that began at `swept_ns`.
    pub fn collect_stale(&mut self, probes: &mut Probes, swept_ns: u64) {
        if swept_ns < self.stale_collected_ns.max(probes.started_ns) + STALE_PERIOD_NS {
            return;
        }
        // Processes that ended since the last sweep have long been missing from sweeps too, if
        // the daemon was stopped. So a first miss is not enough: it must date from the last round.
        let before_ns = std::mem::replace(&mut self.stale_collected_ns, swept_ns);
        let is_stale = |entry: &Entry| {
            entry.parked == 0 && entry.swept_ns.max(entry.reading.exit_ns) + STALE_NS < before_ns
        };
        for entry in probes.entries(is_stale) {
            probes.remove_entry(entry.reading.key);
        }
    }

    pub fn origins(&self) -> impl Iterator<Item = &Origin> {
        self.sums.keys()
    }
}

/// Takes the readings that are parked, and the exits that missed the ring and have had no free
/// hook to make up for it.
fn collect_entries(probes: &mut Probes, processes: &mut Processes, now_ns: u64) {
    let is_overdue = |entry: &Entry| {
        entry.exit_unsent != 0 && (1..now_ns - REPORT_WAIT_NS).contains(&entry.reading.exit_ns)
    };
    for entry in probes.entries(|entry| entry.parked != 0 || is_overdue(entry)) {
        if entry.parked != 0 {
            processes.apply(&entry.reading, now_ns);
            probes.remove_entry(entry.reading.key);
        } else if probes.mark_reported(entry) {
            // If the hook does come, it now sends or parks its reading under this key.
            processes.apply(&entry.reading, now_ns);
        }
    }
}
