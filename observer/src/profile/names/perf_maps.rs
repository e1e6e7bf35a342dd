//! Names generated code from `/tmp/perf-PID.map`, where JIT compilers list it for perf.

use super::perf_map_file::{MapFile, Search};
use crate::{
    model::{
        Limit, SECOND_NS,
        allowance::{Allowance, Rate},
    },
    profile::{
        mapping::Mapping,
        model::{Compiler, Detail, Frame, FrameKind, JIT, Profile},
        procs::{FILE_PATIENCE, Procs},
    },
    source::{
        clock::now_ns,
        file_worker::FileWorker,
        files::{Located, Root},
    },
};
use foldhash::{HashMap, quality::RandomState};
use observer_common::{Key, Sample};
use std::{hash::BuildHasher, os::unix::fs::MetadataExt, sync::Arc, time::Duration};

/// Each holds two file descriptors.
const PROCESSES_MAX: usize = 256;
/// Each process may have this much of its map parsed, whatever the others do.
const OWN_RATE: Rate = (1 << 20, 256 << 10);
/// Beyond that, all of them together may have this much, and one of them a quarter of it.
const SHARED_RATE: Rate = (256 << 20, 16 << 20);
const SHARE_RATE: Rate = (SHARED_RATE.0 / 4, SHARED_RATE.1 / 4);

/// An open map or folder keeps its file system busy.
const IDLE_NS: u64 = 30 * SECOND_NS;

/// What a search has found for one address.
#[derive(Clone, Default)]
struct Answer {
    frame: Option<Arc<Frame>>,
    /// The length of the file then.
    searched_len: u64,
}

/// Where a process's map is, or will be. The JVM may write it only as it exits.
struct Place {
    folder: Root,
    name: String,
    owner: u32,
}

#[derive(Default)]
struct PerfMap {
    key: Key,
    compiler: Compiler,
    place: Option<Place>,
    file: Option<MapFile>,
    answers: HashMap<u64, Answer>,
    answers_size: usize,
    allowance: Allowance,
    share: Allowance,
    refreshed_ns: u64,
    used_ns: u64,
}

pub struct PerfMaps {
    /// By a hash of the process and its image.
    maps: HashMap<u64, PerfMap>,
    hasher: RandomState,
    files: FileWorker<u64>,
    allowance: Allowance,
    max_size: usize,
}

impl PerfMaps {
    pub fn new(max_size: usize) -> Self {
        let (maps, hasher, allowance) = Default::default();
        Self { maps, hasher, files: FileWorker::new(FILE_PATIENCE), allowance, max_size }
    }

    pub fn has_blocked_reads(&mut self) -> bool {
        self.files.stuck().next().is_some()
    }

    pub fn frame(
        &mut self,
        procs: &Procs,
        sample: &Sample,
        mappings: &[Mapping],
        address: u64,
    ) -> Arc<Frame> {
        let &Sample { key, image, time_ns, .. } = sample;
        let process = self.hasher.hash_one((key, image));
        let new = || PerfMap { key, compiler: compiler_in(mappings), ..PerfMap::default() };
        let map = self.maps.entry(process).or_insert_with(new);
        let unnamed =
            FrameKind::Generated { compiler: map.compiler, place: Some((process, address)) };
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
        frame.unwrap_or_else(|| Frame::new(JIT, unnamed))
    }

    fn look_up(
        &mut self,
        procs: &Procs,
        process: u64,
        address: u64,
        refresh: bool,
        time_ns: u64,
    ) -> Option<Arc<Frame>> {
        let is_known =
            |map: &mut PerfMap, left: &mut u64| !refresh && map.search(address, false, left);
        let procs = procs.clone();
        let map = self.work_on(process, time_ns, is_known, move |map, left| {
            if refresh {
                map.refresh(&procs);
            }
            map.search(address, true, left);
        })?;
        map.answers.get(&address)?.frame.clone()
    }

    /// Does `read` to a map, where it cannot hold up the profile, unless `is_known` finds that there is
    /// no need. Both take their work off the allowance that they get.
    fn work_on(
        &mut self,
        process: u64,
        time_ns: u64,
        is_known: impl FnOnce(&mut PerfMap, &mut u64) -> bool,
        read: impl FnOnce(&mut PerfMap, &mut u64) + Send + 'static,
    ) -> Option<&PerfMap> {
        if self.files.stuck().any(|blocked| *blocked == process) {
            return None;
        }
        let mut map = self.maps.remove(&process)?;
        let own = map.allowance.left(OWN_RATE, time_ns);
        let share = map.share.left(SHARE_RATE, time_ns);
        let granted = own + share.min(self.allowance.left(SHARED_RATE, time_ns));
        let mut left = granted;
        if !is_known(&mut map, &mut left) {
            (map, left) = self.files.run(process, move || {
                read(&mut map, &mut left);
                (map, left)
            })?;
        }
        map.allowance.spent += own.min(granted - left);
        for shared in [&mut map.share, &mut self.allowance] {
            shared.spent += (granted - left).saturating_sub(own);
        }
        Some(self.maps.entry(process).or_insert(map))
    }

    /// Names the code that had no name when it was sampled, from the maps as they are now.
    pub fn name_the_rest(&mut self, procs: &Procs, profile: &mut Profile) {
        let place_of = |frame: &Frame| match frame.kind {
            FrameKind::Generated { place, .. } => place,
            _ => None,
        };
        let mut places = Vec::from_iter(profile.frames().filter_map(place_of));
        places.sort_unstable();
        let mut named = HashMap::default();
        for own in places.chunk_by(|one, next| one.0 == next.0) {
            let (process, addresses) =
                (own[0].0, Vec::from_iter(own.iter().map(|(_, address)| *address)));
            let procs = procs.clone();
            let read = move |map: &mut PerfMap, left: &mut u64| {
                map.refresh(&procs);
                map.search_all(&addresses, left);
            };
            let Some(map) = self.work_on(process, now_ns(), |_, _| false, read) else { continue };
            named.extend(
                own.iter().filter_map(|it| Some((*it, map.answers.get(&it.1)?.frame.clone()?))),
            );
            self.shrink();
        }
        profile.rename(|frame| {
            let found = named.get(&place_of(frame)?).cloned();
            Some(vec![found.or_else(|| frame.reduced_to(Detail::Lines))?])
        });
    }

    pub fn expire(&mut self, time_ns: u64) {
        self.maps.retain(|_, map| map.used_ns + IDLE_NS > time_ns);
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
    fn refresh(&mut self, procs: &Procs) {
        self.refreshed_ns = now_ns();
        self.place = Place::of(procs, self.key.pid).or(self.place.take());
        let is_other = |found: &Located| self.file.as_ref().is_none_or(|file| !file.is(found));
        let found = self.place.as_ref().and_then(|place| place.locate(self.key));
        let other = found.filter(is_other).and_then(|found| MapFile::open(&found));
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
            Search::Found(name) => {
                let frame = Frame::new(
                    &name,
                    FrameKind::Generated { compiler: self.compiler, place: None },
                );
                self.answers_size += frame.size();
                self.answers_size -= answer.frame.replace(frame).map_or(0, |old| old.size());
            }
        }
        answer.searched_len = file.len;
        true
    }

    /// The same for many that have no name. They are in order.
    fn search_all(&mut self, addresses: &[u64], allowance: &mut u64) {
        let Some(file) = &mut self.file else { return };
        let searched_len = |address| self.answers.get(address).map_or(0, |it| it.searched_len);
        let least_len = addresses.iter().map(searched_len).min().filter(|len| *len < file.len);
        let names = least_len.map(|len| file.search_all(addresses, len, allowance));
        let (kind, mut last) = (
            FrameKind::Generated { compiler: self.compiler, place: None },
            None::<(Arc<str>, Arc<Frame>)>,
        );
        for (address, name) in addresses.iter().zip(names.unwrap_or_default()) {
            let Some(name) = name else { continue };
            last.take_if(|(known, _)| *known != name);
            let (_, frame) =
                last.get_or_insert_with(|| (name.clone(), Frame::new(&name, kind.clone())));
            self.answers_size += 2 * size_of::<(u64, Answer)>() + frame.size();
            self.answers
                .insert(*address, Answer { frame: Some(frame.clone()), searched_len: file.len });
        }
    }
}

impl Place {
    fn of(procs: &Procs, pid: u32) -> Option<Self> {
        let process = procs.visit(pid)?;
        let (name, owner) = (
            format!("perf-{}.map", process.own_pid()?),
            process.open("stat").ok()?.metadata().ok()?.uid(),
        );
        Some(Self { folder: process.root()?.folder("/tmp".as_ref())?, name, owner })
    }

    /// Anyone can write in /tmp, and an earlier process with that pid may have left its map.
    fn locate(&self, process: Key) -> Option<Located> {
        let found = self.folder.locate(self.name.as_ref())?;
        let lifetime = Duration::from_nanos(now_ns().saturating_sub(process.start_ns) + SECOND_NS);
        let is_stale = found.metadata.modified().ok()?.elapsed().is_ok_and(|age| age > lifetime);
        ([0, self.owner].contains(&found.metadata.uid()) && !is_stale).then_some(found)
    }
}

fn compiler_in(mappings: &[Mapping]) -> Compiler {
    let compiler = |mapping: &Mapping| match mapping.file_name() {
        b"libjvm.so" => Some(Compiler::Jvm),
        b"node" | b"nodejs" => Some(Compiler::Node),
        name => name.starts_with(b"libnode.so").then_some(Compiler::Node),
    };
    mappings.iter().find_map(compiler).unwrap_or_default()
}
