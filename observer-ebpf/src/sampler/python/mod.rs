//! Copies the frames of the Python thread that a tick interrupted.
//!
//! Words that are picked by position here are in the same place in every supported version:
//! `cargo xtask python-layouts` refuses a version where they are not.

mod code;
mod qualified;
mod thread;

use super::{
    SAMPLES, has_room_for_chunks, scratch,
    walk::{DONE, MORE, is_overdue, item, read_words, word},
};
use crate::{kernel::capped, maps::borrow, words::copy};
use aya_ebpf::{
    bindings::BPF_RB_NO_WAKEUP,
    macros::map,
    maps::{Array, HashMap},
};
use observer_common::{
    Chunk, Image, PYTHON_FRAMES_MAX, PYTHON_IMAGES_MAX, PYTHON_LINES_MAX, PythonCode, PythonFrame,
    PythonProbe, part, python_program_key,
};

/// By image, for a process and its forks; and by program, for those that are yet to start.
#[map]
static PYTHONS: HashMap<Image, PythonProbe> =
    HashMap::with_max_entries(2 * PYTHON_IMAGES_MAX as u32, 0);

/// One for each slot of the sampler's scratch space. The daemon sets the size.
#[map]
static PYTHON_SCRATCH: Array<Walk> = Array::with_max_entries(1, 0);

/// Frames that are read for one chunk.
const BATCH: usize = 32;

/// Values of a frame's `owner`.
const GENERATOR: u8 = 1;
const FIRST_ENTRY_OWNER: u8 = 3;

#[repr(C)]
struct Walk {
    probe: PythonProbe,
    /// Where the search for the thread's state has got to.
    interpreter: u64,
    thread: u64,
    /// The next of each.
    frame: u64,
    cframe: u64,
    /// What was read last in this walk. Frames share their files, and recursion its code.
    code_type: u64,
    code: u64,
    file: u64,
    file_hash: u64,
    frame_words: [u64; 16],
    code_words: [u64; 32],
    count: usize,
    chunk: Chunk,
    /// Follows `chunk` directly, as it does in the ring.
    frames: [PythonFrame; 2 * BATCH],
    definition: PythonCode,
    /// Follows `definition` directly.
    lines: [u64; PYTHON_LINES_MAX / 8],
}

#[inline(always)]
fn walk() -> Option<&'static mut Walk> {
    borrow(PYTHON_SCRATCH.get_ptr_mut(super::slot()?))
}

/// The field that starts `offset` bytes into `words`, in the lower bits.
#[inline(always)]
fn field<const N: usize>(words: &mut [u64; N], offset: u32) -> u64 {
    *item(words, offset as usize / 8) >> (offset % 8 * 8)
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn walk_python(thread_pointer: u64) -> u32 {
    let Some(scratch) = scratch() else { return 0 };
    let sample = &mut scratch.sample;
    let of_program = || borrow(PYTHONS.get_ptr_mut(&python_program_key(sample.program)));
    let Some(probe) = borrow(PYTHONS.get_ptr_mut(&sample.image)).or_else(of_program) else {
        return 0;
    };
    let Some(walk) = walk() else { return 0 };
    copy(&mut walk.probe, probe);
    let PythonProbe { anchor, state, runtime, .. } = walk.probe;
    let start = sample.image.start_code.wrapping_add(anchor);
    let base = if anchor == 0 { start } else { word(start, 0) };
    if thread::find_python_thread(base.wrapping_add(state), thread_pointer) == 0 {
        return 0;
    }

    sample.interpreted.runtime = runtime;
    (walk.code_type, walk.code, walk.file) = (u64::MAX, u64::MAX, u64::MAX);
    let (cpu, time_ns) = (sample.cpu, sample.time_ns);
    walk.chunk = Chunk { kind: part::INTERPRETED, pad: 0, len: 0, cpu, time_ns, address: 0 };
    for _ in 0..PYTHON_FRAMES_MAX / BATCH {
        if send_python_frames() == DONE || is_overdue() {
            break;
        }
    }
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn send_python_frames() -> u32 {
    let (Some(scratch), Some(walk)) = (scratch(), walk()) else { return DONE };
    walk.count = 0;
    let mut next = MORE;
    for _ in 0..BATCH {
        next = read_python_frame();
        if next == DONE {
            break;
        }
    }
    let len = capped(walk.count.wrapping_mul(size_of::<PythonFrame>()), size_of_val(&walk.frames));
    walk.chunk.len = len as u16;
    // SAFETY: `frames` follows `chunk`, and `len` is within it.
    let record: &[u8] = unsafe {
        core::slice::from_raw_parts((&raw const walk.chunk).cast(), size_of::<Chunk>() + len)
    };
    if !has_room_for_chunks() || SAMPLES.output::<[u8]>(record, BPF_RB_NO_WAKEUP.into()).is_err() {
        return DONE;
    }
    scratch.sample.interpreted.whole = u8::from(walk.frame == 0);
    next
}

/// Adds the next frame, and moves on only if that could be read.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn read_python_frame() -> u32 {
    let Some(walk) = walk() else { return DONE };
    let (frame, minor) = (walk.frame, walk.probe.layout.minor);
    if !read_words(&mut walk.frame_words, frame, walk.probe.layout.frame_size as usize) {
        return DONE;
    }
    let owner = field(&mut walk.frame_words, walk.probe.layout.frame_owner) as u8;
    if minor >= 12 && owner >= FIRST_ENTRY_OWNER {
        walk.add(0, frame);
    } else {
        // From 3.14 the lowest bit says how the reference is counted.
        let code = field(&mut walk.frame_words, walk.probe.layout.frame_code) & !3;
        if code != walk.code && code::read_python_code(code) == 0 {
            return DONE;
        }
        if let Some(position) = walk.position(owner) {
            walk.add(walk.definition.id, position);
        }
        let is_entry = walk.probe.layout.frame_owner.wrapping_sub(1);
        if minor == 10 || minor == 11 && field(&mut walk.frame_words, is_entry) as u8 != 0 {
            walk.add(0, walk.cframe);
            walk.cframe = word(walk.cframe, walk.probe.layout.cframe_previous);
        }
    }
    walk.frame = field(&mut walk.frame_words, walk.probe.layout.frame_previous);
    if walk.frame == 0 { DONE } else { MORE }
}

impl Walk {
    #[inline(always)]
    fn add(&mut self, code: u64, position: u64) {
        *item(&mut self.frames, self.count) = PythonFrame { code, position };
        self.count += 1;
    }

    /// In bytes. `None` for a frame that tracebacks leave out.
    #[inline(always)]
    fn position(&mut self, owner: u8) -> Option<u64> {
        let layout = &self.probe.layout;
        let position = field(&mut self.frame_words, layout.frame_position);
        if layout.minor < 11 {
            let index = (position as i32).max(0) as u64;
            return Some(if layout.minor == 10 { index * 2 } else { index });
        }
        let position =
            position.wrapping_sub(self.code).wrapping_sub(layout.code_size.into()) as i64;
        let first = i64::from(field(&mut self.code_words, layout.code_first_traceable) as i32);
        (owner == GENERATOR || position >= first * 2).then_some(position.max(0) as u64)
    }
}
