//! Writes periods to one file.

use super::{
    columns::{self, KIB, ROW_BITS},
    database::{self, Row, json},
};
use crate::{
    export::mask,
    model::{
        CommandRow, FieldRanking, Incident, Labels, MILLISECOND_NS, Name, Period, ProcessRow,
        RequestRow, Service, ServiceRow,
    },
};
use anyhow::{Result, ensure};
use foldhash::HashMap;
use rusqlite::Connection;
use std::{collections::BTreeMap, path::Path, sync::Arc};

/// Where a period stands in its file.
#[derive(Clone, Copy)]
pub struct Place {
    pub id: u64,
    /// The id of the first interval of its block.
    pub block: u64,
    pub is_sum: bool,
    /// When it ended.
    pub monotonic_ns: u64,
}

/// After an error it must be dropped: it may remember ids that were rolled back.
pub struct FileWriter {
    db: Connection,
    names: HashMap<Name, u64>,
    label_sets: HashMap<Arc<Labels>, Vec<(Vec<Name>, u64)>>,
    label_set_count: u64,
    /// About how much memory those take.
    pub remembered_bytes: usize,
}

impl FileWriter {
    /// Its write-ahead log is emptied whenever it reaches `log_bytes`.
    pub fn create(path: &Path, first: &Period, log_bytes: u64) -> Result<Self> {
        let origin = (&first.host, first.scoped);
        let db = database::create(path, include_str!("schema.sql"), origin, log_bytes)?;
        let (names, label_sets, label_set_count, remembered_bytes) = Default::default();
        Ok(Self { db, names, label_sets, label_set_count, remembered_bytes })
    }

    /// Writes all of them or none, and returns once they are on the disk.
    pub fn commit<'a>(
        &mut self,
        periods: impl Iterator<Item = (Place, &'a Period)>,
        incidents: &[Incident],
    ) -> Result<()> {
        self.db.execute_batch("BEGIN IMMEDIATE")?;
        for (place, period) in periods {
            self.write(place, period)?;
        }
        incidents.iter().try_for_each(|incident| self.write_incident(incident))?;
        Ok(self.db.execute_batch("COMMIT")?)
    }

    fn insert(&self, table: &str, row: Row) -> Result<()> {
        database::insert(&self.db, table, row)
    }

    fn write_incident(&self, incident: &Incident) -> Result<()> {
        let row = (Row::default().count(incident.id).text(incident.resource.name()))
            .scaled(incident.span.since_ns, MILLISECOND_NS)
            .scaled(incident.span.until_ns, MILLISECOND_NS);
        self.insert("incidents", row.with(json(incident)))
    }

    /// `None` for the empty text.
    fn name(&mut self, text: &str) -> Result<Option<u64>> {
        if let id @ Some(_) = self.names.get(text).copied() {
            return Ok(id);
        } else if text.is_empty() {
            return Ok(None);
        }
        let id = self.names.len() as u64 + 1;
        self.insert("names", Row::default().count(id).text(text))?;
        self.names.insert(text.into(), id);
        self.remembered_bytes += 64 + text.len();
        Ok(Some(id))
    }

    fn values(&mut self, values: &BTreeMap<Name, Name>) -> Result<Option<u64>> {
        self.name(&json(values).unwrap_or_default())
    }

    /// With `runs_in` as `None`, any row with these labels will do.
    fn label_set(&mut self, labels: &Arc<Labels>, runs_in: Option<&[Name]>) -> Result<u64> {
        let mut known = self.label_sets.get(labels).into_iter().flatten();
        if let Some((_, id)) = known.find(|(known, _)| runs_in.is_none_or(|it| it == known)) {
            return Ok(*id);
        }
        self.label_set_count += 1;
        let (id, runs_in) = (self.label_set_count, runs_in.unwrap_or_default());
        ensure!(id < 1 << ROW_BITS, "there are too many label sets: lower `max` under [series]");
        let Service { service_name, k8s_namespace, k8s_container } = &labels.service;
        let names = [service_name, k8s_namespace, k8s_container, &labels.cmd, &labels.subcmd];
        let row = names.iter().fold(Row::default().count(id), |row, name| row.text(&***name));
        self.insert("label_sets", row.with(json(&labels.extra)).with(json(&runs_in)))?;
        let ids = self.label_sets.entry(labels.clone()).or_insert_with(|| Vec::with_capacity(1));
        ids.push((runs_in.to_vec(), id));
        self.remembered_bytes +=
            names.into_iter().chain(labels.extra.values()).map(|it| 64 + it.len()).sum::<usize>();
        Ok(id)
    }

    /// A service is a label set with no command.
    fn service(&mut self, service: Service) -> Result<u64> {
        self.label_set(&Arc::new(Labels { service, ..Labels::default() }), None)
    }

    fn write(&mut self, place: Place, period: &Period) -> Result<()> {
        let Period { span, waits, host_cpu, kept, .. } = period;
        let row = (Row::default().count(place.id).count(place.block).with(place.is_sum))
            .scaled(span.since_ns, MILLISECOND_NS)
            .scaled(span.until_ns, MILLISECOND_NS)
            .micros(place.monotonic_ns)
            .micros(period.elapsed_ns)
            .with(waits.cpu)
            .with(waits.io)
            .with(host_cpu.map(|it| it.cpus))
            .micros(host_cpu.map(|it| it.busy_ns))
            .micros(host_cpu.map(|it| it.total_ns))
            .count((!place.is_sum).then(|| period.left_out()))
            .with(json(&period.losses));
        self.insert("periods", row.pressure(period.host_pressure))?;

        let first_key = place.id << ROW_BITS;
        // In the order of their keys, which lets SQLite fill each page.
        let ids = period
            .commands
            .iter()
            .map(|row| Ok((self.label_set(&row.labels, Some(&row.runs_in))?, row)));
        for (id, row) in ids.collect::<Result<BTreeMap<_, _>>>()? {
            self.write_command(first_key + id, row)?;
        }
        let ids = period.services.iter().map(|row| Ok((self.service(row.service.clone())?, row)));
        for (id, row) in ids.collect::<Result<BTreeMap<_, _>>>()? {
            self.write_service(first_key + id, row)?;
        }
        let mut keys = first_key..;
        let mut keyed = || Row::default().count(keys.next());
        for field in &period.fields {
            self.write_field(&mut keyed, field)?;
        }
        let running = kept.running.iter().map(|(row, cpu_ns)| (row, Some(*cpu_ns)));
        for (row, interval_cpu_ns) in kept.exits.iter().map(|row| (row, None)).chain(running) {
            self.write_process(keyed(), row, interval_cpu_ns)?;
        }
        kept.requests.iter().try_for_each(|row| self.write_request(keyed(), row))
    }

    fn write_command(&mut self, key: u64, command: &CommandRow) -> Result<()> {
        let (totals, details) = (command.totals, command.details.unwrap_or_default());
        // For brief processes these two repeat other columns, and a NULL takes no room.
        let row = (Row::default().count(key))
            .micros(Some(totals.ended_cpu_ns).filter(|ns| *ns != totals.cpu_ns()))
            .micros(Some(totals.lifetime_ns).filter(|ns| *ns != totals.real_ns))
            .count(command.running)
            .count(command.threads)
            .scaled(command.resident_bytes, KIB)
            .scaled(command.max_rss_bytes, KIB);
        self.insert("usage", row.counters(totals, columns::COMMON))?;
        let rare = (Row::default().count(key).count(command.blocked_threads))
            .count(details.open_files)
            .with(details.open_files_worst_ratio)
            .scaled(details.swapped_bytes, KIB)
            .scaled(details.proportional_bytes, KIB)
            .counters(totals, columns::RARE);
        if rare.is_all_zeros() { Ok(()) } else { self.insert("rare_usage", rare) }
    }

    fn write_service(&mut self, key: u64, service: &ServiceRow) -> Result<()> {
        let quotas = service.quotas;
        let row = (Row::default().count(key).count(service.cgroups))
            .micros(quotas.throttled_ns)
            .thousandths(quotas.cpu_limit_cores)
            .scaled(quotas.memory_bytes, KIB)
            .scaled(quotas.memory_limit_bytes, KIB)
            .thousandths(quotas.memory_worst_ratio);
        self.insert("service_usage", row.pressure(service.pressure))
    }

    fn write_field(&mut self, keyed: &mut impl FnMut() -> Row, field: &FieldRanking) -> Result<()> {
        let (name, cpu, io) = (self.name(&field.name)?, &field.cpu_ns, &field.io_bytes);
        let totals = keyed().count(name).micros(cpu.total).micros(cpu.max_error);
        self.insert("field_totals", totals.count(io.total).count(io.max_error))?;
        let mut weights = BTreeMap::<&Name, [Option<u64>; 2]>::new();
        for (at, ranking) in [cpu, io].into_iter().enumerate() {
            ranking
                .rows()
                .for_each(|it| weights.entry(&it.value).or_default()[at] = Some(it.weight));
        }
        for (value, [cpu_ns, io_bytes]) in weights {
            let row = keyed().count(name).count(self.name(value)?).count(None);
            self.insert("field_weights", row.micros(cpu_ns).count(io_bytes))?;
        }
        for ranked in cpu.rows() {
            for command in &ranked.commands {
                let row = keyed().count(name).count(self.name(&ranked.value)?);
                let row = row.count(self.label_set(&command.labels, None)?);
                self.insert("field_weights", row.micros(command.weight).count(None))?;
            }
        }
        Ok(())
    }

    fn write_process(
        &mut self,
        keyed: Row,
        kept: &ProcessRow,
        interval_cpu_ns: Option<u64>,
    ) -> Result<()> {
        let ProcessRow { process, identity, .. } = kept;
        let row = (keyed.count(self.label_set(kept.labels(), None)?))
            .with(process.pid)
            .with(process.ppid)
            .with(kept.uid)
            .count(self.name(&kept.user)?)
            .count(self.name(&kept.parent_cmd)?)
            .count(self.values(&identity.fields)?)
            .text(identity.request_id.as_deref())
            .with(json(&mask::masked(&kept.args)))
            .micros(process.start_ns)
            .with(process.exit.map(|exit| exit.status))
            .with(process.exit.is_some_and(|exit| exit.oom))
            .micros(interval_cpu_ns)
            .scaled(process.memory_bytes(), KIB);
        self.insert("kept_processes", row.counters(process.usage, columns::of_a_process()))
    }

    fn write_request(&mut self, keyed: Row, kept: &RequestRow) -> Result<()> {
        let RequestRow { request, cost, .. } = kept;
        let row = (keyed.count(self.service(Service::named(request.service_name.clone()))?))
            .scaled(kept.time_ns, MILLISECOND_NS)
            .text(&*request.id)
            .count(self.values(&request.values)?)
            .count(self.name(&kept.heaviest)?)
            .with(kept.is_partial)
            .scaled(cost.peak_bytes, KIB);
        self.insert("kept_requests", row.counters(cost.usage, columns::of_a_request()))
    }
}
