//! `observer events`: a line for each finished process.

use super::{mask::masked, rows};
use crate::{
    model::{Labels, Name, ProcessRow, Waits},
    text,
};
use serde::Serialize;
use std::collections::BTreeMap;

#[derive(Serialize)]
pub struct Object<'a> {
    time: String,
    pid: u32,
    ppid: u32,
    #[serde(flatten)]
    labels: &'a Labels,
    parent_cmd: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    uid: Option<u32>,
    #[serde(skip_serializing_if = "str::is_empty")]
    user: &'a str,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    fields: &'a BTreeMap<Name, Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    correlation_id: Option<&'a str>,
    outcome: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    exit_code: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    signal: Option<u8>,
    #[serde(flatten)]
    usage: rows::Usage,
    #[serde(skip_serializing_if = "Option::is_none")]
    args: Option<Vec<String>>,
}

pub struct Printer {
    pub json: bool,
    pub with_args: bool,
    pub waits: Waits,
    /// For history, whose times are asked for in the local zone, and may be days old.
    pub with_dates: bool,
}

impl Printer {
    fn columns(&self, cells: [&str; 12]) -> String {
        let [time, pid, ppid, service, parent, status, cpu, cpu_wait, io_wait, real, peak, command] =
            cells;
        let (service, parent) = (text::fit(service, 20), text::fit(parent, 10));
        let waits: String =
            self.waits.known_of([cpu_wait, io_wait]).map(|it| format!(" {it:>6}")).collect();
        let width = if self.with_dates { 23 } else { 13 };
        format!(
            "{time:<width$} {pid:>7} {ppid:>7} {service} {parent} {status:<8} {cpu:>6}{waits} {real:>6} {peak:>5} {command}\n"
        )
    }

    pub fn header(&self) -> String {
        let titles = [
            "TIME", "PID", "PPID", "SERVICE", "PARENT", "STATUS", "CPU", "WAIT", "IOWAIT", "LIFE",
            "PEAK", "COMMAND",
        ];
        if self.json { String::new() } else { self.columns(titles) }
    }

    /// Its times are on the wall clock. For one that is running, `outcome` says so.
    pub fn object<'a>(&self, row: &'a ProcessRow) -> Object<'a> {
        let ProcessRow { process, identity, .. } = row;
        let peak_bytes = Some(process.memory_bytes()).filter(|bytes| *bytes > 0);
        Object {
            time: text::timestamp(row.end_ns()),
            pid: process.pid,
            ppid: process.ppid,
            labels: &identity.labels,
            parent_cmd: &row.parent_cmd,
            uid: row.uid,
            user: &row.user,
            fields: &identity.fields,
            correlation_id: identity.request_id.as_deref(),
            outcome: process
                .exit
                .map_or("running", |exit| crate::model::OUTCOMES[exit.outcome() as usize]),
            exit_code: process.exit.and_then(|exit| exit.code()),
            signal: process.exit.and_then(|exit| exit.signal()),
            usage: rows::Usage::new(&process.usage, peak_bytes, self.waits),
            args: self.with_args.then(|| masked(&row.args)),
        }
    }

    /// Its times are on the wall clock.
    pub fn line(&self, finished: &ProcessRow) -> String {
        let ProcessRow { process, identity, parent_cmd, args, .. } = finished;
        let Some(exit) = process.exit else { return String::new() };
        if self.json {
            return text::json(&self.object(finished)) + "\n";
        }
        let time = match self.with_dates {
            true => text::times::local(exit.time_ns, "%F %T%.3f"),
            false => text::timestamp(exit.time_ns).split_off(11),
        };
        let peak_bytes = Some(process.peak_bytes).filter(|bytes| *bytes > 0);
        let args = self.with_args.then(|| masked(args));
        let whole = args.filter(|args| !args.is_empty()).map(|args| text::command_line(&args));
        self.columns([
            &time,
            &process.pid.to_string(),
            &process.ppid.to_string(),
            &identity.labels.service.service_name,
            if parent_cmd.is_empty() { "-" } else { parent_cmd },
            &exit.describe(),
            &text::duration(process.usage.cpu_ns()),
            &text::duration(process.usage.cpu_wait_ns),
            &text::duration(process.usage.io_wait_ns),
            &text::duration(process.usage.real_ns),
            &peak_bytes.map_or("-".to_owned(), |bytes| text::bytes(bytes as f64)),
            &text::printable(&whole.unwrap_or_else(|| identity.labels.command())),
        ])
    }
}
