//! Names generated code from `/tmp/perf-PID.map`, where JIT compilers list it for perf.

use crate::{
    host::clock::now_ns,
    model::SECOND_NS,
    profile::{
        model::{Frame, Place},
        procs::Procs,
    },
};
use foldhash::HashMap;
use observer_common::{Image, Key};
use std::{
    collections::BTreeMap,
    io::{Read, Seek, SeekFrom},
    os::unix::fs::MetadataExt,
    sync::{Arc, LazyLock},
};

const PROCESSES_MAX: usize = 256;
/// Bytes that are kept of one map, and of all of them.
const MAP_MAX: u64 = 8 << 20;
const ALL_MAPS_MAX: u64 = 16 << 20;

static UNNAMED: LazyLock<Arc<Frame>> = LazyLock::new(|| Frame::new("[jit]", Place::Generated));

#[derive(Default)]
struct PerfMap {
    /// By start, with the end.
    functions: BTreeMap<u64, (u64, Arc<Frame>)>,
    read_bytes: u64,
    read_ns: u64,
    used_ns: u64,
}

#[derive(Default)]
pub struct PerfMaps {
    maps: HashMap<(Key, Image), PerfMap>,
}

impl PerfMaps {
    pub fn frame(
        &mut self,
        procs: &Procs,
        process: (Key, Image),
        time_ns: u64,
        address: u64,
    ) -> Arc<Frame> {
        let map = self.maps.entry(process).or_default();
        map.used_ns = time_ns;
        // The file only grows, and a later line overrides an earlier one for the same address.
        let patience =
            if map.find(address).is_some() || map.read_bytes == 0 { SECOND_NS } else { 0 };
        let is_due = map.read_ns == 0 || time_ns > map.read_ns + patience;
        if is_due {
            map.read_more(procs, process.0.pid);
        }
        let frame = map.find(address).unwrap_or(&UNNAMED).clone();
        if is_due {
            self.shrink();
        }
        frame
    }

    fn shrink(&mut self) {
        while self.maps.len() > PROCESSES_MAX
            || self.maps.values().map(|map| map.read_bytes).sum::<u64>() > ALL_MAPS_MAX
        {
            let oldest = self.maps.iter().min_by_key(|(_, map)| map.used_ns).map(|(key, _)| *key);
            self.maps.retain(|key, _| Some(*key) != oldest);
        }
    }
}

impl PerfMap {
    fn find(&self, address: u64) -> Option<&Arc<Frame>> {
        let (_, (end, frame)) = self.functions.range(..=address).next_back()?;
        (address < *end).then_some(frame)
    }

    fn read_more(&mut self, procs: &Procs, pid: u32) -> Option<()> {
        self.read_ns = now_ns();
        let process = procs.visit(pid)?;
        let path = format!("/tmp/perf-{}.map", process.own_pid()?);
        let found = process.root()?.locate(path.as_ref())?;
        // Anyone can write in /tmp.
        let owner = found.metadata.uid();
        if owner != 0 && owner != process.open("stat").ok()?.metadata().ok()?.uid() {
            return None;
        }
        let (mut file, mut text) = (found.open().ok()?, Vec::new());
        file.seek(SeekFrom::Start(self.read_bytes)).ok()?;
        file.take(MAP_MAX - self.read_bytes).read_to_end(&mut text).ok()?;
        let whole_lines = &text[..=text.iter().rposition(|byte| *byte == b'\n')?];
        self.read_bytes += whole_lines.len() as u64;
        self.functions.extend(String::from_utf8_lossy(whole_lines).lines().filter_map(parse));
        Some(())
    }
}

pub fn parse(line: &str) -> Option<(u64, (u64, Arc<Frame>))> {
    let mut fields = line.splitn(3, ' ');
    let mut hex = || u64::from_str_radix(fields.next()?.trim_start_matches("0x"), 16).ok();
    let (start, size) = (hex()?, hex()?);
    let name = fields.next().filter(|name| !name.is_empty())?;
    Some((start, (start.checked_add(size)?, Frame::new(name, Place::Generated))))
}
