//! The rows that the snapshot and history share.

use crate::{
    export::{disclosure::Disclosure, mask::masked},
    model::{self, CommandRow, Identity, Labels, Name, ProcessRow, Totals},
};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, sync::Arc};

/// With each of its bytes escaped, an argument is still within what a client accepts.
const ARG_MAX: usize = 680;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Command {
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
pub struct Process {
    #[serde(flatten)]
    labels: Arc<Labels>,
    pid: u32,
    ppid: u32,
    start_ns: u64,
    usage: Totals,
    resident_bytes: u64,
    peak_bytes: u64,
    exit: Option<Exit>,
    uid: Option<u32>,
    #[serde(skip_serializing_if = "str::is_empty")]
    user: Name,
    parent_cmd: Name,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    fields: BTreeMap<Name, Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    correlation_id: Option<Name>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    args: Vec<String>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct Exit {
    time_ns: u64,
    status: u16,
    oom: bool,
}

impl From<&CommandRow> for Command {
    fn from(row: &CommandRow) -> Self {
        let CommandRow {
            born_ns,
            totals,
            running,
            threads,
            blocked_threads,
            resident_bytes,
            max_rss_bytes,
            ..
        } = *row;
        let (labels, runs_in) = (row.labels.clone(), row.runs_in.clone());
        Self {
            labels,
            born_ns,
            totals,
            running,
            threads,
            blocked_threads,
            runs_in,
            resident_bytes,
            max_rss_bytes,
        }
    }
}

impl From<Command> for CommandRow {
    fn from(row: Command) -> Self {
        Self {
            labels: row.labels,
            born_ns: row.born_ns,
            totals: row.totals,
            running: row.running,
            threads: row.threads,
            blocked_threads: row.blocked_threads,
            runs_in: row.runs_in,
            resident_bytes: row.resident_bytes,
            max_rss_bytes: row.max_rss_bytes,
            ..Self::default()
        }
    }
}

impl Process {
    pub fn new(row: &ProcessRow, disclosure: &Disclosure) -> Self {
        let ProcessRow { process, identity, uid, user, parent_cmd, args } = disclosure.process(row);
        let Identity { labels, fields, request_id, .. } = Arc::unwrap_or_clone(identity);
        let mut args = masked(&args);
        args.iter_mut().for_each(|arg| arg.truncate(arg.floor_char_boundary(ARG_MAX)));
        Self {
            labels,
            pid: process.pid,
            ppid: process.ppid,
            start_ns: process.start_ns,
            usage: process.usage,
            resident_bytes: process.resident_bytes,
            peak_bytes: process.peak_bytes,
            exit: process.exit.map(|model::Exit { time_ns, status, oom }| Exit {
                time_ns,
                status,
                oom,
            }),
            uid,
            user,
            parent_cmd,
            fields,
            correlation_id: request_id,
            args,
        }
    }

    pub fn list(rows: &[ProcessRow], disclosure: &Disclosure) -> Vec<Self> {
        rows.iter().map(|row| Self::new(row, disclosure)).collect()
    }
}

impl From<Process> for ProcessRow {
    fn from(row: Process) -> Self {
        let Process {
            labels, pid, ppid, start_ns, usage, resident_bytes, peak_bytes, fields, ..
        } = row;
        let exit =
            row.exit.map(|Exit { time_ns, status, oom }| model::Exit { time_ns, status, oom });
        Self {
            process: model::Process {
                pid,
                ppid,
                start_ns,
                usage,
                resident_bytes,
                peak_bytes,
                exit,
                ..<_>::default()
            },
            identity: Identity { labels, fields, request_id: row.correlation_id, ..<_>::default() }
                .into(),
            uid: row.uid,
            user: row.user,
            parent_cmd: row.parent_cmd,
            args: row.args.iter().flat_map(|arg| arg.bytes().chain([0])).collect(),
        }
    }
}
