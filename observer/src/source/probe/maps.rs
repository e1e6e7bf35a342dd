//! The daemon's side of the probes' ring and maps.

use super::{
    load::Probes,
    plain::Plain,
    record::Record,
    syscall::{LOOKUP_AND_DELETE, LOOKUP_BATCH, bpf, pair},
};
use crate::{
    model::{Event, Name},
    text,
};
use aya::maps::IterableMap;
use observer_common::{
    CGROUP_PATH_MAX, CgroupBirth, Entry, Key, LOSSES_LEN, Loss, Origin, Overflow, StoredCommand,
};
use std::{
    collections::BTreeMap,
    os::fd::{AsFd, AsRawFd},
};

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
];

/// What the ring adds to each record.
const RECORD_HEADER_BYTES: usize = 8;

/// The kernel restarts a walk whose current key is deleted, so a walk under churn needs an end.
const MAX_WALK: usize = 1 << 20;

impl Probes {
    /// The next event in the ring. Its size is taken off `left_bytes`, and at 0 there are no more.
    pub fn next_event(&mut self, left_bytes: &mut usize) -> Option<Event> {
        while *left_bytes > 0 {
            let item = self.ring.next()?;
            *left_bytes = left_bytes.saturating_sub(item.len() + RECORD_HEADER_BYTES);
            match Record::decode(&item) {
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
        let Plain(cgroup) = self.cgroups.get(&id, 0).ok()?;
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

    /// Removes and returns the commands that did not fit in the ring.
    pub fn take_commands(&mut self) -> Vec<StoredCommand> {
        let found: Vec<_> = self.commands.iter().take(MAX_WALK).flatten().collect();
        for (context, _) in &found {
            let _ = self.commands.remove(context);
        }
        found.into_iter().map(|(_, Plain(stored))| stored).collect()
    }

    /// The entries of the process map that `keep` accepts, read in batches: a walk by keys would
    /// start over whenever a process ended under it.
    pub fn entries(&self, keep: impl Fn(&Entry) -> bool) -> Vec<Entry> {
        const BATCH: usize = 256;
        let (mut keys, mut values) =
            ([Key::default(); BATCH], vec![<Entry as bytemuck::Zeroable>::zeroed(); BATCH]);
        let (mut kept, mut position, mut resume) = (Vec::<Entry>::new(), 0u32, 0);
        loop {
            let mut attributes = [
                resume,
                &raw mut position as u64,
                keys.as_mut_ptr() as u64,
                values.as_mut_ptr() as u64,
                pair(BATCH as u32, fd_of(&self.processes)),
            ];
            #[expect(unsafe_code, reason = "aya has no batch lookup")]
            // SAFETY: `keys` and `values` have room for a batch of this map's, and `position` is
            // the size of a hash map's batch token.
            let more = unsafe { bpf(LOOKUP_BATCH, &mut attributes) }.is_ok();
            let count = bytemuck::cast::<u64, [u32; 2]>(attributes[4])[0] as usize;
            kept.extend(
                values.iter().take(count).filter(|entry| entry.reading.key.pid != 0 && keep(entry)),
            );
            if !more {
                return kept;
            }
            resume = &raw const position as u64;
        }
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

    /// The sums of processes that the ring had no room for. They only rise, until they are taken.
    pub fn overflow(&self) -> Vec<(Origin, Overflow)> {
        self.overflow
            .iter()
            .take(MAX_WALK)
            .flatten()
            .map(|(origin, sum)| (origin.0, sum.0))
            .collect()
    }

    /// Removes a sum and returns its last value, in one step.
    pub fn take_overflow(&mut self, origin: &Origin) -> Option<Overflow> {
        let mut sum = Overflow::default();
        let mut attributes = [
            pair(fd_of(&self.overflow), 0),
            std::ptr::from_ref(origin) as u64,
            &raw mut sum as u64,
            0,
        ];
        #[expect(unsafe_code, reason = "aya has no lookup-and-delete for hash maps")]
        // SAFETY: `origin` and `sum` are this map's key and value.
        let found = unsafe { bpf(LOOKUP_AND_DELETE, &mut attributes) }.is_ok();
        found.then_some(sum)
    }
}

fn fd_of<K: aya::Pod, V>(map: &impl IterableMap<K, V>) -> u32 {
    map.map().fd().as_fd().as_raw_fd() as u32
}
