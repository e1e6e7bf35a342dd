//! Ruby frames. The probe copies the control frames at the tick; their names are read here, soon
//! after, without stopping the process. `docs/ruby.md` has the limits.

#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod layout;
mod library;
mod lines;
mod names;
mod objects;
mod processes;

use super::runtime::{Entry, Fallback, Language, Loaded, Native, Runtime};
use crate::profile::{
    model::{Frame, TRUNCATED},
    procs::Procs,
    sampler::Tick,
    unwind::{Location, Step},
};
use library::Library;
use observer_common::Image;
use processes::Rubies;
use std::sync::{Arc, LazyLock};

pub const LANGUAGE: Language = Language {
    file_prefixes: &["ruby", "libruby"],
    knows_programs: false,
    detect: |elf| Some(Box::new(Library::detect(elf)?)),
    map: "RUBIES",
    open: |map, budget| Ok(Box::new(Ruby(Rubies::open(map, budget.cache())?))),
};

static COLLECTING: LazyLock<Arc<Frame>> = LazyLock::new(|| Frame::marker("(garbage collection)"));

struct Ruby(Rubies);

impl Runtime for Ruby {
    fn register(&mut self, image: Image, loaded: &Loaded, time_ns: u64) {
        if let Some(library) = loaded.interpreter.downcast_ref() {
            self.0.register(image, library, loaded.bias, time_ns);
        }
    }

    /// Ruby's frames, and then the native ones that the innermost of them called.
    fn merge(
        &mut self,
        procs: &Procs,
        tick: &Tick,
        native: &Native,
    ) -> Result<Option<Vec<Entry>>, Fallback> {
        let native = native.steps;
        let frames = self.0.frames(procs, tick, native.first().is_some_and(is_generated))?;
        if frames.is_empty() {
            return Ok(None);
        }
        let found = tick.sample.interpreted;
        let truncated = (found.whole == 0).then(|| TRUNCATED.clone());
        let collecting = (found.collecting != 0).then(|| COLLECTING.clone());
        let named = truncated.into_iter().chain(frames.into_iter().rev()).chain(collecting);
        let called = called_by_interpreter(native, found.boundary).iter().rev();
        let called = called.map(|step| Entry::Native(step.location.clone()));
        Ok(Some(named.map(Entry::Named).chain(called).collect()))
    }

    fn is_dispatch(&self, frame: &Frame) -> bool {
        ["vm_exec", "vm_call_", "vm_sendish", "ractor_safe_call_cfunc", "call_cfunc_"]
            .iter()
            .any(|prefix| frame.name.starts_with(prefix))
    }

    fn expire(&mut self, time_ns: u64) {
        self.0.expire(time_ns);
    }
}

fn is_generated(step: &Step) -> bool {
    matches!(step.location, Location::Generated(_))
}

/// The frames inside the interpreter's loop, or inside code that its JIT compiler wrote. This goes
/// by position and not by name, because a stripped interpreter has no names.
fn called_by_interpreter(native: &[Step], boundary: u64) -> &[Step] {
    let generated = native.iter().position(is_generated);
    // The frame that holds the boundary entered the loop, and the one inside it is the loop.
    let outside = native.iter().position(|step| step.sp > boundary).filter(|_| boundary != 0);
    match (generated, outside) {
        (Some(generated), None) => &native[..generated],
        (Some(generated), Some(outside)) if generated < outside => &native[..generated],
        (_, Some(outside)) => &native[..outside.saturating_sub(2)],
        (None, None) => native,
    }
}
