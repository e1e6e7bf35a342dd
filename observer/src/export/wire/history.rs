//! The JSON of `/api/v1/history/…` and `/api/v1/exits`. It is released, as the snapshot's is.

use super::rows::{Command, Process};
use crate::{
    export::disclosure::Disclosure,
    model::{
        self, Cost, Course, FieldRanking, Host, HostCpu, Incident, Kept, Name, Pressure,
        RequestRow, ServiceRow, Span, Totals, Waits,
    },
};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Every answer says its version, which is the snapshot's.
#[derive(Serialize, Deserialize)]
pub struct Versioned<T> {
    pub version: u32,
    pub answer: T,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Period {
    span: Span,
    elapsed_ns: u64,
    host: Name,
    boot_id: Name,
    scoped: bool,
    waits: Waits,
    host_cpu: Option<HostCpu>,
    host_pressure: Pressure,
    losses: BTreeMap<Name, u64>,
    commands: Vec<Command>,
    services: Vec<ServiceRow>,
    fields: Vec<FieldRanking>,
    exits: Vec<Process>,
    running: Vec<(Process, u64)>,
    requests: Vec<Request>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Request {
    time_ns: u64,
    correlation_id: Name,
    service_name: Name,
    values: BTreeMap<Name, Name>,
    usage: Totals,
    peak_bytes: u64,
    heaviest: Name,
    partial: bool,
}

impl From<RequestRow> for Request {
    fn from(RequestRow { time_ns, request, cost, heaviest, is_partial }: RequestRow) -> Self {
        let (model::Request { id, service_name, values }, Cost { usage, peak_bytes }) =
            (request, cost);
        Self {
            time_ns,
            correlation_id: id,
            service_name,
            values,
            usage,
            peak_bytes,
            heaviest,
            partial: is_partial,
        }
    }
}

impl From<Request> for RequestRow {
    fn from(wire: Request) -> Self {
        let Request {
            time_ns,
            correlation_id: id,
            service_name,
            values,
            usage,
            peak_bytes,
            heaviest,
            partial,
        } = wire;
        let (request, cost) =
            (model::Request { id, service_name, values }, Cost { usage, peak_bytes });
        Self { time_ns, request, cost, heaviest, is_partial: partial }
    }
}

impl Period {
    pub fn new(period: model::Period, disclosure: &Disclosure) -> Self {
        let Kept { exits, running, requests } = &period.kept;
        Self {
            span: period.span,
            elapsed_ns: period.elapsed_ns,
            host: period.host.name,
            boot_id: period.host.boot_id,
            scoped: period.scoped,
            waits: period.waits,
            host_cpu: period.host_cpu,
            host_pressure: period.host_pressure,
            losses: period.losses,
            commands: period.commands.iter().map(Into::into).collect(),
            services: period.services,
            fields: disclosure.fields(&period.fields),
            exits: Process::list(exits, disclosure),
            running: running
                .iter()
                .map(|(row, cpu_ns)| (Process::new(row, disclosure), *cpu_ns))
                .collect(),
            requests: requests.iter().map(|row| disclosure.request(row).into()).collect(),
        }
    }
}

impl From<Period> for model::Period {
    fn from(wire: Period) -> Self {
        Self {
            span: wire.span,
            elapsed_ns: wire.elapsed_ns,
            host: Host { name: wire.host, boot_id: wire.boot_id },
            scoped: wire.scoped,
            waits: wire.waits,
            host_cpu: wire.host_cpu,
            host_pressure: wire.host_pressure,
            losses: wire.losses,
            commands: wire.commands.into_iter().map(Into::into).collect(),
            services: wire.services,
            fields: wire.fields,
            kept: Kept {
                exits: wire.exits.into_iter().map(Into::into).collect(),
                running: wire
                    .running
                    .into_iter()
                    .map(|(row, cpu_ns)| (row.into(), cpu_ns))
                    .collect(),
                requests: wire.requests.into_iter().map(Into::into).collect(),
            },
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Window {
    total: Period,
    before: Option<Period>,
    course: Course,
    incidents: Vec<Incident>,
}

impl Window {
    pub fn new(
        model::Window { total, before, course, incidents }: model::Window,
        disclosure: &Disclosure,
    ) -> Self {
        Self {
            total: Period::new(total, disclosure),
            before: before.map(|it| Period::new(it, disclosure)),
            course,
            incidents: disclosure.incidents(incidents),
        }
    }
}

impl From<Window> for model::Window {
    fn from(Window { total, before, course, incidents }: Window) -> Self {
        Self { total: total.into(), before: before.map(Into::into), course, incidents }
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ExitsPage {
    waits: Waits,
    exits: Vec<Process>,
    left_out: u64,
    unreadable: Vec<String>,
    next: Option<(u64, u64)>,
}

impl ExitsPage {
    pub fn new(
        model::ExitsPage { waits, exits, left_out, unreadable, next }: model::ExitsPage,
        disclosure: &Disclosure,
    ) -> Self {
        Self { waits, exits: Process::list(&exits, disclosure), left_out, unreadable, next }
    }
}

impl From<ExitsPage> for model::ExitsPage {
    fn from(ExitsPage { waits, exits, left_out, unreadable, next }: ExitsPage) -> Self {
        Self {
            waits,
            exits: exits.into_iter().map(Into::into).collect(),
            left_out,
            unreadable,
            next,
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Tail {
    started_ns: u64,
    count: u64,
    missed: u64,
    waits: Waits,
    exits: Vec<Process>,
}

impl Tail {
    pub fn new(
        model::Tail { started_ns, count, missed, waits, exits }: model::Tail,
        disclosure: &Disclosure,
    ) -> Self {
        Self { started_ns, count, missed, waits, exits: Process::list(&exits, disclosure) }
    }
}

impl From<Tail> for model::Tail {
    fn from(Tail { started_ns, count, missed, waits, exits }: Tail) -> Self {
        Self {
            started_ns,
            count,
            missed,
            waits,
            exits: exits.into_iter().map(Into::into).collect(),
        }
    }
}
