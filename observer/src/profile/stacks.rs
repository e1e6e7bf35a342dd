//! Takes each tick through the stages that make its stack: unwind, runtimes and names.

use super::{
    binaries::{DwarfFiles, Modules, registers::Registers},
    budget::Budget,
    mapping::{Backing, Mapping},
    model::{Binary, Frame, FrameKind, Profile, TRUNCATED, is_whole},
    names::Names,
    procs::Procs,
    runtimes::{self, Entry, Loaded, Native, Runtimes, may_hold_interpreter},
    sampler::{Change, Tick},
    unwind::{Space, Spaces, Step, Unwinder},
};
use crate::{
    model::{ProfileCounts, allowance::Allowance},
    source::clock::now_ns,
};
use std::{sync::Arc, time::Instant};

/// Each frame may add a site to a module, so their sizes are checked after this many.
const FRAMES_BETWEEN_TRIMS: usize = 8192;

const FILES_MISSED: &str = "some binaries could not be read, and their frames are shown as [NAME]: \
    they were deleted or overwritten too soon, their file system does not answer, there was no \
    room for them within `max_memory`, or the observer lacks CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH";

const FILES_CUT: &str = "some binaries may lack names or whole stacks, because their tables are \
    too large to read: raise `max_memory` under [profile]";

pub struct Stacks {
    procs: Procs,
    spaces: Spaces,
    modules: Modules,
    runtimes: Runtimes,
    names: Names,
    /// Processes that have just mapped what may be an interpreter.
    candidates: Vec<u32>,
    steps: Vec<Step>,
    long_rules: Allowance,
    frames_since_trim: usize,
}

impl Stacks {
    pub fn new(procs: Procs, runtimes: Runtimes, budget: Budget) -> Self {
        let runs_interpreter = |pid: &u32| {
            let executable = procs.visit(*pid).and_then(|process| process.executable());
            executable.is_some_and(|path| may_hold_interpreter(&path, false))
        };
        let mut stacks = Self {
            candidates: procs.pids().into_iter().filter(runs_interpreter).collect(),
            names: Names::new(procs.clone(), budget),
            procs,
            spaces: Spaces::new(budget.cache()),
            modules: Modules::new(budget, runtimes::detect),
            runtimes,
            steps: Vec::new(),
            long_rules: Allowance::default(),
            frames_since_trim: 0,
        };
        stacks.inspect_candidates();
        stacks
    }

    pub fn apply(&mut self, time_ns: u64, change: Change) {
        if let Change::Map { pid, mapping } = &change {
            let is_known =
                matches!(&mapping.backing, Backing::File(it) if self.modules.has_seen(it.inode));
            self.candidates
                .extend(may_hold_interpreter(mapping.file_name(), is_known).then_some(*pid));
        }
        self.spaces.apply(&self.procs, time_ns, change);
    }

    /// Finds interpreters before they are sampled, so that their first samples have frames. Says
    /// whether there were any candidates.
    pub fn inspect_candidates(&mut self) -> bool {
        self.candidates.dedup();
        let any = !self.candidates.is_empty();
        for pid in std::mem::take(&mut self.candidates) {
            let Some(image) = self.procs.visit(pid).and_then(|p| p.image()) else { continue };
            let time_ns = now_ns();
            let space = self.spaces.known(&self.procs, pid, time_ns);
            // It may have exec'd since the last change that has been applied.
            if space.find(image.start_code).is_some() && space.image.is_none_or(|i| i == image) {
                space.image = Some(image);
                inspect(&self.procs, &mut self.modules, &mut self.runtimes, space, pid, time_ns);
            }
        }
        any
    }

    /// Outermost first. The tick is added to `counts`.
    pub fn frames(&mut self, tick: &Tick, counts: &mut ProfileCounts) -> Arc<[Arc<Frame>]> {
        let mut frames = Vec::with_capacity(64);
        if tick.sample.image.end_code != 0 {
            self.add_user_frames(tick, counts, &mut frames);
        }
        self.names.add_kernel(tick.kernel, &mut frames);
        if frames.is_empty() {
            frames.push(TRUNCATED.clone());
        }
        let count = if is_whole(&frames) { &mut counts.whole } else { &mut counts.truncated };
        *count += u64::from(tick.sample.ticks);
        self.frames_since_trim += frames.len();
        if self.frames_since_trim > FRAMES_BETWEEN_TRIMS {
            self.trim(tick.sample.time_ns);
        }
        frames.into()
    }

    fn add_user_frames(
        &mut self,
        tick: &Tick,
        counts: &mut ProfileCounts,
        frames: &mut Vec<Arc<Frame>>,
    ) {
        let Self { procs, spaces, modules, runtimes, names, steps, long_rules, .. } = self;
        let sample = tick.sample;
        let (pid, time_ns) = (sample.key.pid, sample.time_ns);
        let pc = Registers::from_saved(&sample.registers).pc();
        let space = spaces.sampled(procs, pid, time_ns, sample.image, pc);
        if !space.inspected {
            inspect(procs, modules, runtimes, space, pid, time_ns);
        }
        steps.clear();
        let reached_start = Unwinder { procs, modules, long_rules, space, tick }.unwind(steps);

        let native = Native { steps, is_whole: reached_start, space };
        let Some((entries, runtime)) = runtimes.merge(procs, tick, &native, counts) else {
            frames.extend((!reached_start).then(|| TRUNCATED.clone()));
            for step in steps.iter().rev() {
                names.add_user(modules, (sample, space), &step.location, frames);
            }
            return;
        };
        // How many frames there were after the last of the language's own.
        let mut named_len = None;
        for entry in entries {
            match entry {
                Entry::Named(frame) => {
                    frames.push(frame);
                    named_len = Some(frames.len());
                }
                Entry::Native(location) => {
                    let len = frames.len();
                    names.add_user(modules, (sample, space), &location, frames);
                    let is_dispatch = |frame: &Arc<Frame>| runtime.is_dispatch(frame);
                    if named_len == Some(len) && frames[len..].iter().all(is_dispatch) {
                        frames.truncate(len);
                    }
                }
            }
        }
    }

    pub fn define(&mut self, record: &[u8]) {
        self.runtimes.define(record);
    }

    /// See [`Names::name_generated`].
    pub fn name_generated(&mut self, profile: &mut Profile) {
        self.names.name_generated(profile);
    }

    pub fn dwarf_of(&mut self, binary: &Binary) -> Option<DwarfFiles> {
        self.modules.dwarf_of(binary)
    }

    /// No sample from before `time_ns` is still to come. With `is_awaited`, a profile is being taken
    /// that will be given its names and lines only at its end.
    pub fn expire(&mut self, time_ns: u64, is_awaited: bool) {
        self.spaces.expire(time_ns);
        self.trim(time_ns);
        self.modules.retry_cut(time_ns);
        self.modules.release_idle_files(time_ns, is_awaited);
        if !is_awaited {
            self.names.release_idle_files(time_ns);
        }
        self.runtimes.expire(time_ns);
    }

    /// Brings what unwinding has added to the modules back within their budget.
    pub fn trim(&mut self, time_ns: u64) {
        self.frames_since_trim = 0;
        self.modules.make_room(0, time_ns);
    }

    pub fn has_blocked_reads(&mut self) -> bool {
        self.modules.has_blocked_reads() || self.names.has_blocked_reads()
    }

    /// What has gone wrong since the last call, in words for the user.
    pub fn take_notes(&mut self) -> Vec<String> {
        let mut notes = self.runtimes.take_notes();
        notes.extend(self.names.note().map(String::from));
        if std::mem::take(&mut self.modules.misses) > 0 {
            notes.push(FILES_MISSED.into());
        }
        if std::mem::take(&mut self.modules.cut_uses) > 0 {
            notes.push(FILES_CUT.into());
        }
        notes
    }

    pub fn is_fetching(&self) -> bool {
        self.modules.debuginfod.as_ref().is_some_and(|debuginfod| debuginfod.is_busy())
    }

    /// Names the frames of `profiles` from the debug files that have arrived by `deadline`.
    pub fn use_fetched(&mut self, profiles: &mut [&mut Profile], deadline: Instant) {
        while let Some(debuginfod) = &mut self.modules.debuginfod
            && let Some(build_id) = debuginfod.arrival(deadline)
        {
            self.modules.add_fetched(&build_id);
            let mut rename = |frame: &Frame| match &frame.kind {
                FrameKind::Native(code) if code.stripped && code.binary.build_id == build_id => {
                    Some(vec![self.modules.rename(code)?])
                }
                _ => None,
            };
            profiles.iter_mut().for_each(|profile| profile.rename(&mut rename));
        }
    }
}

/// Looks for an interpreter in a process's executable, and in libraries with a telling name.
fn inspect(
    procs: &Procs,
    modules: &mut Modules,
    runtimes: &mut Runtimes,
    space: &mut Space,
    pid: u32,
    time_ns: u64,
) {
    space.inspected = true;
    let Some(image) = space.image else { return };
    let relatives = space.relatives(pid);
    let is_executable = |mapping: &&Mapping| mapping.range.contains(&image.start_code);
    let is_library =
        |it: &&Mapping| !is_executable(it) && may_hold_interpreter(it.file_name(), false);
    let (executable, libraries) =
        (space.find(image.start_code), space.mappings().iter().filter(is_library));
    for mapping in executable.into_iter().chain(libraries) {
        if let Some((binary, module)) = modules.get(procs, relatives, mapping, time_ns)
            && let Some(interpreter) = &module.interpreter
            && let Some(bias) = module.bias(mapping.range.start, mapping.offset)
        {
            let loaded =
                Loaded { interpreter, binary, bias, is_executable: is_executable(&mapping) };
            runtimes.register(image, &loaded, time_ns);
            if !loaded.is_executable {
                return;
            }
        }
    }
}
