//! Puts Python's frames among the native ones.
//!
//! Each run of the interpreter's loop is one native frame, and executes one or more Python frames,
//! which take its place. Of the native frames between two runs, only those outside the interpreter
//! are kept: the extension that called back.

use crate::profile::{
    mapping::{Mapping, Version},
    model::{Frame, TRUNCATED},
    runtimes::runtime::{Entry, Native},
    unwind::{Location, Step},
};
use std::sync::Arc;

/// The frames of one run of the loop, innermost first, and an address in its native frame.
pub type Run = (Vec<Arc<Frame>>, Option<u64>);

/// The frames that start any thread.
const START_UP_FILES: [&str; 5] = ["libc.so", "libc-2", "libpthread", "ld-musl", "python"];

pub struct Interleaving<'a> {
    pub native: &'a Native<'a>,
    /// The binary that has the interpreter.
    pub binary: Version,
    pub in_loop: [u64; 2],
}

impl Interleaving<'_> {
    pub fn is_interpreter(&self, step: &Step) -> bool {
        matches!(step.location, Location::Module(version, _) if version == self.binary)
    }

    pub fn is_loop(&self, step: &Step) -> bool {
        self.is_interpreter(step) && self.in_loop.iter().any(|it| step.function.contains(it))
    }

    /// In Python 3.9 each frame is a run. One that is being entered or left has no frame.
    pub fn match_loops(&self, frames: Vec<Arc<Frame>>, is_whole: bool) -> Vec<Run> {
        let loops =
            Vec::from_iter(self.native.steps.iter().filter(|it| self.is_loop(it)).map(|it| it.sp));
        let frameless = if is_whole { loops.len().saturating_sub(frames.len()) } else { 0 };
        let mut loops = loops.into_iter().skip(frameless);
        frames.into_iter().map(|frame| (vec![frame], loops.next())).collect()
    }

    /// Outermost first. `runs` are innermost first, and `is_whole` if they reach the outermost.
    pub fn entries(&self, runs: Vec<Run>, is_whole: bool) -> Vec<Entry> {
        let (mut entries, mut rest) = (Vec::new(), self.native.steps);
        let native = |step: &Step| Entry::Native(step.location.clone());
        for (frames, address) in runs {
            let holds =
                |pair: &[Step]| address.is_some_and(|it| (pair[0].sp..pair[1].sp).contains(&it));
            // Where unwinding has stopped short, all up to the first run is known to be inside.
            let (inside, outside) = match rest.windows(2).position(holds) {
                Some(at) => (&rest[..at], &rest[at + 1..]),
                None => (rest.split(|step| self.is_loop(step)).next().unwrap_or_default(), &[][..]),
            };
            let is_innermost = entries.is_empty();
            let is_kept = |step: &&Step| {
                if is_innermost { !self.is_loop(step) } else { self.is_foreign(step) }
            };
            entries.extend(inside.iter().filter(is_kept).map(native));
            entries.extend(frames.into_iter().map(Entry::Named));
            rest = outside;
        }
        let callers = || rest.iter().filter(|step| self.is_foreign(step));
        if !is_whole {
            entries.push(Entry::Named(TRUNCATED.clone()));
        } else if self.native.is_whole && !callers().all(|step| self.is_start_up(step)) {
            // A program that embeds Python.
            entries.extend(callers().map(native));
        }
        entries.reverse();
        entries
    }

    /// The interpreter's trampolines for perf are generated code.
    fn is_foreign(&self, step: &Step) -> bool {
        !self.is_interpreter(step) && !matches!(step.location, Location::Generated(_))
    }

    fn is_start_up(&self, step: &Step) -> bool {
        let name = self.native.space.find(step.address).map_or(&[][..], Mapping::file_name);
        START_UP_FILES.iter().any(|prefix| name.starts_with(prefix.as_bytes()))
    }
}
