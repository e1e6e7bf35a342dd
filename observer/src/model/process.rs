//! One process: what it used, and how it ended.

use super::{
    counters::{Totals, Waits},
    labels::{Identity, Labels, Name},
};
use observer_common::{Key, Outcome, YOUNG_NS, flag};
use std::sync::Arc;

/// Until when the usage of a process is held back; 0 if it is not. `flags` are a reading's.
///
/// A new fork is probably about to exec, and all that it has used then belongs to the new command.
/// Counters and profiles both follow this rule.
pub fn held_until_ns(key: Key, flags: u8) -> u64 {
    if flags & flag::EXECED == 0 { key.start_ns.saturating_add(YOUNG_NS) } else { 0 }
}

/// A process, as it was last seen.
#[derive(Clone, Copy, Debug)]
pub struct Sighting {
    pub key: Key,
    pub time_ns: u64,
    pub has_ended: bool,
}

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exit {
    pub time_ns: u64,
    /// As `wait4` reports it.
    pub status: u16,
    pub oom: bool,
}

impl Exit {
    pub fn signal(&self) -> Option<u8> {
        Some((self.status & 0x7f) as u8).filter(|signal| *signal != 0)
    }

    pub fn code(&self) -> Option<u8> {
        self.signal().is_none().then_some((self.status >> 8) as u8)
    }

    pub fn failed(&self) -> bool {
        self.status != 0
    }

    /// An OOM kill is the highest. SIGPIPE and SIGTERM are everyday ways to end.
    pub fn gravity(&self) -> u8 {
        match self.signal() {
            Some(_) if self.oom => 4,
            Some(13 | 15) => 2,
            Some(_) => 3,
            None => u8::from(self.failed()),
        }
    }

    /// At most eight characters.
    pub fn describe(&self) -> String {
        match (self.outcome(), self.signal()) {
            (Outcome::Success, _) => "ok".to_owned(),
            (Outcome::Oom, _) => "OOM kill".to_owned(),
            (_, Some(signal)) => signal_hook::low_level::signal_name(signal.into())
                .map_or_else(|| format!("SIG{signal}"), |name| name.chars().take(8).collect()),
            (_, None) => format!("exit {}", self.code().unwrap_or(0)),
        }
    }

    pub fn outcome(&self) -> Outcome {
        match self.signal() {
            Some(_) if self.oom => Outcome::Oom,
            Some(_) => Outcome::Signal,
            None if self.failed() => Outcome::Error,
            None => Outcome::Success,
        }
    }
}

/// One process, over its whole life so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Process {
    pub pid: u32,
    pub ppid: u32,
    pub start_ns: u64,
    pub usage: Totals,
    /// These three are 0 once it has ended.
    pub threads: u32,
    pub blocked_threads: u32,
    pub resident_bytes: u64,
    /// 0 if unknown.
    pub peak_bytes: u64,
    pub exit: Option<Exit>,
}

impl Process {
    pub fn key(&self) -> Key {
        Key { start_ns: self.start_ns, pid: self.pid, pad: 0 }
    }

    pub fn sighting(&self) -> Sighting {
        let time_ns = self.start_ns.saturating_add(self.usage.real_ns);
        Sighting { key: self.key(), time_ns, has_ended: self.exit.is_some() }
    }

    /// Moves its times to another clock.
    pub fn retime(&mut self, convert: impl Fn(u64) -> u64) {
        self.start_ns = convert(self.start_ns);
        if let Some(exit) = &mut self.exit {
            exit.time_ns = convert(exit.time_ns);
        }
    }

    /// Its peak once it has ended.
    pub fn memory_bytes(&self) -> u64 {
        if self.exit.is_some() { self.peak_bytes } else { self.resident_bytes }
    }
}

/// A process, with whose it is.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ProcessRow {
    pub process: Process,
    pub identity: Arc<Identity>,
    /// The effective one. `None` from a daemon that does not say.
    pub uid: Option<u32>,
    /// Its name on the host, if that has been looked up.
    pub user: Name,
    pub parent_cmd: Name,
    /// NUL-separated. Show them only on request.
    pub args: Arc<[u8]>,
}

impl ProcessRow {
    pub fn labels(&self) -> &Arc<Labels> {
        &self.identity.labels
    }

    /// Its user's name, or failing that, id.
    pub fn user_or_uid(&self) -> Option<String> {
        if self.user.is_empty() {
            self.uid.map(|uid| uid.to_string())
        } else {
            Some(self.user.to_string())
        }
    }

    /// When it ended, or was last seen running.
    pub fn end_ns(&self) -> u64 {
        self.process.sighting().time_ns
    }
}

/// The processes that have finished since a reader last asked.
#[derive(Debug, Default)]
pub struct Tail {
    /// Tells one run of the daemon from another.
    pub started_ns: u64,
    /// How many have finished in all. The reader gives this the next time.
    pub count: u64,
    /// Those that were no longer held.
    pub missed: u64,
    pub waits: Waits,
    pub exits: Vec<ProcessRow>,
}
