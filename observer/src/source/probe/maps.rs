//! The daemon's side of the probes' ring and maps.

use super::{
    load::Probes,
    plain::Plain,
    record::{self, Record},
    syscall::{LOOKUP_AND_DELETE_BATCH, LOOKUP_BATCH, MAX_WALK, in_batches},
};
use crate::{
    model::{Event, Name},
    text,
};
use anyhow::Result;
use observer_common::{
    CGROUP_PATH_MAX, CgroupBirth, Entry, Key, LOSSES_LEN, Loss, Order, Origin, Overflow,
    StoredCommand, kind,
};
use std::collections::BTreeMap;

/// The `reason` label of each.
const LOSSES: [(Loss, &str); LOSSES_LEN] = [
    (Loss::RingFull, "ring_full"),
    (Loss::ProcessMapFull, "process_map_full"),
    (Loss::CommandMapFull, "command_map_full"),
    (Loss::OverflowMapFull, "overflow_map_full"),
    (Loss::CgroupMapFull, "cgroup_map_full"),
    (Loss::CgroupPathTruncated, "cgroup_path_truncated"),
    (Loss::ArgumentsTruncated, "arguments_truncated"),
    (Loss::EnvironmentTruncated, "environment_truncated"),
    (Loss::ExecMissed, "exec_missed"),
    (Loss::ThreadsTruncated, "threads_truncated"),
];

/// What the ring adds to each record.
const RECORD_HEADER_BYTES: usize = 8;

impl Probes {
    /// The next event in the ring. Its size is taken off `left_bytes`, and at 0 there are no more.
    pub fn next_event(&mut self, left_bytes: &mut usize, is_sweeping: bool) -> Option<Event> {
        while *left_bytes > 0 {
            let item = self.ring.next()?;
            *left_bytes = left_bytes.saturating_sub(item.len() + RECORD_HEADER_BYTES);
            match Record::decode(&item) {
                Some(Record::Reading(reading)) if reading.kind == kind::FINAL && !is_sweeping => {
                    return Some(Event::Freed(reading));
                }
                Some(Record::Reading(reading)) => return Some(Event::Reading(reading)),
                Some(Record::Command { command, line }) => {
                    return Some(Event::Exec { command, line });
                }
                Some(Record::Title(it)) => {
                    let title = text::title(&it.text);
                    return Some(Event::LastTitle { key: it.key, context: it.context, title });
                }
                Some(Record::CgroupBirth(CgroupBirth { id, time_ns, .. })) => {
                    drop(item);
                    if let Some(path) = self.cgroup_path(id) {
                        return Some(Event::CgroupCreated { id, time_ns, path });
                    }
                }
                None => self.bad_records += 1,
            }
        }
        None
    }

    /// By [`Loss`].
    fn loss_counts(&self) -> [u64; LOSSES_LEN] {
        self.state.get(&0, 0).map(|state| state.0.losses).unwrap_or_default()
    }

    /// How many records found the ring full.
    pub fn ring_losses(&self) -> u64 {
        self.loss_counts()[Loss::RingFull as usize]
    }

    /// Detail that was lost, by reason.
    pub fn losses(&self) -> BTreeMap<Name, u64> {
        let counts = self.loss_counts();
        let in_kernel = LOSSES.map(|(loss, reason)| (reason.into(), counts[loss as usize]));
        in_kernel.into_iter().chain([("bad_record".into(), self.bad_records)]).collect()
    }

    /// The path of a cgroup in the scope.
    pub fn cgroup_path(&self, id: u64) -> Option<String> {
        let cgroup = self.cgroups.get(&id, 0).ok()?.0;
        let path = &cgroup.path[..cgroup.path.len().min(cgroup.len as usize)];
        let path = if path.is_empty() { "/".into() } else { text::until_nul(path) };
        // Each invalid byte has become three.
        Some(path[..path.floor_char_boundary(CGROUP_PATH_MAX)].to_owned())
    }

    pub fn cgroup_ids(&self) -> Vec<u64> {
        self.cgroups.keys().take(MAX_WALK).flatten().collect()
    }

    /// The probes read its path again if they meet it again.
    pub fn forget_cgroup(&mut self, id: u64) {
        let _ = self.cgroups.remove(&id);
    }

    /// Has each command sent again at its next exec.
    pub fn begin_round(&mut self) {
        let round = self.orders.get(&(Order::Round as u32), 0).unwrap_or(0);
        let _ = self.orders.set(Order::Round as u32, round.wrapping_add(1), 0);
    }

    /// Removes and returns the commands that did not fit in the ring.
    pub fn take_commands(&mut self) -> impl Iterator<Item = Event> {
        self.commands.contexts().into_iter().filter_map(|context| {
            let StoredCommand { command, text } = self.commands.take(context)?;
            Some(Event::Exec { command, line: record::command_line(&command, &text)? })
        })
    }

    /// The entries of the process map that `keep` accepts.
    pub fn entries(&self, keep: impl Fn(&Entry) -> bool) -> Vec<Entry> {
        let mut kept = Vec::new();
        in_batches(LOOKUP_BATCH, &self.processes, |key: &Key, entry| {
            kept.extend((key.pid != 0 && keep(entry)).then_some(*entry));
        });
        kept
    }

    /// The CPU time of a process that has exited, if the probes have had a second look at it.
    pub fn later_runtime_ns(&self, key: Key) -> Option<u64> {
        let Plain(entry) = self.processes.get(&Plain(key), 0).ok()?;
        (entry.reading.key == key).then_some(entry.later_runtime_ns)
    }

    /// Marks the entry of a process that has exited, and says whether it was still there.
    pub fn mark_reported(&mut self, entry: Entry) -> bool {
        const ONLY_IF_PRESENT: u64 = 2;
        let marked = Entry { reported: 1, exit_unsent: 0, ..entry };
        self.processes.insert(Plain(entry.reading.key), Plain(marked), ONLY_IF_PRESENT).is_ok()
    }

    pub fn remove_entry(&mut self, key: Key) {
        let _ = self.processes.remove(&Plain(key));
    }

    /// The sums of processes that the ring had no room for. They only rise, until they are removed.
    pub fn overflow(&mut self, remove: bool) -> Vec<(Origin, Overflow)> {
        let (command, mut sums) =
            (if remove { LOOKUP_AND_DELETE_BATCH } else { LOOKUP_BATCH }, Vec::new());
        in_batches(command, &self.overflow, |origin, sum| sums.push((*origin, *sum)));
        if remove {
            let _ = self.add_catch_all();
        }
        sums
    }

    /// The sum for any origin that finds the map full.
    pub(super) fn add_catch_all(&mut self) -> Result<()> {
        const ONLY_IF_NEW: u64 = 1;
        Ok(self.overflow.insert(
            Plain(Origin::default()),
            Plain(Overflow::default()),
            ONLY_IF_NEW,
        )?)
    }
}
