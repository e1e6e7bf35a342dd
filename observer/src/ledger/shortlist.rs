//! Keeps the best few of a stream, in constant memory.

struct Entry<T> {
    group: u64,
    score: u64,
    item: T,
}

/// When it is full, the group with the most places gives up its lowest score. So no flood in one
/// group can push out another. With one group, it keeps the highest scores.
pub struct Shortlist<T, const PLACES: usize> {
    entries: Vec<Entry<T>>,
}

impl<T, const PLACES: usize> Default for Shortlist<T, PLACES> {
    fn default() -> Self {
        Self { entries: Vec::new() }
    }
}

impl<T: Clone, const PLACES: usize> Shortlist<T, PLACES> {
    pub fn offer(&mut self, group: u64, score: u64, item: &T) {
        if self.entries.len() < PLACES {
            return self.entries.push(Entry { group, score, item: item.clone() });
        }
        let places_of =
            |of| usize::from(of == group) + self.entries.iter().filter(|it| it.group == of).count();
        // Most offers are part of a flood, and are turned down without counting every group.
        let own = self.entries.iter().filter(|entry| entry.group == group);
        if places_of(group) > PLACES / 2 && own.clone().all(|entry| entry.score >= score) {
            return;
        }
        let weakness = |group, score| (places_of(group), u64::MAX - score);
        let weakest = self.entries.iter().map(|it| weakness(it.group, it.score)).zip(0..).max();
        if let Some((_, at)) = weakest.filter(|(weakest, _)| *weakest > weakness(group, score)) {
            self.entries[at] = Entry { group, score, item: item.clone() };
        }
    }

    pub fn take(&mut self) -> impl Iterator<Item = T> + use<T, PLACES> {
        std::mem::take(&mut self.entries).into_iter().map(|entry| entry.item)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn every_group_keeps_its_best_while_there_are_places_for_all(
            offers in prop::collection::vec((prop_oneof![9 => Just(0), 1 => 1..6u64], 0..999u64), 0..300),
        ) {
            let mut list = Shortlist::<(u64, u64), 6>::default();
            offers.iter().for_each(|offer| list.offer(offer.0, offer.1, offer));
            let kept: Vec<_> = list.take().collect();
            prop_assert_eq!(kept.len(), offers.len().min(6));
            for group in 0..6 {
                let best = |all: &[(u64, u64)]| all.iter().copied().filter(|it| it.0 == group).max();
                prop_assert_eq!(best(&kept), best(&offers));
            }
        }
    }
}
