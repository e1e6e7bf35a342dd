//! What happened in one interval: between two snapshots, or in a period of history.

use crate::model::{
    CommandRow, FieldRanking, HostCpu, Labels, Name, Period, Pressure, ProcessRow, Quotas, Service,
    Snapshot, Span, Totals, Waits,
};
use foldhash::HashMap;
use std::sync::Arc;

/// By resource: the share of the time that something waited, and that everything did.
pub type Shares = [[Option<f64>; 2]; 4];

pub struct Command {
    /// Its `totals` are those of the interval.
    pub row: CommandRow,
    pub since_start: Totals,
}

pub struct Running {
    pub row: ProcessRow,
    pub interval: Totals,
}

pub struct ServicePressure {
    pub service: Service,
    pub cgroups: u64,
    /// Of the average cgroup.
    pub shares: Shares,
    pub since_start: Pressure,
}

pub struct ServiceQuotas {
    pub service: Service,
    /// In the interval.
    pub throttled_ns: u64,
    pub now: Quotas,
}

/// What only a frame from history has.
pub struct Past {
    pub span: Span,
    pub host: Name,
    /// Processes that ended, and were not kept.
    pub left_out: u64,
}

#[derive(Default)]
pub struct Frame {
    pub past: Option<Past>,
    pub time_ns: u64,
    pub unix_time_ns: u64,
    pub elapsed_ns: u64,
    pub uptime_ns: u64,
    pub scoped: bool,
    pub waits: Waits,
    /// The number of CPUs, and how many of them were busy on average.
    pub host_cpu: Option<(u32, f64)>,
    pub host_pressure: Shares,
    pub all: Totals,
    /// By reason, since the observer started, with the part that is new.
    pub losses: Vec<(Arc<str>, u64, u64)>,
    pub commands: Vec<Command>,
    pub running: Vec<Running>,
    pub exits: Vec<ProcessRow>,
    pub pressure: Vec<ServicePressure>,
    pub quotas: Vec<ServiceQuotas>,
    pub fields: Vec<FieldRanking>,
}

pub fn shares(now: &Pressure, before: Option<&Pressure>, over_ns: u64) -> Shares {
    std::array::from_fn(|at| {
        let before = before.map(|before| before[at]).unwrap_or_default();
        [(now[at].waiting_us, before.waiting_us), (now[at].stalled_us, before.stalled_us)].map(
            |(now, before)| {
                Some(
                    (now?.saturating_sub(before.unwrap_or(0)) as f64 * 1e3 / over_ns.max(1) as f64)
                        .min(1.0),
                )
            },
        )
    })
}

impl Frame {
    /// Both are from the same run of the observer, and `now` is the later.
    pub fn between(before: &Snapshot, now: &Snapshot) -> Self {
        let elapsed_ns = now.accounts.time_ns - before.accounts.time_ns;
        let earlier: HashMap<(&Labels, u64), &Totals> = before
            .accounts
            .commands
            .iter()
            .map(|row| ((&*row.labels, row.born_ns), &row.totals))
            .collect();
        let mut all = Totals::default();
        let commands = now.accounts.commands.iter().map(|row| {
            let totals = earlier
                .get(&(&*row.labels, row.born_ns))
                .map_or(row.totals, |was| row.totals.since(was));
            all.add(&totals);
            Command { since_start: row.totals, row: CommandRow { totals, ..row.clone() } }
        });
        let commands = commands.collect();

        let earlier: HashMap<_, _> = before
            .accounts
            .processes
            .iter()
            .map(|row| (row.process.key(), &row.process.usage))
            .collect();
        let running = now.accounts.processes.iter().map(|row| {
            let usage = &row.process.usage;
            // One that was not listed before has had no usage worth listing, unless it is new.
            let is_new = row.process.start_ns + crate::model::SECOND_NS >= before.accounts.time_ns;
            let unlisted = if is_new { *usage } else { Totals::default() };
            let interval = earlier.get(&row.process.key()).map_or(unlisted, |was| usage.since(was));
            Running { row: row.clone(), interval }
        });

        let earlier: HashMap<_, _> =
            before.pressure.services.iter().map(|row| (&row.service, &row.pressure)).collect();
        let pressure = now.pressure.services.iter().map(|row| ServicePressure {
            service: row.service.clone(),
            cgroups: row.cgroups,
            shares: shares(
                &row.pressure,
                earlier.get(&row.service).copied(),
                elapsed_ns.saturating_mul(row.cgroups.max(1)),
            ),
            since_start: row.pressure,
        });

        let earlier: HashMap<_, _> =
            before.quotas.iter().map(|row| (&row.service, row.quotas.throttled_ns)).collect();
        let quotas = now.quotas.iter().map(|row| {
            let before_ns = earlier.get(&row.service).copied().flatten().unwrap_or(0);
            let throttled_ns = row.quotas.throttled_ns.unwrap_or(0).saturating_sub(before_ns);
            ServiceQuotas { service: row.service.clone(), throttled_ns, now: row.quotas }
        });

        let losses =
            now.health.losses.iter().filter(|(_, count)| **count > 0).map(|(reason, count)| {
                (
                    reason.clone(),
                    *count,
                    count.saturating_sub(before.health.losses.get(reason).copied().unwrap_or(0)),
                )
            });
        Self {
            past: None,
            time_ns: now.accounts.time_ns,
            unix_time_ns: now.unix_time_ns,
            elapsed_ns,
            uptime_ns: now.accounts.time_ns.saturating_sub(now.started_ns),
            scoped: now.scoped,
            waits: now.waits,
            host_cpu: now.host_cpu.zip(before.host_cpu).map(|(now, before)| {
                let busy = now.busy_ns.saturating_sub(before.busy_ns) as f64 / elapsed_ns as f64;
                (now.cpus, busy.min(now.cpus.into()))
            }),
            host_pressure: shares(&now.pressure.host, Some(&before.pressure.host), elapsed_ns),
            all,
            losses: losses.collect(),
            commands,
            running: running.collect(),
            exits: now.accounts.exits.clone(),
            pressure: pressure.collect(),
            quotas: quotas.collect(),
            fields: now.accounts.fields.clone(),
        }
    }

    /// It knows nothing before the period, so what is since the start is the same as what is in it.
    pub fn of(period: &Period) -> Self {
        let Period { span, elapsed_ns, kept, .. } = period;
        let commands =
            period.commands.iter().map(|row| Command { row: row.clone(), since_start: row.totals });
        let running = kept.running.iter().map(|(row, cpu_ns)| Running {
            row: row.clone(),
            interval: Totals { user_ns: *cpu_ns, ..Totals::default() },
        });
        let with_pressure =
            period.services.iter().filter(|row| row.pressure != Pressure::default());
        let pressure = with_pressure.map(|row| ServicePressure {
            service: row.service.clone(),
            cgroups: row.cgroups,
            shares: shares(&row.pressure, None, elapsed_ns.saturating_mul(row.cgroups.max(1))),
            since_start: row.pressure,
        });
        let with_quotas = period.services.iter().filter(|row| row.quotas != Quotas::default());
        let quotas = with_quotas.map(|row| ServiceQuotas {
            service: row.service.clone(),
            throttled_ns: row.quotas.throttled_ns.unwrap_or(0),
            now: row.quotas,
        });
        let busy = |HostCpu { cpus, busy_ns, .. }| {
            (cpus, (busy_ns as f64 / *elapsed_ns.max(&1) as f64).min(cpus.into()))
        };
        Self {
            past: Some(Past {
                span: *span,
                host: period.host.name.clone(),
                left_out: period.left_out(),
            }),
            time_ns: span.until_ns,
            unix_time_ns: span.until_ns,
            elapsed_ns: *elapsed_ns,
            uptime_ns: *elapsed_ns,
            scoped: period.scoped,
            waits: period.waits,
            host_cpu: period.host_cpu.map(busy),
            host_pressure: shares(&period.host_pressure, None, *elapsed_ns),
            all: period.all(),
            losses: period
                .losses
                .iter()
                .map(|(reason, count)| (reason.clone(), *count, *count))
                .collect(),
            commands: commands.collect(),
            running: running.collect(),
            exits: kept.exits.clone(),
            pressure: pressure.collect(),
            quotas: quotas.collect(),
            fields: period.fields.clone(),
        }
    }

    /// On the wall clock.
    pub fn span(&self) -> Span {
        let live = Span {
            since_ns: self.unix_time_ns.saturating_sub(self.elapsed_ns),
            until_ns: self.unix_time_ns,
        };
        self.past.as_ref().map_or(live, |past| past.span)
    }

    pub fn per_second(&self, amount: u64) -> f64 {
        amount as f64 * 1e9 / self.elapsed_ns.max(1) as f64
    }

    /// The share of the host's busy CPU time that the rows account for. The host's figure comes in
    /// ticks, so it says little when the host is nearly idle.
    pub fn coverage(&self) -> Option<f64> {
        let busy = self.host_cpu.map(|(_, busy)| busy).filter(|busy| *busy >= 0.05)?;
        Some((self.per_second(self.all.cpu_ns()) / 1e9 / busy).min(1.0))
    }

    pub fn rows(&self) -> usize {
        let values = self.fields.iter().map(|f| f.cpu_ns.values.len() + f.io_bytes.values.len());
        self.commands.iter().map(|command| 1 + command.row.runs_in.len()).sum::<usize>()
            + self.quotas.len()
            + self.running.len()
            + self.exits.len()
            + self.pressure.len()
            + self.losses.len()
            + self.fields.len()
            + values.sum::<usize>()
    }

    /// Drops what an old frame can do without.
    pub fn shrink(&mut self) {
        self.running.retain(|running| running.interval.cpu_ns() > 0);
        self.running.shrink_to_fit();
    }
}
