//! Credits the kernel's sums of the processes that began and ended while the ring was full.

use super::processes::Credit;
use crate::model::Totals;
use foldhash::HashMap;
use observer_common::{Origin, Overflow};

pub struct OverflowSums {
    page_bytes: u64,
    credited: HashMap<Origin, Totals>,
}

impl OverflowSums {
    pub fn new(page_bytes: u64) -> Self {
        Self { page_bytes, credited: HashMap::default() }
    }

    /// Gives the rise in a sum, if there is any.
    pub fn apply(&mut self, origin: Origin, sum: &Overflow, is_removed: bool) -> Option<Credit> {
        let totals = Totals {
            user_ns: sum.usage.user_ticks_ns,
            system_ns: sum.usage.system_ticks_ns,
            ended_cpu_ns: sum.usage.runtime_ns,
            real_ns: sum.real_ns,
            lifetime_ns: sum.real_ns,
            starts: sum.exits.iter().sum(),
            signals: sum.signals,
            exits: sum.exits,
            ..Totals::of_kernel(&sum.usage)
        };
        let credited = self.credited.entry(origin).or_default();
        let rise = totals.since(credited);
        credited.add(&rise);
        if is_removed {
            self.credited.remove(&origin);
        }
        let peak_bytes = sum.peak_pages * self.page_bytes;
        let credit = Credit { origin, rise, peak_bytes, finished: None, process: None };
        (rise != Totals::default()).then_some(credit)
    }

    pub fn origins(&self) -> impl Iterator<Item = &Origin> {
        self.credited.keys()
    }
}
