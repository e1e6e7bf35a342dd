//! Follows Ruby processes, and names the control frames that the probe has copied from them.

use super::{library::Library, names::Names, objects::Objects};
use crate::{
    model::{Limit, SECOND_NS},
    profile::{model::Frame, procs::Procs, runtimes::runtime::Fallback, sampler::Tick},
};
use anyhow::Result;
use aya::maps::{self, Map, MapData};
use bytemuck::cast;
use foldhash::HashMap;
use observer_common::{Image, Key, RUBY_IMAGES_MAX, RubyFrame, RubyProbe};
use std::{fs::File, sync::Arc};

/// Each holds a file descriptor.
const PROCESSES_MAX: usize = 256;
const IDLE_NS: u64 = 60 * SECOND_NS;
/// Samples of a process that may pass before its first Ruby frame, without comment.
const STARTUP_SAMPLES: u32 = 100;

const NO_ACCESS: &str = "some Ruby samples have only native frames, because the process could not \
    be read: it had ended, or the observer lacks CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH";
const MOVED: &str = "some Ruby samples have only native frames, because their code was freed or \
    moved before its name could be read";
const UNRECOGNISED: &str = "a Ruby process has only native frames, because its interpreter's state \
    was not found: it may be built with unusual options";

/// The Ruby of one exec, and of all its forks.
struct Instance {
    /// What the probe reports for it.
    runtime: u32,
    library: Library,
    bias: u64,
    id_table: Option<u64>,
    /// Samples in which the probe found no Ruby thread, until one has.
    misses: Option<u32>,
    used_ns: u64,
}

/// Forks go their own ways, so each has its own names.
struct Process {
    runtime: u32,
    memory: File,
    frames: HashMap<RubyFrame, Arc<Frame>>,
    frames_size: usize,
    used_ns: u64,
}

pub struct Rubies {
    probes: maps::HashMap<MapData, [u8; size_of::<Image>()], [u8; size_of::<RubyProbe>()]>,
    instances: HashMap<Image, Instance>,
    processes: HashMap<Key, Process>,
    last_runtime: u32,
    /// For the named frames of all processes.
    max_frames_size: usize,
}

impl Rubies {
    pub fn open(probes: MapData, max_frames_size: usize) -> Result<Self> {
        let mut rubies = Self {
            probes: Map::HashMap(probes).try_into()?,
            instances: HashMap::default(),
            processes: HashMap::default(),
            last_runtime: 0,
            max_frames_size,
        };
        for earlier in rubies.probes.keys().collect::<Result<Vec<_>, _>>()? {
            rubies.probes.remove(&earlier)?;
        }
        Ok(rubies)
    }

    pub fn register(&mut self, image: Image, library: &Library, bias: u64, time_ns: u64) {
        if self.instances.get(&image).is_some_and(|old| (&old.library, old.bias) == (library, bias))
        {
            return;
        }
        if !Limit::ProfileRubyNames.allows(self.instances.len() < RUBY_IMAGES_MAX) {
            let oldest = self.instances.iter().min_by_key(|(_, instance)| instance.used_ns);
            self.unregister(oldest.map_or(image, |(oldest, _)| *oldest));
        }
        self.unregister(image);
        self.last_runtime += 1;
        let runtime = self.last_runtime;
        if let Some(probe) = library.probe(runtime)
            && let Err(error) =
                self.probes.insert(cast::<_, [u8; _]>(image), cast::<_, [u8; _]>(probe), 0)
        {
            return tracing::debug!("cannot register a Ruby process: {error}");
        }
        let library = library.clone();
        let instance =
            Instance { runtime, library, bias, id_table: None, misses: Some(0), used_ns: time_ns };
        self.instances.insert(image, instance);
    }

    fn unregister(&mut self, image: Image) {
        if self.instances.remove(&image).is_some() {
            // An unknown version was never in the map.
            let _ = self.probes.remove(&cast(image));
        }
    }

    /// Innermost first. There are none if the thread is not running Ruby.
    pub fn frames(
        &mut self,
        procs: &Procs,
        tick: &Tick,
        in_jit: bool,
    ) -> Result<Vec<Arc<Frame>>, Fallback> {
        let sample = tick.sample;
        let Some(instance) = self.instances.get_mut(&sample.image) else { return Ok(Vec::new()) };
        instance.used_ns = sample.time_ns;
        let Some(layout) = &instance.library.layout else {
            let version = &instance.library.version;
            return Err(Fallback::UnknownVersion(format!(
                "Ruby {version} is unknown to this observer, so it has only native frames: \
                 upgrade the observer, or add it with `cargo xtask ruby-layouts {version}`"
            )));
        };
        if sample.interpreted.runtime != instance.runtime {
            instance.misses = instance.misses.map(|misses| misses.saturating_add(1));
            let is_hopeless = instance.misses > Some(STARTUP_SAMPLES);
            return if is_hopeless {
                Err(Fallback::Unreadable(UNRECOGNISED))
            } else {
                Ok(Vec::new())
            };
        }
        instance.misses = None;
        if tick.interpreted.is_empty() {
            return Ok(Vec::new());
        }

        make_room(&mut self.processes, self.max_frames_size);
        let process =
            process(&mut self.processes, procs, tick).ok_or(Fallback::Unreadable(NO_ACCESS))?;
        let objects = Objects { memory: &process.memory, layout };
        let loaded = |address: u64| address.wrapping_add(instance.bias);
        instance.id_table = instance.id_table.or_else(|| {
            let mut data = instance.library.data.iter();
            data.find_map(|data| objects.find_id_table(loaded(data.start)..loaded(data.end)))
        });
        let is_gone = || procs.visit(sample.key.pid).and_then(|p| p.image()) != Some(sample.image);
        let failure = |why| Fallback::Unreadable(if is_gone() { NO_ACCESS } else { why });
        let id_table = instance.id_table.ok_or_else(|| failure(UNRECOGNISED))?;
        let names =
            Names { objects, id_table, vm_pointer: instance.library.vm_pointer.map(loaded) };

        let captured = tick.interpreted.chunks_exact(size_of::<RubyFrame>());
        let mut captured: Vec<RubyFrame> = captured.map(bytemuck::pod_read_unaligned).collect();
        match captured.first_mut() {
            // A C function is not running yet, so its frame may be only half written.
            Some(frame) if in_jit && frame.body == 0 => _ = captured.remove(0),
            // Compiled code saves its program counter only for calls, so the line would be stale.
            Some(frame) if in_jit => frame.pc = 0,
            _ => {}
        }
        let frames = captured.into_iter().map(|frame| {
            if let Some(named) = process.frames.get(&frame) {
                return Ok(named.clone());
            }
            let named = names.frame(&frame).ok_or_else(|| failure(MOVED))?;
            // A table has up to twice the room that it needs.
            process.frames_size += 2 * size_of::<RubyFrame>() + named.size();
            process.frames.insert(frame, named.clone());
            Ok(named)
        });
        frames.collect()
    }

    pub fn expire(&mut self, time_ns: u64) {
        self.processes.retain(|_, process| process.used_ns + IDLE_NS > time_ns);
    }
}

/// Forgets the names of the processes that have the most, until all take at most `max_size`.
fn make_room(processes: &mut HashMap<Key, Process>, max_size: usize) {
    while processes.values().map(|process| process.frames_size).sum::<usize>() > max_size
        && let Some(largest) = processes.values_mut().max_by_key(|process| process.frames_size)
    {
        Limit::ProfileRubyNames.hit();
        (largest.frames, largest.frames_size) = Default::default();
    }
}

/// The sampled process. Its memory is opened once, so a pid that is used again is never read.
fn process<'a>(
    processes: &'a mut HashMap<Key, Process>,
    procs: &Procs,
    tick: &Tick,
) -> Option<&'a mut Process> {
    let (key, runtime) = (tick.sample.key, tick.sample.interpreted.runtime);
    if processes.get(&key).is_none_or(|process| process.runtime != runtime) {
        let found = procs.visit(key.pid)?;
        let memory = found.open("mem").ok().filter(|_| found.image() == Some(tick.sample.image))?;
        if !Limit::ProfileRubyNames.allows(processes.len() < PROCESSES_MAX) {
            let oldest = *processes.iter().min_by_key(|(_, process)| process.used_ns)?.0;
            processes.remove(&oldest);
        }
        let (frames, frames_size, used_ns) = Default::default();
        processes.insert(key, Process { runtime, memory, frames, frames_size, used_ns });
    }
    let process = processes.get_mut(&key)?;
    process.used_ns = tick.sample.time_ns;
    Some(process)
}
