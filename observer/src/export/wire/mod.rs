//! The JSON of `/api/v1/snapshot`. It is released, and so has types of its own: the model may
//! change, but no key here may. Every key has a default, so that a `top` and a daemon of different
//! releases work together.

pub mod history;
mod rows;

use super::disclosure::Disclosure;
use crate::model::{
    self, Accounts, FieldRanking, Health, Host, HostCpu, Name, Pressure, Quotas, Service, Waits,
};
use rows::{Command, Process};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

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

impl Snapshot {
    pub fn new(snapshot: &model::Snapshot, disclosure: Disclosure) -> Self {
        let model::Snapshot { host, accounts, pressure, health, .. } = snapshot;
        let (commands, disclosure) =
            (accounts.commands.iter().map(Command::from), &disclosure.without_args());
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
            processes: Process::list(&accounts.processes, disclosure),
            exits: Process::list(&accounts.exits, disclosure),
            fields: disclosure.fields(&accounts.fields),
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
        let commands = wire.commands.into_iter().map(Into::into);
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
