//! Python frames. The probe copies them at the tick, with their names, so nothing is read from the
//! process afterwards. `docs/languages.md` has the limits.

mod codes;
mod interleave;
mod layout;
mod library;
mod lines;
mod processes;

#[cfg(any(test, fuzzing))]
pub use codes::parse_python_code;

use super::runtime::{Entry, Fallback, Language, Loaded, Native, Runtime};
use crate::profile::{
    model::{Frame, FrameKind},
    procs::Procs,
    sampler::Tick,
};
use codes::Codes;
use interleave::{Interleaving, Run};
use observer_common::{Image, PythonFrame};
use processes::Pythons;

pub const LANGUAGE: Language = Language {
    file_prefixes: &["python", "libpython"],
    knows_programs: true,
    detect: library::detect,
    map: "PYTHONS",
    open: |map, budget| {
        Ok(Box::new(Python { processes: Pythons::open(map)?, codes: Codes::new(budget.cache()) }))
    },
};

/// The beginnings of the names of functions that only run the loop or pass on a call.
const DISPATCH: [&str; 16] = [
    "_PyEval_",
    "_TAIL_CALL_",
    "PyObject_Call",
    "_PyObject_Call",
    "PyObject_Vectorcall",
    "_PyObject_Vectorcall",
    "_PyObject_MakeTpCall",
    "_PyFunction_Vectorcall",
    "PyVectorcall_Call",
    "_PyVectorcall_Call",
    "cfunction_",
    "method_vectorcall",
    "call_function",
    "do_call_core",
    "_Py_VectorCall",
    "_Py_BuiltinCall",
];

const UNREADABLE: &str = "some Python samples have only native frames, because the interpreter's state \
    could not be read: it may have over 4,096 threads, be built with unusual options, or be swapped out";
const FORGOTTEN: &str = "some Python samples have only native frames, because there was no room for their \
    names: raise `max_memory` under [profile]";

struct Python {
    processes: Pythons,
    codes: Codes,
}

impl Runtime for Python {
    fn register(&mut self, image: Image, loaded: &Loaded, time_ns: u64) {
        self.processes.register(image, loaded, time_ns);
    }

    fn define(&mut self, record: &[u8]) {
        self.codes.define(record);
    }

    fn merge(
        &mut self,
        _: &Procs,
        tick: &Tick,
        native: &Native,
    ) -> Result<Option<Vec<Entry>>, Fallback> {
        let (sample, found) = (tick.sample, tick.sample.interpreted);
        let Some(instance) = self.processes.sampled(sample.image, sample.program, sample.time_ns)
        else {
            return Ok(None);
        };
        let interleaving =
            Interleaving { native, binary: instance.binary, in_loop: instance.library.in_loop };
        let minor = match &instance.library.layout {
            Ok(layout) => layout.minor,
            Err(_) if !native.steps.iter().any(|step| interleaving.is_interpreter(step)) => {
                return Ok(None);
            }
            Err(why) => return Err(Fallback::UnknownVersion(why.clone())),
        };

        let records = if found.runtime == instance.runtime() { tick.interpreted } else { &[] };
        let (mut runs, mut frames) = (Vec::<Run>::new(), Vec::new());
        for record in
            records.chunks_exact(size_of::<PythonFrame>()).map(bytemuck::pod_read_unaligned)
        {
            match record {
                PythonFrame { code: 1.., .. } => {
                    frames.push(self.codes.frame(record).ok_or(Fallback::Unreadable(FORGOTTEN))?)
                }
                _ if frames.is_empty() => {}
                PythonFrame { position, .. } => {
                    runs.push((std::mem::take(&mut frames), Some(position)))
                }
            }
        }
        let is_whole = found.whole != 0;
        if minor == 9 {
            runs = interleaving.match_loops(frames, is_whole);
        } else if !frames.is_empty() {
            runs.push((frames, None));
        }
        if !runs.is_empty() {
            return Ok(Some(interleaving.entries(runs, is_whole)));
        }
        // The innermost run may be yet to link its frame.
        match native.steps.iter().skip(1).any(|step| interleaving.is_loop(step)) && !is_whole {
            true if sample.time_ns < instance.registered_ns => Err(Fallback::TooEarly),
            true => Err(Fallback::Unreadable(UNREADABLE)),
            false => Ok(None),
        }
    }

    /// So is a part of a stripped interpreter, whose address says less than the line that ran it.
    fn is_dispatch(&self, frame: &Frame) -> bool {
        let is_interpreter =
            |name: &str| LANGUAGE.file_prefixes.iter().any(|it| name.starts_with(it));
        matches!(&frame.kind, FrameKind::Native(code) if code.stripped && is_interpreter(code.binary.file_name()))
            || DISPATCH.iter().any(|prefix| frame.name.starts_with(prefix))
    }

    fn expire(&mut self, time_ns: u64) {
        self.codes.expire(time_ns);
    }
}
