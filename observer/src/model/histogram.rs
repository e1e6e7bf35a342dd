//! A histogram of durations whose bounds can change at a reload.

use super::time::seconds;
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq)]
pub struct Histogram {
    /// Upper bounds in seconds.
    pub bounds: Arc<[f64]>,
    /// Not cumulative; one more than there are bounds.
    pub counts: Vec<u64>,
    pub sum_ns: u64,
}

impl Histogram {
    pub fn new(bounds: Arc<[f64]>) -> Self {
        Self { counts: vec![0; bounds.len() + 1], bounds, sum_ns: 0 }
    }

    /// The same observations under other `bounds`. Each counts under the lowest bound that it is
    /// known not to exceed, so a bound that both have keeps its count.
    pub fn under(&self, bounds: Arc<[f64]>) -> Self {
        let mut other = Self { sum_ns: self.sum_ns, ..Self::new(bounds) };
        for (upper, count) in self.bounds.iter().chain([&f64::INFINITY]).zip(&self.counts) {
            other.counts[other.bounds.partition_point(|bound| bound < upper)] += count;
        }
        other
    }

    /// Adds a value to `slot`. It goes on counting under the bounds of earlier configs too, so that
    /// no bucket falls if a later reload brings one back.
    pub fn observe(slot: &mut Option<Self>, bounds: &Arc<[f64]>, value_ns: u64) {
        const MAX_BOUNDS: usize = 128;
        let histogram = slot.get_or_insert_with(|| Self::new(bounds.clone()));
        if !bounds.iter().all(|bound| histogram.bounds.contains(bound)) {
            let mut all = [&histogram.bounds[..], bounds].concat();
            all.sort_unstable_by(f64::total_cmp);
            all.dedup();
            *histogram =
                histogram.under(if all.len() <= MAX_BOUNDS { all.into() } else { bounds.clone() });
        }
        let at = histogram.bounds.partition_point(|bound| *bound < seconds(value_ns));
        histogram.counts[at] += 1;
        histogram.sum_ns = histogram.sum_ns.saturating_add(value_ns);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::SECOND_NS;
    use proptest::{collection, prelude::*};
    use std::collections::BTreeMap;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn no_bucket_falls_however_the_bounds_change(
            steps in collection::vec((collection::btree_set(1..9u8, 1..4), 0..10u64), 1..30),
        ) {
            let (mut slot, mut last) = (None, BTreeMap::new());
            for (count, (bounds, value)) in (1..).zip(steps) {
                let seconds: Arc<[f64]> = bounds.iter().copied().map(f64::from).collect();
                Histogram::observe(&mut slot, &seconds, value * SECOND_NS);
                let (shown, mut below) = (slot.as_ref().unwrap().under(seconds), 0);
                prop_assert_eq!(shown.counts.iter().sum::<u64>(), count);
                for (bound, count) in bounds.into_iter().zip(shown.counts) {
                    below += count;
                    prop_assert!(last.insert(bound, below).unwrap_or(0) <= below);
                }
            }
        }
    }
}
