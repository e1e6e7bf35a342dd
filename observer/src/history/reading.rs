//! Reads periods from one file.

use super::{
    columns::{self, KIB, MICROSECOND_NS, ROW_BITS},
    queries::{connect, keys_of, select},
    thinning::{command_at_rest, service_at_rest},
};
use crate::{
    model::{
        CommandRow, Cost, Exit, FieldRanking, Host, HostCpu, Identity, Kept, Labels,
        MILLISECOND_NS, Name, Period, Process, ProcessRow, Quotas, Ranked, RankedCommand, Ranking,
        Request, RequestRow, ServiceFilter, ServiceRow, Span, Totals, Waits,
    },
    text,
};
use anyhow::Result;
use foldhash::HashMap;
use rusqlite::Connection;
use std::{
    cmp::Reverse, collections::BTreeMap, ops::RangeInclusive, path::Path, sync::Arc, time::Instant,
};

/// A row of `periods`.
pub struct Entry {
    pub id: u64,
    pub block: u64,
    pub is_sum: bool,
    /// The processes that ended in it, and were not kept.
    pub left_out: u64,
    /// Without its rows.
    pub period: Period,
}

#[derive(Clone, Default)]
struct LabelSet {
    labels: Arc<Labels>,
    runs_in: Vec<Name>,
}

/// It sees the file as it was when it was opened.
pub struct FileReader {
    db: Connection,
    names: HashMap<u64, Arc<str>>,
    label_sets: HashMap<u64, LabelSet>,
    /// In the order of time.
    pub entries: Vec<Entry>,
}

impl FileReader {
    pub fn open(path: &Path, deadline: Option<Instant>) -> Result<Self> {
        let db = connect(path, deadline)?;
        let recording = select(&db, "SELECT * FROM recording", |cells| {
            (Host { name: cells.name(), boot_id: cells.name() }, cells.flag())
        });
        let (host, scoped) = recording?.pop().unwrap_or_default();
        let names = select(&db, "SELECT * FROM names", |cells| {
            (cells.count(), cells.text().unwrap_or_default().into())
        })?;
        let label_sets = select(&db, "SELECT * FROM label_sets", |cells| {
            (cells.count(), LabelSet { labels: cells.labels().into(), runs_in: cells.json() })
        })?;
        let entries = select(&db, "SELECT * FROM periods ORDER BY id", |cells| {
            let (id, block, is_sum) = (cells.count(), cells.count(), cells.flag());
            let span = Span {
                since_ns: cells.scaled(MILLISECOND_NS),
                until_ns: cells.scaled(MILLISECOND_NS),
            };
            cells.skip(1);
            let (elapsed_ns, waits) =
                (cells.scaled(MICROSECOND_NS), Waits { cpu: cells.flag(), io: cells.flag() });
            let (cpus, busy_ns, total_ns) =
                (cells.optional(1), cells.scaled(MICROSECOND_NS), cells.scaled(MICROSECOND_NS));
            let host_cpu = cpus.map(|cpus| HostCpu { cpus: cpus as u32, busy_ns, total_ns });
            let left_out = cells.count();
            let (losses, host_pressure, host) = (cells.json(), cells.pressure(), host.clone());
            let period = Period {
                span,
                elapsed_ns,
                host,
                scoped,
                waits,
                host_cpu,
                host_pressure,
                losses,
                ..<_>::default()
            };
            Entry { id, block, is_sum, left_out, period }
        })?;
        Ok(Self {
            db,
            names: names.into_iter().collect(),
            label_sets: label_sets.into_iter().collect(),
            entries,
        })
    }

    pub fn intervals(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|entry| !entry.is_sum)
    }

    fn name(&self, id: u64) -> Name {
        self.names.get(&id).cloned().unwrap_or_default()
    }

    fn values(&self, id: u64) -> BTreeMap<Name, Name> {
        serde_json::from_str(&self.name(id)).unwrap_or_default()
    }

    /// `key` may be just the id.
    fn label_set(&self, key: u64) -> LabelSet {
        self.label_sets.get(&(key % (1 << ROW_BITS))).cloned().unwrap_or_default()
    }

    /// The rows that are stored for `entry`, but for single processes and requests.
    pub fn period(&self, entry: &Entry) -> Result<Period> {
        let ids = entry.id..=entry.id;
        Ok(Period {
            commands: self.commands(&ids)?,
            services: self.services(&ids)?,
            fields: self.fields(entry)?,
            ..entry.period.clone()
        })
    }

    /// The same, with the rows that were left out because they would only have repeated themselves.
    pub fn whole_period(&self, entry: &Entry) -> Result<Period> {
        let mut period = self.period(entry)?;
        if entry.is_sum || entry.block >= entry.id {
            return Ok(period);
        }
        let earlier = entry.block..=entry.id - 1;
        let mut commands: BTreeMap<_, _> =
            self.commands(&earlier)?.into_iter().map(|it| (it.labels.clone(), it)).collect();
        period.commands.iter().for_each(|row| drop(commands.remove(&row.labels)));
        period
            .commands
            .extend(commands.values().filter(|row| row.running > 0).map(command_at_rest));
        let mut services: BTreeMap<_, _> =
            self.services(&earlier)?.into_iter().map(|it| (it.service.clone(), it)).collect();
        period.services.iter().for_each(|row| drop(services.remove(&row.service)));
        period.services.extend(services.values().map(service_at_rest).filter(|row| !row.is_void()));
        Ok(period)
    }

    fn commands(&self, ids: &RangeInclusive<u64>) -> Result<Vec<CommandRow>> {
        let mut rows = select(
            &self.db,
            &format!("SELECT * FROM usage WHERE {} ORDER BY key", keys_of(ids)),
            |cells| {
                let key = cells.count();
                let LabelSet { labels, runs_in } = self.label_set(key);
                let (ended_cpu_ns, lifetime_ns) =
                    (cells.optional(MICROSECOND_NS), cells.optional(MICROSECOND_NS));
                let (running, threads) = (cells.count(), cells.count());
                let (resident_bytes, max_rss_bytes) = (cells.scaled(KIB), cells.optional(KIB));
                let mut totals = Totals::default();
                cells.counters(&mut totals, columns::COMMON);
                totals.ended_cpu_ns = ended_cpu_ns.unwrap_or(totals.cpu_ns());
                totals.lifetime_ns = lifetime_ns.unwrap_or(totals.real_ns);
                (
                    key,
                    CommandRow {
                        labels,
                        runs_in,
                        totals,
                        running,
                        threads,
                        resident_bytes,
                        max_rss_bytes,
                        ..<_>::default()
                    },
                )
            },
        )?;
        select(&self.db, &format!("SELECT * FROM rare_usage WHERE {}", keys_of(ids)), |cells| {
            let Ok(at) = rows.binary_search_by_key(&cells.count(), |(key, _)| *key) else { return };
            rows[at].1.blocked_threads = cells.count();
            // `[details]` are there for SQL alone.
            cells.skip(4);
            cells.counters(&mut rows[at].1.totals, columns::RARE);
        })?;
        Ok(rows.into_iter().map(|(_, row)| row).collect())
    }

    fn services(&self, ids: &RangeInclusive<u64>) -> Result<Vec<ServiceRow>> {
        select(
            &self.db,
            &format!("SELECT * FROM service_usage WHERE {} ORDER BY key", keys_of(ids)),
            |cells| ServiceRow {
                service: self.label_set(cells.count()).labels.service.clone(),
                cgroups: cells.count(),
                quotas: Quotas {
                    throttled_ns: cells.optional(MICROSECOND_NS),
                    cpu_limit_cores: cells.thousandths(),
                    memory_bytes: cells.optional(KIB),
                    memory_limit_bytes: cells.optional(KIB),
                    memory_worst_ratio: cells.thousandths(),
                },
                pressure: cells.pressure(),
            },
        )
    }

    fn fields(&self, entry: &Entry) -> Result<Vec<FieldRanking>> {
        let keys = keys_of(&(entry.id..=entry.id));
        let mut fields = select(
            &self.db,
            &format!("SELECT * FROM field_totals WHERE {keys} ORDER BY key"),
            |cells| {
                cells.skip(1);
                let name = self.name(cells.count());
                let mut ranking = |unit| Ranking {
                    total: cells.scaled(unit),
                    max_error: cells.scaled(unit),
                    ..Ranking::default()
                };
                FieldRanking {
                    name,
                    window_ns: entry.period.elapsed_ns,
                    cpu_ns: ranking(MICROSECOND_NS),
                    io_bytes: ranking(1),
                }
            },
        )?;
        if fields.is_empty() {
            return Ok(fields);
        }
        // A value's own row comes before those of the commands behind it.
        select(
            &self.db,
            &format!("SELECT * FROM field_weights WHERE {keys} ORDER BY key"),
            |cells| {
                cells.skip(1);
                let (name, value, label_set) =
                    (self.name(cells.count()), self.name(cells.count()), cells.optional(1));
                let (cpu_ns, io_bytes) = (cells.optional(MICROSECOND_NS), cells.optional(1));
                let Some(field) = fields.iter_mut().find(|field| field.name == name) else {
                    return;
                };
                let ranked = |weight| Ranked { value: value.clone(), weight, commands: Vec::new() };
                match label_set {
                    None if value.is_empty() => {
                        field.cpu_ns.no_value.weight = cpu_ns.unwrap_or(0);
                        field.io_bytes.no_value.weight = io_bytes.unwrap_or(0);
                    }
                    None => {
                        field.cpu_ns.values.extend(cpu_ns.map(ranked));
                        field.io_bytes.values.extend(io_bytes.map(ranked));
                    }
                    Some(id) => {
                        let command = RankedCommand {
                            labels: self.label_set(id).labels,
                            weight: cpu_ns.unwrap_or(0),
                        };
                        let Ranking { values, no_value, .. } = &mut field.cpu_ns;
                        let mut rows = values.iter_mut().chain([no_value]);
                        if let Some(ranked) = rows.find(|it| it.value == value) {
                            ranked.commands.push(command);
                        }
                    }
                }
            },
        )?;
        let rankings = fields.iter_mut().flat_map(|field| [&mut field.cpu_ns, &mut field.io_bytes]);
        rankings.for_each(|ranking| ranking.values.sort_by_key(|ranked| Reverse(ranked.weight)));
        Ok(fields)
    }

    /// The rows of some intervals that belong to the services of `filter`, as a condition.
    pub fn condition(&self, ids: &RangeInclusive<u64>, filter: &ServiceFilter) -> String {
        if filter.0.is_none() {
            return keys_of(ids);
        }
        let chosen =
            self.label_sets.iter().filter(|(_, it)| filter.takes(&it.labels.service, &it.runs_in));
        let chosen: Vec<String> = chosen.map(|(id, _)| id.to_string()).collect();
        format!("{} AND label_set IN ({})", keys_of(ids), chosen.join(","))
    }

    /// `clauses` follow WHERE. Each row comes with its key, and if it was running, its CPU time in
    /// its interval.
    pub fn processes(&self, clauses: &str) -> Result<Vec<(u64, ProcessRow, u64)>> {
        select(&self.db, &format!("SELECT * FROM kept_processes WHERE {clauses}"), |cells| {
            let (key, labels) = (cells.count(), self.label_set(cells.count()).labels);
            let (pid, ppid, uid) =
                (cells.count() as u32, cells.count() as u32, cells.optional(1).map(|it| it as u32));
            let (user, parent_cmd, fields) =
                (self.name(cells.count()), self.name(cells.count()), self.values(cells.count()));
            let identity = Identity {
                labels,
                fields,
                request_id: cells.text().map(text::name),
                ..<_>::default()
            };
            let args =
                cells.json::<Vec<String>>().iter().flat_map(|arg| arg.bytes().chain([0])).collect();
            let (start_ns, status, oom) =
                (cells.scaled(MICROSECOND_NS), cells.optional(1), cells.flag());
            let (interval_cpu_ns, memory_bytes) = (cells.scaled(MICROSECOND_NS), cells.scaled(KIB));
            let mut usage = Totals::default();
            cells.counters(&mut usage, columns::of_a_process());
            let exit = status.map(|it| Exit {
                time_ns: start_ns.saturating_add(usage.real_ns),
                status: it as u16,
                oom,
            });
            let (peak_bytes, resident_bytes) =
                if exit.is_some() { (memory_bytes, 0) } else { (0, memory_bytes) };
            let process = Process {
                pid,
                ppid,
                start_ns,
                usage,
                resident_bytes,
                peak_bytes,
                exit,
                ..<_>::default()
            };
            (
                key,
                ProcessRow { process, identity: identity.into(), uid, user, parent_cmd, args },
                interval_cpu_ns,
            )
        })
    }

    /// `clauses` follow WHERE.
    pub fn requests(&self, clauses: &str) -> Result<Vec<RequestRow>> {
        select(&self.db, &format!("SELECT * FROM kept_requests WHERE {clauses}"), |cells| {
            cells.skip(1);
            let service_name = self.label_set(cells.count()).labels.service.service_name.clone();
            let time_ns = cells.scaled(MILLISECOND_NS);
            let request =
                Request { id: cells.name(), service_name, values: self.values(cells.count()) };
            let (heaviest, is_partial) = (self.name(cells.count()), cells.flag());
            let mut cost = Cost { peak_bytes: cells.scaled(KIB), ..Cost::default() };
            cells.counters(&mut cost.usage, columns::of_a_request());
            RequestRow { time_ns, request, cost, heaviest, is_partial }
        })
    }

    /// All that was kept of one interval.
    pub fn kept(&self, entry: &Entry) -> Result<Kept> {
        let keys = keys_of(&(entry.id..=entry.id));
        let mut kept = Kept { requests: self.requests(&keys)?, ..Kept::default() };
        for (_, row, cpu_ns) in self.processes(&keys)? {
            if row.process.exit.is_some() {
                kept.exits.push(row)
            } else {
                kept.running.push((row, cpu_ns))
            }
        }
        Ok(kept)
    }
}
