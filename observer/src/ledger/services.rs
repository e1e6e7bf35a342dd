//! A value for each service, within the series limit.

use crate::{
    limits::Limit,
    model::{OTHER, Service},
};
use std::collections::BTreeMap;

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
}
