//! Adds up periods, in bounded memory. Counters stay exact.

use crate::model::{
    CommandRow, FieldRanking, HostCpu, Labels, Name, Period, Pressure, Quotas, Ranked,
    RankedCommand, Ranking, Service, ServiceRow, Waits, add_rise,
};
use foldhash::HashMap;
use observer_common::Outcome;
use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

/// Past this many label sets, the lighter half is summed as `other`. Past as many services, the
/// half that waited least is dropped.
const MAX_ROWS: usize = 10_000;
/// The values of a field that are held, and that are given in the end.
const MAX_VALUES: usize = 2000;
const LISTED_VALUES: usize = 100;
const COMMANDS_BEHIND_A_VALUE: usize = 5;

/// It leaves out single processes and requests.
#[derive(Default)]
pub struct Total {
    /// Without its rows.
    period: Option<Period>,
    commands: HashMap<Arc<Labels>, CommandRow>,
    services: HashMap<Service, ServiceRow>,
    fields: BTreeMap<Name, [Weights; 2]>,
}

impl Total {
    /// Periods come in the order of time. One that `has_all_gauges` has a row for everything that
    /// is running, and any other only for what has changed.
    pub fn add(&mut self, more: &Period, has_all_gauges: bool) {
        self.add_host(more);
        if has_all_gauges {
            self.commands.values_mut().for_each(|row| {
                (row.running, row.threads, row.blocked_threads, row.resident_bytes) = (0, 0, 0, 0);
            });
        }
        more.commands.iter().for_each(|row| self.add_command(row));
        more.services.iter().for_each(|row| self.add_service(row));
        for field in &more.fields {
            let [cpu_ns, io_bytes] = self.fields.entry(field.name.clone()).or_default();
            cpu_ns.add(&field.cpu_ns);
            io_bytes.add(&field.io_bytes);
        }
        if self.commands.len() > MAX_ROWS {
            self.sum_the_lighter_half();
        }
        if self.services.len() > MAX_ROWS {
            let mut rows: Vec<_> = self.services.drain().collect();
            rows.sort_by_key(|(_, row)| {
                Reverse(row.pressure.iter().filter_map(|it| it.waiting_us).max())
            });
            self.services.extend(rows.into_iter().take(MAX_ROWS / 2));
        }
    }

    pub fn rows(&self) -> usize {
        self.commands.len() + self.services.len()
    }

    fn add_host(&mut self, more: &Period) {
        let sum =
            self.period.get_or_insert_with(|| Period { span: more.span, ..Period::default() });
        sum.span = sum.span.join(more.span);
        sum.elapsed_ns = sum.elapsed_ns.saturating_add(more.elapsed_ns);
        sum.host.clone_from(&more.host);
        sum.scoped |= more.scoped;
        sum.waits = Waits { cpu: sum.waits.cpu | more.waits.cpu, io: sum.waits.io | more.waits.io };
        sum.host_cpu = sum.host_cpu.into_iter().chain(more.host_cpu).reduce(|sum, more| HostCpu {
            cpus: more.cpus,
            busy_ns: sum.busy_ns.saturating_add(more.busy_ns),
            total_ns: sum.total_ns.saturating_add(more.total_ns),
        });
        add_rise(&mut sum.host_pressure, &more.host_pressure, &Pressure::default());
        for (reason, count) in &more.losses {
            let sum = sum.losses.entry(reason.clone()).or_default();
            *sum = sum.saturating_add(*count);
        }
    }

    fn add_command(&mut self, more: &CommandRow) {
        let Some(sum) = self.commands.get_mut(&more.labels) else {
            return drop(self.commands.insert(more.labels.clone(), more.clone()));
        };
        let (mut totals, max_rss_bytes) = (sum.totals, sum.max_rss_bytes.max(more.max_rss_bytes));
        totals.add(&more.totals);
        *sum = CommandRow { totals, max_rss_bytes, ..more.clone() };
    }

    fn add_service(&mut self, more: &ServiceRow) {
        let sum = self.services.entry(more.service.clone());
        let sum = sum.or_insert_with(|| ServiceRow {
            service: more.service.clone(),
            ..ServiceRow::default()
        });
        sum.cgroups = sum.cgroups.max(more.cgroups);
        add_rise(&mut sum.pressure, &more.pressure, &Pressure::default());
        // A service that has been killed must still show how near its limit it came.
        let (before, now) = (sum.quotas, more.quotas);
        sum.quotas = Quotas {
            cpu_limit_cores: now.cpu_limit_cores.or(before.cpu_limit_cores),
            memory_limit_bytes: now.memory_limit_bytes.or(before.memory_limit_bytes),
            memory_bytes: now.memory_bytes.max(before.memory_bytes),
            ..before.plus(now)
        };
    }

    fn sum_the_lighter_half(&mut self) {
        let mut rows: Vec<CommandRow> = self.commands.drain().map(|(_, row)| row).collect();
        rows.sort_by_key(|row| {
            Reverse((row.totals.exits[Outcome::Oom as usize] > 0, row.totals.cpu_ns()))
        });
        let other = Arc::new(Labels::other());
        for (at, row) in rows.into_iter().enumerate() {
            let light = || CommandRow {
                labels: other.clone(),
                totals: row.totals,
                ..CommandRow::default()
            };
            self.add_command(&if at < MAX_ROWS / 2 { row } else { light() });
        }
    }

    /// `None` if nothing was added.
    pub fn finish(self) -> Option<Period> {
        let period = self.period?;
        let mut commands: Vec<CommandRow> = self.commands.into_values().collect();
        commands.sort_unstable_by(|a, b| a.labels.cmp(&b.labels));
        let mut services: Vec<ServiceRow> = self.services.into_values().collect();
        services.sort_unstable_by(|a, b| a.service.cmp(&b.service));
        let fields = self.fields.into_iter().map(|(name, weights)| {
            let [cpu_ns, io_bytes] = weights.map(Weights::finish);
            FieldRanking { name, window_ns: period.elapsed_ns, cpu_ns, io_bytes }
        });
        Some(Period { commands, services, fields: fields.collect(), ..period })
    }
}

/// The sum of some rankings of one field.
#[derive(Default)]
struct Weights {
    total: u64,
    max_error: u64,
    values: HashMap<Name, Ranked>,
    no_value: Ranked,
}

impl Weights {
    fn add(&mut self, more: &Ranking) {
        self.total = self.total.saturating_add(more.total);
        // A value that a ranking does not list has no more than the last that it does.
        let listed =
            more.values.iter().fold(0, |sum: u64, ranked| sum.saturating_add(ranked.weight));
        let unlisted = more
            .total
            .saturating_sub(listed)
            .min(more.values.last().map_or(u64::MAX, |it| it.weight));
        self.max_error = self.max_error.saturating_add(more.max_error).saturating_add(unlisted);
        for ranked in &more.values {
            let new = || Ranked { value: ranked.value.clone(), weight: 0, commands: Vec::new() };
            add_ranked(self.values.entry(ranked.value.clone()).or_insert_with(new), ranked);
        }
        add_ranked(&mut self.no_value, &more.no_value);
        if self.values.len() > MAX_VALUES {
            let mut values = self.take_in_order();
            self.max_error = self.max_error.saturating_add(values[MAX_VALUES / 2].weight);
            values.truncate(MAX_VALUES / 2);
            self.values.extend(values.into_iter().map(|ranked| (ranked.value.clone(), ranked)));
        }
    }

    fn take_in_order(&mut self) -> Vec<Ranked> {
        let mut values: Vec<Ranked> = self.values.drain().map(|(_, ranked)| ranked).collect();
        values.sort_unstable_by(|a, b| b.weight.cmp(&a.weight).then(a.value.cmp(&b.value)));
        values
    }

    fn finish(mut self) -> Ranking {
        let mut values = self.take_in_order();
        values.truncate(LISTED_VALUES);
        let rows = values.iter_mut().chain([&mut self.no_value]);
        rows.for_each(|ranked| ranked.commands.truncate(COMMANDS_BEHIND_A_VALUE));
        Ranking { total: self.total, max_error: self.max_error, values, no_value: self.no_value }
    }
}

fn add_ranked(sum: &mut Ranked, more: &Ranked) {
    sum.weight = sum.weight.saturating_add(more.weight);
    more.commands.iter().for_each(|command| add_behind(&mut sum.commands, command));
}

/// Keeps `commands` in order, and to twice as many as are listed.
fn add_behind(commands: &mut Vec<RankedCommand>, more: &RankedCommand) {
    match commands.iter_mut().find(|known| known.labels == more.labels) {
        Some(known) => known.weight = known.weight.saturating_add(more.weight),
        None => commands.push(more.clone()),
    }
    commands.sort_by_key(|command| Reverse(command.weight));
    commands.truncate(2 * COMMANDS_BEHIND_A_VALUE);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Totals;

    #[test]
    fn past_its_bound_the_sum_stays_exact_and_the_heaviest_keeps_its_name() {
        let row = |cmd: String, user_ns| CommandRow {
            labels: Arc::new(Labels { cmd: cmd.into(), ..Labels::default() }),
            totals: Totals { user_ns, ..Totals::default() },
            ..CommandRow::default()
        };
        let mut total = Total::default();
        for round in 0..30 {
            let junk = (0..1000).map(|at| row(format!("{round}-{at}"), 1));
            let commands = junk.chain([row("heavy".into(), 100)]).collect();
            total.add(&Period { commands, ..Period::default() }, true);
        }
        let sum = total.finish().unwrap();
        assert!(sum.commands.len() <= MAX_ROWS && sum.all().user_ns == 33_000);
        assert!(sum.commands.contains(&row("heavy".into(), 3000)));
    }
}
