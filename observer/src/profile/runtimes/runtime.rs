//! What a language must provide for its frames to be shown.

use crate::profile::{
    binaries::{Interpreter, elf::Elf},
    budget::Budget,
    model::Frame,
    procs::Procs,
    sampler::Tick,
    unwind::{Location, Step},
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
    /// Recognises its interpreter in a binary.
    pub detect: fn(&Elf) -> Option<Interpreter>,
    /// The map in which processes are registered with its probe.
    pub map: &'static str,
    pub open: fn(MapData, Budget) -> Result<Box<dyn Runtime>>,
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
}

/// The processes of one language.
pub trait Runtime {
    /// Starts to follow the processes of `image`, if `interpreter` is this language's. `bias` is
    /// what they add to the addresses in its file.
    fn register(&mut self, image: Image, interpreter: &Interpreter, bias: u64, time_ns: u64);

    /// The stack of a tick, outermost first: the language's frames, with any of the `native` ones
    /// anywhere among them. `None` if the thread runs no code of the language. `native` is
    /// innermost first.
    fn merge(
        &mut self,
        procs: &Procs,
        tick: &Tick,
        native: &[Step],
    ) -> Result<Option<Vec<Entry>>, Fallback>;

    /// Whether a native function only passes on a call that the language made. Such frames are
    /// left out where they directly follow one of the language's.
    fn is_dispatch(&self, name: &str) -> bool;

    /// No sample from before `time_ns` is still to come.
    fn expire(&mut self, time_ns: u64);
}
