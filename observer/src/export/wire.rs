//! The JSON of `/api/v1/snapshot`. It is released, and so has types of its own: the model may
//! change, but no key here may. Every key has a default, so that a `top` and a daemon of different
//! releases work together.

use crate::model::{
    self, Accounts, FieldRanking, Health, Host, HostCpu, Labels, Name, Pressure, Quotas, Service,
    Totals, Waits,
};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, sync::Arc};

/// The one key that every version of a snapshot has.
#[derive(Deserialize)]
pub struct Version {
    pub version: u32,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Snapshot {
    /// 0 from a daemon that sends none. Its figures mean what those of version 1 do.
    version: u32,
    host: Name,
    boot_id: Name,
    time_ns: u64,
    started_ns: u64,
    unix_time_ns: u64,
    scoped: bool,
    waits: Waits,
    series_limit: usize,
    commands: Vec<Command>,
    processes: Vec<Process>,
    exits: Vec<Process>,
    fields: Vec<FieldRanking>,
    host_cpu: Option<HostCpu>,
    pressure: PressureReport,
    quotas: Vec<ServiceQuotas>,
    losses: BTreeMap<Name, u64>,
    collectors: BTreeMap<Name, bool>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct Command {
    #[serde(flatten)]
    labels: Arc<Labels>,
    born_ns: u64,
    totals: Totals,
    running: u64,
    threads: u64,
    blocked_threads: u64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    runs_in: Vec<Name>,
    resident_bytes: u64,
    max_rss_bytes: Option<u64>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct Process {
    #[serde(flatten)]
    labels: Arc<Labels>,
    pid: u32,
    ppid: u32,
    start_ns: u64,
    usage: Totals,
    resident_bytes: u64,
    peak_bytes: u64,
    exit: Option<Exit>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct Exit {
    time_ns: u64,
    status: u16,
    oom: bool,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct PressureReport {
    host: Pressure,
    services: Vec<ServicePressure>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct ServicePressure {
    #[serde(flatten)]
    service: Service,
    cgroups: u64,
    pressure: Pressure,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct ServiceQuotas {
    #[serde(flatten)]
    service: Service,
    quotas: Quotas,
}

/// Leaves out the fields whose values may not leave the host.
impl From<&model::Snapshot> for Snapshot {
    fn from(snapshot: &model::Snapshot) -> Self {
        let model::Snapshot { host, accounts, pressure, health, .. } = snapshot;
        let commands = accounts.commands.iter().map(|row| Command {
            labels: row.labels.clone(),
            born_ns: row.born_ns,
            totals: row.totals,
            running: row.running,
            threads: row.threads,
            blocked_threads: row.blocked_threads,
            runs_in: row.runs_in.clone(),
            resident_bytes: row.resident_bytes,
            max_rss_bytes: row.max_rss_bytes,
        });
        let quotas = snapshot.quotas.iter();
        let quotas =
            quotas.map(|row| ServiceQuotas { service: row.service.clone(), quotas: row.quotas });
        let services = pressure.services.iter().map(|row| ServicePressure {
            service: row.service.clone(),
            cgroups: row.cgroups,
            pressure: row.pressure,
        });
        Self {
            version: snapshot.version,
            host: host.name.clone(),
            boot_id: host.boot_id.clone(),
            time_ns: accounts.time_ns,
            started_ns: snapshot.started_ns,
            unix_time_ns: snapshot.unix_time_ns,
            scoped: snapshot.scoped,
            waits: snapshot.waits,
            series_limit: accounts.series_limit,
            commands: commands.collect(),
            processes: accounts.processes.iter().map(Process::from).collect(),
            exits: accounts.exits.iter().map(Process::from).collect(),
            fields: accounts.fields.iter().filter(|field| field.is_served).cloned().collect(),
            host_cpu: snapshot.host_cpu,
            pressure: PressureReport { host: pressure.host, services: services.collect() },
            quotas: quotas.collect(),
            losses: health.losses.clone(),
            collectors: health.collectors.clone(),
        }
    }
}

/// What the wire does not carry is left at its default.
impl From<Snapshot> for model::Snapshot {
    fn from(wire: Snapshot) -> Self {
        let commands = wire.commands.into_iter().map(|row| model::CommandRow {
            labels: row.labels,
            born_ns: row.born_ns,
            totals: row.totals,
            running: row.running,
            resident_bytes: row.resident_bytes,
            max_rss_bytes: row.max_rss_bytes,
            threads: row.threads,
            blocked_threads: row.blocked_threads,
            runs_in: row.runs_in,
            details: None,
            durations: None,
        });
        let quotas = wire.quotas.into_iter().map(|ServiceQuotas { service, quotas }| {
            model::ServiceQuotas { service, born_ns: 0, quotas }
        });
        let services = wire.pressure.services.into_iter().map(|row| {
            let ServicePressure { service, cgroups, pressure } = row;
            model::ServicePressure { service, born_ns: 0, cgroups, pressure }
        });
        Self {
            version: wire.version,
            host: Host { name: wire.host, boot_id: wire.boot_id },
            started_ns: wire.started_ns,
            unix_time_ns: wire.unix_time_ns,
            scoped: wire.scoped,
            waits: wire.waits,
            accounts: Accounts {
                time_ns: wire.time_ns,
                series_limit: wire.series_limit,
                commands: commands.collect(),
                processes: wire.processes.into_iter().map(Into::into).collect(),
                exits: wire.exits.into_iter().map(Into::into).collect(),
                fields: wire.fields,
                prepare: Vec::new(),
            },
            host_cpu: wire.host_cpu,
            pressure: model::PressureReport {
                host: wire.pressure.host,
                services: services.collect(),
            },
            quotas: quotas.collect(),
            health: Health { losses: wire.losses, collectors: wire.collectors },
            ..Self::default()
        }
    }
}

impl From<&model::ProcessRow> for Process {
    fn from(row: &model::ProcessRow) -> Self {
        let model::Process { pid, ppid, start_ns, usage, resident_bytes, peak_bytes, exit, .. } =
            row.process;
        let exit = exit.map(|model::Exit { time_ns, status, oom }| Exit { time_ns, status, oom });
        let labels = row.labels.clone();
        Self { labels, pid, ppid, start_ns, usage, resident_bytes, peak_bytes, exit }
    }
}

impl From<Process> for model::ProcessRow {
    fn from(row: Process) -> Self {
        let Process { labels, pid, ppid, start_ns, usage, resident_bytes, peak_bytes, exit } = row;
        let exit = exit.map(|Exit { time_ns, status, oom }| model::Exit { time_ns, status, oom });
        let process = model::Process {
            pid,
            ppid,
            start_ns,
            usage,
            resident_bytes,
            peak_bytes,
            exit,
            ..<_>::default()
        };
        Self { labels, process }
    }
}
