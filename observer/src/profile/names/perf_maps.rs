//! Names generated code from `/tmp/perf-PID.map`, where JIT compilers list it for perf.

use super::perf_map_file::{MapFile, Search};
use crate::{
    model::{
        Limit, SECOND_NS,
        allowance::{Allowance, Rate},
    },
    profile::{
        model::{Frame, FrameKind},
        procs::{FILE_PATIENCE, Procs},
    },
    source::{clock::now_ns, file_worker::FileWorker, files::Located},
};
use foldhash::HashMap;
use observer_common::{Image, Key};
use std::{
    os::unix::fs::MetadataExt,
    sync::{Arc, LazyLock},
};

/// Each holds a file descriptor.
const PROCESSES_MAX: usize = 256;
/// Each process may have this much of its map parsed, whatever the others do.
const OWN_RATE: Rate = (1 << 20, 256 << 10);
/// Beyond that, all of them together may have this much, and one of them a quarter of it.
const SHARED_RATE: Rate = (256 << 20, 16 << 20);
const SHARE_RATE: Rate = (SHARED_RATE.0 / 4, SHARED_RATE.1 / 4);

static UNNAMED: LazyLock<Arc<Frame>> = LazyLock::new(|| Frame::new("[jit]", FrameKind::Generated));

/// What a search has found for one address.
#[derive(Clone, Default)]
struct Answer {
    frame: Option<Arc<Frame>>,
    /// The length of the file then.
    searched_len: u64,
}

#[derive(Default)]
struct PerfMap {
    file: Option<MapFile>,
    answers: HashMap<u64, Answer>,
    answers_size: usize,
    allowance: Allowance,
    share: Allowance,
    refreshed_ns: u64,
    used_ns: u64,
}

pub struct PerfMaps {
    maps: HashMap<(Key, Image), PerfMap>,
    files: FileWorker<Key>,
    allowance: Allowance,
    max_size: usize,
}

impl PerfMaps {
    pub fn new(max_size: usize) -> Self {
        let (maps, allowance) = Default::default();
        Self { maps, files: FileWorker::new(FILE_PATIENCE), allowance, max_size }
    }

    pub fn has_blocked_reads(&mut self) -> bool {
        self.files.stuck().next().is_some()
    }

    pub fn frame(
        &mut self,
        procs: &Procs,
        process: (Key, Image),
        time_ns: u64,
        address: u64,
    ) -> Arc<Frame> {
        let map = self.maps.entry(process).or_default();
        map.used_ns = time_ns;
        let known = map.answers.get(&address).cloned().unwrap_or_default();
        // Code that has no name yet may have got one just before this sample.
        let patience = if known.frame.is_some() || map.file.is_none() { SECOND_NS } else { 0 };
        let is_due = map.refreshed_ns == 0 || time_ns > map.refreshed_ns + patience;
        let frame = if is_due || map.file.as_ref().is_some_and(|it| it.len != known.searched_len) {
            let frame = self.look_up(procs, process, address, is_due, time_ns);
            self.shrink();
            frame
        } else {
            known.frame
        };
        frame.unwrap_or_else(|| UNNAMED.clone())
    }

    fn look_up(
        &mut self,
        procs: &Procs,
        process: (Key, Image),
        address: u64,
        refresh: bool,
        time_ns: u64,
    ) -> Option<Arc<Frame>> {
        if self.files.stuck().any(|blocked| *blocked == process.0) {
            return None;
        }
        let mut map = self.maps.remove(&process)?;
        let own = map.allowance.left(OWN_RATE, time_ns);
        let share = map.share.left(SHARE_RATE, time_ns);
        let granted = own + share.min(self.allowance.left(SHARED_RATE, time_ns));
        let mut left = granted;
        if refresh || !map.search(address, false, &mut left) {
            let procs = procs.clone();
            (map, left) = self.files.run(process.0, move || {
                if refresh {
                    map.refresh(&procs, process.0.pid);
                }
                map.search(address, true, &mut left);
                (map, left)
            })?;
        }
        map.allowance.spent += own.min(granted - left);
        for shared in [&mut map.share, &mut self.allowance] {
            shared.spent += (granted - left).saturating_sub(own);
        }
        let frame = map.answers.get(&address).and_then(|answer| answer.frame.clone());
        self.maps.insert(process, map);
        frame
    }

    /// Drops the maps that were used longest ago if there are too many, and the largest if they
    /// take too much. A dropped map is opened again when it is next needed.
    fn shrink(&mut self) {
        loop {
            let maps = self.maps.iter();
            let excess = if self.maps.len() > PROCESSES_MAX {
                maps.min_by_key(|(_, map)| map.used_ns)
            } else if self.maps.values().map(PerfMap::size).sum::<usize>() > self.max_size {
                maps.max_by_key(|(_, map)| map.size())
            } else {
                None
            };
            let Some((&process, _)) = excess else { return };
            Limit::ProfilePerfMaps.hit();
            self.maps.remove(&process);
        }
    }
}

impl PerfMap {
    fn size(&self) -> usize {
        self.answers_size + self.file.as_ref().map_or(0, MapFile::size)
    }

    /// The file stays open, so it still gives names after its process has gone.
    fn refresh(&mut self, procs: &Procs, pid: u32) {
        self.refreshed_ns = now_ns();
        let is_other = |found: &Located| self.file.as_ref().is_none_or(|file| !file.is(found));
        let other = locate(procs, pid).filter(is_other).and_then(|found| MapFile::open(&found));
        let is_replaced = other.is_some();
        self.file = other.or(self.file.take());
        if self.file.as_mut().is_some_and(|file| !file.refresh() || is_replaced) {
            (self.answers, self.answers_size) = Default::default();
        }
    }

    /// Brings the answer for `address` up to date. Says whether that was possible within `may_read`.
    fn search(&mut self, address: u64, may_read: bool, allowance: &mut u64) -> bool {
        let Some(file) = &mut self.file else { return true };
        let answer = self.answers.entry(address).or_insert_with(|| {
            self.answers_size += 2 * size_of::<(u64, Answer)>();
            Answer::default()
        });
        if answer.searched_len == file.len {
            return true;
        }
        match file.search(address, answer.searched_len, may_read, allowance) {
            Search::NeedsRead => return false,
            Search::OutOfAllowance => return true,
            Search::Absent => {}
            Search::Found(frame) => {
                self.answers_size += frame.size();
                self.answers_size -= answer.frame.replace(frame).map_or(0, |old| old.size());
            }
        }
        answer.searched_len = file.len;
        true
    }
}

fn locate(procs: &Procs, pid: u32) -> Option<Located> {
    let process = procs.visit(pid)?;
    let path = format!("/tmp/perf-{}.map", process.own_pid()?);
    let found = process.root()?.locate(path.as_ref())?;
    // Anyone can write in /tmp.
    let owner = found.metadata.uid();
    (owner == 0 || owner == process.open("stat").ok()?.metadata().ok()?.uid()).then_some(found)
}
