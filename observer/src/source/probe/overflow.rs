//! Collects what the probes left in maps, because the ring was full or because the kernel skipped
//! the hook that runs when a process is freed.

use super::load::Probes;
use crate::{
    model::{Event, SECOND_NS},
    source::clock,
};
use observer_common::Entry;

/// A probe counts a loss just before it leaves something in a map, so keep looking for this long.
const QUIET_NS: u64 = 3 * SECOND_NS;
/// Reading the whole process map is too dear to do at every drain.
const COLLECT_GAP_NS: u64 = SECOND_NS / 4;
/// An entry whose process no sweep has seen for this long will get no free hook.
const STALE_NS: u64 = 30 * SECOND_NS;
const STALE_PERIOD_NS: u64 = 120 * SECOND_NS;
/// A free hook normally follows an exit within 15 ms.
const FREE_OVERDUE_NS: u64 = SECOND_NS;

#[derive(Default)]
pub struct OverflowCollector {
    ring_losses: u64,
    /// When `ring_losses` last rose, until all has been collected.
    lost_ns: Option<u64>,
    collected_ns: u64,
    stale_removed_ns: u64,
}

impl OverflowCollector {
    /// Unless it is `urgent`, the process map is read only a few times a second.
    pub fn collect(&mut self, probes: &mut Probes, urgent: bool) -> Vec<Event> {
        let (now_ns, ring_losses) = (clock::now_ns(), probes.ring_losses());
        if ring_losses != self.ring_losses {
            if self.ring_losses == 0 {
                tracing::warn!(
                    "the event ring overflowed: totals stay exact, but single processes are \
                     missing from events and histograms. Raise --ring-size if this recurs"
                );
            }
            (self.ring_losses, self.lost_ns) = (ring_losses, Some(now_ns));
        }
        let Some(lost_ns) = self.lost_ns else { return Vec::new() };

        let mut events = Vec::new();
        if urgent || now_ns >= self.collected_ns + COLLECT_GAP_NS {
            self.collected_ns = now_ns;
            events = collect_entries(probes, now_ns);
            // A sum is removed only while no probe is adding to it.
            let is_quiet = now_ns >= lost_ns + QUIET_NS;
            let sums = probes.overflow(is_quiet).into_iter();
            events.extend(sums.map(|(origin, sum)| Event::Overflow {
                origin,
                sum,
                is_removed: is_quiet,
            }));
            self.lost_ns.take_if(|_| is_quiet);
        }
        // Last, so that every context that has been mentioned is defined.
        events.extend(probes.take_commands());
        events
    }

    /// Removes the entries that no free hook did. Call it after a sweep that began at `swept_ns`.
    pub fn remove_stale(&mut self, probes: &mut Probes, swept_ns: u64) {
        if swept_ns < self.stale_removed_ns.max(probes.started_ns) + STALE_PERIOD_NS {
            return;
        }
        // Processes that ended since the last sweep have long been missing from sweeps too, if
        // the daemon was stopped. So a first miss is not enough: it must date from the last round.
        let before_ns = std::mem::replace(&mut self.stale_removed_ns, swept_ns);
        let is_stale = |entry: &Entry| {
            entry.parked == 0 && entry.swept_ns.max(entry.reading.exit_ns) + STALE_NS < before_ns
        };
        for entry in probes.entries(is_stale) {
            probes.remove_entry(entry.reading.key);
        }
    }
}

/// Takes the readings that are parked, and the exits that missed the ring and have had no free
/// hook to make up for it.
fn collect_entries(probes: &mut Probes, now_ns: u64) -> Vec<Event> {
    let is_overdue = |entry: &Entry| {
        entry.exit_unsent != 0 && (1..now_ns - FREE_OVERDUE_NS).contains(&entry.reading.exit_ns)
    };
    let mut entries = probes.entries(|entry| entry.parked != 0 || is_overdue(entry));
    entries.retain(|entry| {
        if entry.parked != 0 {
            probes.remove_entry(entry.reading.key);
        }
        // If the hook does come, it now sends or parks its reading under this key.
        entry.parked != 0 || probes.mark_reported(*entry)
    });
    let best_reading = |Entry { mut reading, parked, later_runtime_ns, .. }| {
        // A parked reading is final. An exit reading lacks the teardown, which the second look has.
        if parked == 0 {
            reading.usage.runtime_ns = reading.usage.runtime_ns.max(later_runtime_ns);
        }
        Event::Reading(reading)
    };
    entries.into_iter().map(best_reading).collect()
}
