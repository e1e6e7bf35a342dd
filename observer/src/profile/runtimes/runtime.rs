//! What a language must provide for its frames to be shown.

use crate::profile::{
    binaries::{Interpreter, elf::Elf},
    budget::Budget,
    mapping::Version,
    model::Frame,
    procs::Procs,
    sampler::Tick,
    unwind::{Location, Space, Step},
};
use anyhow::Result;
use aya::maps::MapData;
use observer_common::Image;
use std::sync::Arc;

/// What is known of a language before any of its processes is.
pub struct Language {
    /// Binaries whose names begin so are opened as soon as they are mapped, so that a process's
    /// first samples have frames. The executable of a sampled process is opened whatever its name.
    pub file_prefixes: &'static [&'static str],
    /// Its probe knows each new process of a program that has been sampled once, so a binary need be
    /// opened early only the first time.
    pub knows_programs: bool,
    /// Recognises its interpreter in a binary.
    pub detect: fn(&Elf) -> Option<Interpreter>,
    /// The map in which processes are registered with its probe.
    pub map: &'static str,
    pub open: fn(MapData, Budget) -> Result<Box<dyn Runtime>>,
}

/// A binary in which a language has recognised something, as one process has it.
pub struct Loaded<'a> {
    pub interpreter: &'a Interpreter,
    pub binary: Version,
    /// What the process adds to the addresses in the file.
    pub bias: u64,
    pub is_executable: bool,
}

/// The native stack of a tick.
pub struct Native<'a> {
    /// Innermost first.
    pub steps: &'a [Step],
    pub is_whole: bool,
    pub space: &'a Space,
}

/// One frame of a stack whose native frames have no names yet.
pub enum Entry {
    Native(Location),
    Named(Arc<Frame>),
}

/// Why a sample of an interpreter has only native frames, with a message for the user.
pub enum Fallback {
    UnknownVersion(String),
    Unreadable(&'static str),
    /// The probe did not know the process yet. That passes, and needs no message.
    TooEarly,
}

/// The processes of one language.
pub trait Runtime {
    /// Starts to follow the processes of `image`, if `loaded` is this language's. The executable comes
    /// before any library.
    fn register(&mut self, image: Image, loaded: &Loaded, time_ns: u64);

    /// Takes names that its probe has sent ahead of the frames.
    fn define(&mut self, _record: &[u8]) {}

    /// The stack of a tick, outermost first: the language's frames, with any of the `native` ones
    /// anywhere among them. `None` if the thread runs no code of the language.
    fn merge(
        &mut self,
        procs: &Procs,
        tick: &Tick,
        native: &Native,
    ) -> Result<Option<Vec<Entry>>, Fallback>;

    /// Whether a native function only passes on a call that the language made. Such frames are
    /// left out where they directly follow one of the language's.
    fn is_dispatch(&self, frame: &Frame) -> bool;

    /// No sample from before `time_ns` is still to come.
    fn expire(&mut self, time_ns: u64);
}
