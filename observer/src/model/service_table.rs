//! A value for each service, within the series limit.

use super::{
    fetches::Fetches,
    labels::{OTHER, Service},
    limits::Limit,
};
use std::collections::BTreeMap;

/// From `[series]` in the config.
#[derive(Clone, Copy, Debug)]
pub struct SeriesLimits {
    pub max: usize,
    pub expire_after_ns: u64,
}

#[derive(Default)]
pub struct Slot<T> {
    pub value: T,
    pub born_ns: u64,
    pub changed_ns: u64,
}

pub struct ServiceTable<T>(pub BTreeMap<Service, Slot<T>>);

impl<T> Default for ServiceTable<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Default> ServiceTable<T> {
    /// The value for `service`, or for `other` if it is new and `max` is reached.
    pub fn touch(&mut self, service: &Service, max: usize, now_ns: u64) -> &mut T {
        let fits = Limit::LabelSets.allows(self.0.len() + 1 < max || self.0.contains_key(service));
        let service = if fits { service.clone() } else { Service::named(OTHER) };
        let slot =
            self.0.entry(service).or_insert_with(|| Slot { born_ns: now_ns, ..Slot::default() });
        slot.changed_ns = now_ns;
        &mut slot.value
    }

    /// Drops the values that have been idle for `after_ns`, once they have been fetched.
    pub fn expire(&mut self, after_ns: u64, fetches: &Fetches, now_ns: u64) {
        self.0.retain(|_, slot| {
            now_ns <= slot.changed_ns + after_ns
                || !fetches.have_seen(slot.born_ns, slot.changed_ns, now_ns)
        });
    }
}
