//! Leaves out the rows that would only repeat themselves. Most commands on a host are asleep, and
//! their rows would take as much room as those of the busy ones.
//!
//! The first interval of each block has every row, so a reader never looks back any further. A
//! sleeping command's time alive is held back until its next row.

use crate::model::{CommandRow, Labels, Period, Service, ServiceRow, Totals};
use foldhash::HashMap;
use std::{mem, sync::Arc};

#[derive(Default)]
pub struct Thinner {
    /// The last row of each command that is running. Its `totals` are those that are held back.
    commands: HashMap<Arc<Labels>, CommandRow>,
    /// The last row of each service, without its counters.
    services: HashMap<Service, ServiceRow>,
}

/// The row that stands for `row` in the following intervals, until there is another.
pub fn command_at_rest(row: &CommandRow) -> CommandRow {
    let max_rss_bytes = Some(row.resident_bytes).filter(|bytes| *bytes > 0);
    CommandRow { totals: Totals::default(), max_rss_bytes, ..row.clone() }
}

pub fn service_at_rest(row: &ServiceRow) -> ServiceRow {
    let mut row = row.clone();
    let stalls = row.pressure.iter_mut().flat_map(|it| [&mut it.waiting_us, &mut it.stalled_us]);
    stalls.chain([&mut row.quotas.throttled_ns]).flatten().for_each(|counter| *counter = 0);
    row
}

impl Thinner {
    /// With `keeps_all`, it only adds what was held back.
    pub fn thin(&mut self, period: &mut Period, keeps_all: bool) {
        let mut earlier = mem::take(&mut self.commands);
        period.commands.retain_mut(|row| {
            let before = earlier.remove(&row.labels);
            row.totals.add(&before.as_ref().map(|it| it.totals).unwrap_or_default());
            let held = Totals { real_ns: row.totals.real_ns, ..Totals::default() };
            let mut resting = command_at_rest(row);
            let is_repeat = !keeps_all
                && row.totals == held
                && before.is_some_and(|it| command_at_rest(&it) == resting);
            if row.running > 0 {
                resting.totals = if is_repeat { held } else { Totals::default() };
                self.commands.insert(row.labels.clone(), resting);
            }
            !is_repeat
        });
        // Their processes have taken other names, and a reader must learn that they are gone.
        let gone = earlier.into_values().map(|CommandRow { labels, totals, .. }| CommandRow {
            labels,
            totals,
            ..<_>::default()
        });
        period.commands.extend(gone);

        let mut earlier = mem::take(&mut self.services);
        period.services.retain(|row| {
            self.services.insert(row.service.clone(), service_at_rest(row));
            earlier.remove(&row.service).as_ref() != Some(row) || keeps_all
        });
        period
            .services
            .extend(earlier.into_keys().map(|service| ServiceRow { service, ..<_>::default() }));
    }
}
