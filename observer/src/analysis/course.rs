//! Follows a window over time: the columns of its charts, and how long each cause of waiting held.

use super::{Frame, services};
use crate::model::{
    Cause, Course, Period, Point, Pressure, Service, ServiceFilter, Span, Spell, add_rise,
};
use std::{cmp::Reverse, collections::BTreeMap};

const COLUMNS: u64 = 180;
const COMMANDS_IN_A_COLUMN: usize = 12;
const MAX_SPELLS: usize = 2000;

pub struct CourseBuilder {
    window: Span,
    filter: ServiceFilter,
    points: BTreeMap<u64, Point>,
    spells: BTreeMap<(Service, Cause), Spell>,
}

impl CourseBuilder {
    pub fn new(window: Span, filter: ServiceFilter) -> Self {
        Self { window, filter, points: BTreeMap::new(), spells: BTreeMap::new() }
    }

    pub fn add(&mut self, period: &Period) {
        self.add_point(period);
        // Causes are judged among all services, whichever the report is about.
        for (service, sum) in services::sums(&Frame::of(period)) {
            for &cause in sum.causes.iter().filter(|_| !sum.only_hosts_others()) {
                let key = (service.clone(), cause);
                if self.spells.len() < MAX_SPELLS || self.spells.contains_key(&key) {
                    let new = Spell {
                        service: service.clone(),
                        cause,
                        since_ns: period.span.since_ns,
                        duration_ns: 0,
                    };
                    let spell = self.spells.entry(key).or_insert(new);
                    spell.duration_ns = spell.duration_ns.saturating_add(period.elapsed_ns);
                }
            }
        }
    }

    fn add_point(&mut self, period: &Period) {
        let offset_ns = period.span.since_ns.saturating_sub(self.window.since_ns);
        let column = (offset_ns / (self.window.len_ns() / COLUMNS).max(1)).min(COLUMNS);
        let point = self
            .points
            .entry(column)
            .or_insert_with(|| Point { span: period.span, ..Point::default() });
        point.span = point.span.join(period.span);
        point.elapsed_ns = point.elapsed_ns.saturating_add(period.elapsed_ns);
        add_rise(&mut point.pressure, &period.host_pressure, &Pressure::default());

        let chosen = period
            .commands
            .iter()
            .filter(|row| self.filter.takes(&row.labels.service, &row.runs_in));
        let mut rows: Vec<_> = chosen.map(|row| (&row.labels, row.totals.cpu_ns())).collect();
        point.cpu_ns =
            rows.iter().fold(point.cpu_ns, |sum, (_, cpu_ns)| sum.saturating_add(*cpu_ns));
        rows.sort_unstable_by_key(|(_, cpu_ns)| Reverse(*cpu_ns));
        for (labels, cpu_ns) in
            rows.into_iter().take(COMMANDS_IN_A_COLUMN).filter(|(_, it)| *it > 0)
        {
            match point.commands.iter_mut().find(|(known, _)| known == labels) {
                Some((_, sum)) => *sum = sum.saturating_add(cpu_ns),
                None => point.commands.push((labels.clone(), cpu_ns)),
            }
        }
        point.commands.sort_by_key(|(_, cpu_ns)| Reverse(*cpu_ns));
        point.commands.truncate(COMMANDS_IN_A_COLUMN);
    }

    /// Without the gaps.
    pub fn finish(self) -> Course {
        let (points, spells) =
            (self.points.into_values().collect(), self.spells.into_values().collect());
        Course { gaps: Vec::new(), points, spells }
    }
}
