//! The seam between the profiler and the languages whose own frames it shows.
//!
//! An interpreter is a folder here and a file in the probes' `sampler` folder. It recognises its
//! binary, registers an [`Image`] with its probe, and names the frames that the probe sends.

mod ruby;

#[cfg(any(test, fuzzing))]
pub use ruby::fuzz::parse_ruby_heap;

use super::{
    budget::Budget,
    model::{Frame, Place, TRUNCATED},
    native::{Step, elf::Elf},
    procs::Procs,
    sampler::Tick,
};
use crate::snapshot::Profiling;
use anyhow::Result;
use aya::maps::MapData;
use observer_common::Image;
use std::{
    collections::BTreeSet,
    sync::{Arc, LazyLock, atomic::Ordering::Relaxed},
};

const NOTES_MAX: usize = 16;

static COLLECTING: LazyLock<Arc<Frame>> = LazyLock::new(|| Frame::marker("(garbage collection)"));

/// Whether a library or an executable is worth opening before a sample falls in it.
pub fn may_hold_interpreter(path: &[u8]) -> bool {
    let name = path.rsplit(|byte| *byte == b'/').next().unwrap_or_default();
    ruby::FILE_PREFIXES.iter().any(|prefix| name.starts_with(prefix.as_bytes()))
}

/// An interpreter in a binary.
pub enum Runtime {
    Ruby(ruby::Library),
}

impl Runtime {
    pub fn detect(elf: &Elf) -> Option<Self> {
        ruby::Library::detect(elf).map(Self::Ruby)
    }
}

/// Why a sample of an interpreter has only native frames, with a message for the user.
pub enum Fallback {
    UnknownVersion(String),
    Unreadable(&'static str),
}

pub struct Interpreters {
    ruby: ruby::Rubies,
    counters: Arc<Profiling>,
    notes: BTreeSet<String>,
}

impl Interpreters {
    /// Takes the map `RUBIES`.
    pub fn open(rubies: MapData, budget: Budget, counters: Arc<Profiling>) -> Result<Self> {
        Ok(Self {
            ruby: ruby::Rubies::open(rubies, budget.cache())?,
            counters,
            notes: BTreeSet::new(),
        })
    }

    /// `bias` is what the processes of `image` add to the addresses in the runtime's file.
    pub fn register(&mut self, image: Image, runtime: &Runtime, bias: u64, time_ns: u64) {
        match runtime {
            Runtime::Ruby(library) => self.ruby.register(image, library, bias, time_ns),
        }
    }

    /// Adds the interpreted frames of a tick, outermost first, and then the `native` ones that the
    /// innermost of them called. Says whether the stack is whole; `None` if it added nothing.
    pub fn add_frames(
        &mut self,
        procs: &Procs,
        tick: &Tick,
        native: &[Step],
        frames: &mut Vec<Arc<Frame>>,
    ) -> Option<bool> {
        let in_jit = native.first().is_some_and(|step| step.frame.place == Place::Generated);
        let interpreted = self.ruby.frames(procs, tick, in_jit);
        let interpreted = interpreted.map_err(|why| self.report(why)).ok()?;
        if interpreted.is_empty() {
            return None;
        }
        let found = tick.sample.interpreted;
        if found.whole == 0 {
            frames.push(TRUNCATED.clone());
        }
        frames.extend(interpreted.into_iter().rev());
        if found.collecting != 0 {
            frames.push(COLLECTING.clone());
        }
        let called = called_by_interpreter(native, found.boundary).iter().rev();
        let called = called.skip_while(|step| ruby::is_dispatch(&step.frame.name));
        frames.extend(called.map(|step| step.frame.clone()));
        Some(true)
    }

    fn report(&mut self, fallback: Fallback) {
        let (counter, note) = match fallback {
            Fallback::UnknownVersion(note) => (&self.counters.unknown_version, note),
            Fallback::Unreadable(note) => (&self.counters.unreadable, note.into()),
        };
        counter.fetch_add(1, Relaxed);
        if self.notes.len() < NOTES_MAX {
            self.notes.insert(note);
        }
    }

    pub fn take_notes(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notes).into_iter().collect()
    }

    pub fn expire(&mut self, time_ns: u64) {
        self.ruby.expire(time_ns);
    }
}

/// The frames inside the interpreter's loop, or inside code that its JIT compiler wrote. This goes
/// by position and not by name, because a stripped interpreter has no names.
fn called_by_interpreter(native: &[Step], boundary: u64) -> &[Step] {
    let generated = native.iter().position(|step| step.frame.place == Place::Generated);
    // The frame that holds the boundary entered the loop, and the one inside it is the loop.
    let outside = native.iter().position(|step| step.sp > boundary).filter(|_| boundary != 0);
    match (generated, outside) {
        (Some(generated), None) => &native[..generated],
        (Some(generated), Some(outside)) if generated < outside => &native[..generated],
        (_, Some(outside)) => &native[..outside.saturating_sub(2)],
        (None, None) => native,
    }
}
