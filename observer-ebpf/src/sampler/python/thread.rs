//! Finds the interpreter's state for the current thread, whether or not that holds the GIL.

use super::{Walk, field, walk};
use crate::{
    maps::borrow,
    sampler::{
        scratch,
        walk::{DONE, MORE, is_overdue, read_words, word, words},
    },
};
use aya_ebpf::{macros::map, maps::Array};
use observer_common::hash_words as hash;

/// The state that was last found, by a hash of the thread.
#[map]
static PYTHON_THREADS: Array<u64> = Array::with_max_entries(SLOTS, 0);
const SLOTS: u32 = 4096;

/// Threads that are searched: the square of this.
const BATCH: u32 = 64;
/// A thread's id is the address of its control block, which ends at the thread pointer on arm64.
const CONTROL_BLOCK_MAX: u64 = 4096;
const THREAD_NEXT: u32 = 8;

/// Says whether the thread is running Python code. If so, the walk is at its innermost frame.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn find_python_thread(runtime_state: u64, thread_pointer: u64) -> u32 {
    let (Some(scratch), Some(walk)) = (scratch(), walk()) else { return 0 };
    let slot = hash(scratch.sample.key.start_ns, &[thread_pointer, 0]) as u32 % SLOTS;
    let Some(known) = borrow(PYTHON_THREADS.get_ptr_mut(slot)) else { return 0 };
    walk.thread = *known;
    if walk.thread != 0 && walk.is_listed() && enter_python_thread(thread_pointer) != 0 {
        return 1;
    }
    walk.interpreter = word(runtime_state, walk.probe.layout.runtime_interpreters);
    (walk.thread, walk.frame) = (word(walk.interpreter, walk.probe.layout.interpreter_threads), 0);
    for _ in 0..BATCH {
        if search_python_threads(thread_pointer) == DONE || is_overdue() {
            break;
        }
    }
    *known = walk.thread;
    u32::from(walk.frame != 0)
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn search_python_threads(thread_pointer: u64) -> u32 {
    for _ in 0..BATCH {
        if try_python_thread(thread_pointer) == DONE {
            return DONE;
        }
    }
    MORE
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn try_python_thread(thread_pointer: u64) -> u32 {
    let Some(walk) = walk() else { return DONE };
    if walk.thread == 0 {
        walk.interpreter = word(walk.interpreter, walk.probe.layout.interpreter_next);
        if walk.interpreter == 0 {
            return DONE;
        }
        walk.thread = word(walk.interpreter, walk.probe.layout.interpreter_threads);
    } else if enter_python_thread(thread_pointer) != 0 {
        return DONE;
    } else {
        walk.thread = word(walk.thread, THREAD_NEXT);
    }
    MORE
}

/// A thread can have a state in each interpreter, so one without frames is passed over.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn enter_python_thread(thread_pointer: u64) -> u32 {
    let Some(walk) = walk() else { return 0 };
    let (thread, layout) = (walk.thread, &walk.probe.layout);
    if thread_pointer.wrapping_sub(word(thread, layout.thread_id)) >= CONTROL_BLOCK_MAX {
        return 0;
    }
    walk.cframe = word(thread, layout.thread_cframe);
    let holder = if matches!(layout.minor, 11 | 12) { walk.cframe } else { thread };
    walk.frame = word(holder, layout.thread_frame);
    // From 3.15 every thread has a placeholder as its outermost frame.
    if layout.minor >= 15 {
        read_words(&mut walk.frame_words, walk.frame, layout.frame_size as usize);
        if field(&mut walk.frame_words, layout.frame_previous) == 0 {
            walk.frame = 0;
        }
    }
    u32::from(walk.frame != 0)
}

impl Walk {
    /// A state that has been freed keeps its id, but nothing leads to it.
    #[inline(always)]
    fn is_listed(&self) -> bool {
        let [previous, _, interpreter] = words(self.thread);
        let first = self.probe.layout.interpreter_threads;
        let (holder, offset) =
            if previous == 0 { (interpreter, first) } else { (previous, THREAD_NEXT) };
        word(holder, offset) == self.thread
    }
}
