//! Merges the frames of interpreted languages into native stacks.
//!
//! Each is a folder here, and a line in [`LANGUAGES`]. `docs/architecture.md` says how to add one.

mod python;
mod ruby;
mod runtime;

pub use runtime::{Entry, Loaded, Native, Runtime};
#[cfg(any(test, fuzzing))]
pub use {python::parse_python_code, ruby::fuzz::parse_ruby_heap};

use crate::{
    model::ProfileCounts,
    profile::{
        binaries::{Interpreter, elf::Elf},
        budget::Budget,
        procs::Procs,
        sampler::{Maps, Tick},
    },
};
use anyhow::Result;
use observer_common::Image;
use runtime::{Fallback, Language};
use std::collections::BTreeSet;

const LANGUAGES: &[Language] = &[ruby::LANGUAGE, python::LANGUAGE];
const NOTES_MAX: usize = 16;

/// Whether a library or an executable is worth opening before a sample falls in it. `is_known` says
/// that some process has had it opened.
pub fn may_hold_interpreter(path: &[u8], is_known: bool) -> bool {
    let name = path.rsplit(|byte| *byte == b'/').next().unwrap_or_default();
    let languages = LANGUAGES.iter().filter(|language| !(language.knows_programs && is_known));
    languages.flat_map(|it| it.file_prefixes).any(|prefix| name.starts_with(prefix.as_bytes()))
}

pub fn detect(elf: &Elf) -> Option<Interpreter> {
    LANGUAGES.iter().find_map(|language| (language.detect)(elf))
}

/// The maps that [`Runtimes::open`] takes.
pub fn map_names() -> impl Iterator<Item = &'static str> {
    LANGUAGES.iter().map(|language| language.map)
}

/// One for each language.
pub struct Runtimes {
    all: Vec<Box<dyn Runtime>>,
    notes: BTreeSet<String>,
}

impl Runtimes {
    pub fn open(maps: &mut Maps, budget: Budget) -> Result<Self> {
        let all =
            LANGUAGES.iter().map(|language| (language.open)(maps.take(language.map)?, budget));
        Ok(Self { all: all.collect::<Result<_>>()?, notes: BTreeSet::new() })
    }

    /// See [`Runtime::register`].
    pub fn register(&mut self, image: Image, loaded: &Loaded, time_ns: u64) {
        self.all.iter_mut().for_each(|runtime| runtime.register(image, loaded, time_ns));
    }

    /// See [`Runtime::define`].
    pub fn define(&mut self, record: &[u8]) {
        self.all.iter_mut().for_each(|runtime| runtime.define(record));
    }

    /// See [`Runtime::merge`]. A stack that cannot be merged is added to `counts`.
    pub fn merge(
        &mut self,
        procs: &Procs,
        tick: &Tick,
        native: &Native,
        counts: &mut ProfileCounts,
    ) -> Option<(Vec<Entry>, &dyn Runtime)> {
        for runtime in &mut self.all {
            let (count, note) = match runtime.merge(procs, tick, native) {
                Ok(None) => continue,
                Ok(Some(entries)) => return Some((entries, &**runtime)),
                Err(Fallback::UnknownVersion(note)) => (&mut counts.unknown_version, Some(note)),
                Err(Fallback::Unreadable(note)) => (&mut counts.unreadable, Some(note.into())),
                Err(Fallback::TooEarly) => (&mut counts.unreadable, None),
            };
            *count += 1;
            if self.notes.len() < NOTES_MAX {
                self.notes.extend(note);
            }
        }
        None
    }

    pub fn take_notes(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notes).into_iter().collect()
    }

    pub fn expire(&mut self, time_ns: u64) {
        self.all.iter_mut().for_each(|runtime| runtime.expire(time_ns));
    }
}
