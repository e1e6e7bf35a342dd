//! Copies the control frames of the Ruby thread that a tick interrupted.
//!
//! Words that are picked by position here are in the same place in every supported version:
//! `cargo xtask ruby-layouts` refuses a version where they are not.

mod memo;

use super::{
    SAMPLES, has_room_for_chunks, scratch,
    walk::{DONE, MORE, is_overdue, item, word, words},
};
use crate::{
    kernel::{capped, read_user},
    maps::borrow,
    words::{clear, copy},
};
use aya_ebpf::{bindings::BPF_RB_NO_WAKEUP, macros::map, maps::HashMap};
use observer_common::{
    Chunk, Image, RUBY_FRAMES_MAX, RUBY_IMAGES_MAX, RubyFrame, RubyProbe, is_ruby_code,
    is_ruby_memo, is_ruby_method_entry, part, ruby_fingerprint,
};

/// By image and not by pid, so that a forked worker is known before it has run.
#[map]
static RUBIES: HashMap<Image, RubyProbe> = HashMap::with_max_entries(RUBY_IMAGES_MAX as u32, 0);

/// Frames in one chunk.
const BATCH: usize = 32;
const FRAME_WORDS_MAX: usize = 8;
const RECENT_BITS: u32 = 7;
/// Words of the VM's stack that are read at once.
const WINDOW_WORDS: usize = 128;
/// Words of the vector of TLS blocks, and of each block, that are searched for the context.
const VECTOR_WORDS: u64 = 48;
const BLOCK_WORDS: u64 = 32;
/// A jump buffer this close above the stack pointer is on the same stack: a thread's has 1 MiB.
const TAG_REACH_BYTES: u64 = 256 << 10;
/// How deeply blocks can nest and still be named after their method.
const SCOPES_MAX: u32 = 16;

const FRAME_MAGIC: u64 = 0x7fff_0001;
const METHOD: u64 = 0x1111_0001;
const C_FUNCTION: u64 = 0x5555_0001;
const DUMMY: u64 = 0x7999_0001;
const NOT_RUBY_CODE: u64 = 0x80;
const LOCAL_SCOPE: u64 = 2;
const TYPE_MASK: u64 = 0x1f;
const ARRAY: u64 = 7;
const MEMO: u64 = 0x1a;
/// An `imemo_type`.
const SPECIAL_VARIABLES: u64 = 2;

/// Words that were read for the sample at `time_ns`.
#[repr(C)]
struct Recent {
    address: u64,
    time_ns: u64,
    words: [u64; 5],
}

#[repr(C)]
pub struct Walk {
    probe: RubyProbe,
    /// The next control frame, and the end of the last.
    address: u64,
    end: u64,
    /// The next scope in the search for a frame's method.
    outer_scope: u64,
    /// The method's name, as its entry has it.
    method_id: u64,
    era: u64,
    /// Where the VM's stack begins, and the part of it that `window` holds.
    stack: u64,
    window_start: u64,
    window_end: u64,
    window: [u64; WINDOW_WORDS],
    control_frames: [u64; BATCH * FRAME_WORDS_MAX],
    recent: [Recent; 1 << RECENT_BITS],
    frame: RubyFrame,
    count: usize,
    is_innermost: u64,
    chunk: Chunk,
    /// Follows `chunk` directly, as it does in the ring.
    frames: [RubyFrame; BATCH],
}

/// The thread-local word at a [`RubyProbe::context_slot`].
#[inline(always)]
fn in_slot(vector: u64, slot: u64) -> u64 {
    word(word(vector, (slot >> 32) as u32), slot as u32)
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn walk_ruby(stack_pointer: u64, thread_pointer: u64) -> u32 {
    let Some(scratch) = scratch() else { return 0 };
    let Some(probe) = borrow(RUBIES.get_ptr_mut(&scratch.sample.image)) else { return 0 };
    copy(&mut scratch.ruby.probe, probe);
    let vector = word(thread_pointer, probe.tls_vector);
    if probe.context_slot == 0 {
        let found = search_tls_vector(vector);
        // The slot will serve every thread. In one that runs no Ruby, or none yet, the search can
        // meet a stray pointer to a context, so trust it only if this thread is inside that one.
        let [.., tag] = words::<4>(in_slot(vector, found));
        if found == 0 || tag.wrapping_sub(stack_pointer) > TAG_REACH_BYTES {
            return 0;
        }
        probe.context_slot = found;
    }
    let context = in_slot(vector, probe.context_slot);
    if is_ruby_context(context) == 0 {
        return 0;
    }

    let [stack, stack_words, frame, tag] = words(context);
    let (walk, sample) = (&mut scratch.ruby, &mut scratch.sample);
    (walk.address, walk.end) = (frame, stack.wrapping_add(stack_words << 3));
    (walk.stack, walk.window_end, walk.is_innermost) = (stack, 0, 1);
    let (cpu, time_ns) = (sample.cpu, sample.time_ns);
    walk.chunk = Chunk { kind: part::INTERPRETED, pad: 0, len: 0, cpu, time_ns, address: 0 };
    sample.interpreted.runtime = probe.runtime;
    // The interpreter's loop keeps the context's innermost jump buffer in its native frame.
    sample.interpreted.boundary = tag;
    // The flag is the whole VM's, and a thread that has given up the GVL runs on meanwhile.
    let thread = word(context, probe.context_thread);
    let flags = word(word(word(thread, probe.thread_vm), probe.vm_heap), probe.heap_flags);
    if flags & u64::from(probe.collecting_mask) != 0 && word(thread, probe.thread_blocking) == 0 {
        sample.interpreted.collecting = 1;
    }
    walk.era = memo::era(sample);
    for _ in 0..RUBY_FRAMES_MAX / BATCH {
        if send_ruby_frames() == DONE || is_overdue() {
            break;
        }
    }
    0
}

/// Finds `ruby_current_ec`, whose symbol is hidden from Ruby 3.3 on, by what it points at.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn search_tls_vector(vector: u64) -> u64 {
    for index in 1..VECTOR_WORDS {
        let found = search_tls_block(word(vector, index as u32 * 8));
        if found < BLOCK_WORDS {
            return index << 35 | found << 3;
        }
        if is_overdue() {
            break;
        }
    }
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn search_tls_block(block: u64) -> u64 {
    if block < 4096 {
        return BLOCK_WORDS;
    }
    for index in 0..BLOCK_WORDS {
        if is_ruby_context(word(block, index as u32 * 8)) != 0 {
            return index;
        }
    }
    BLOCK_WORDS
}

/// An execution context has its frame inside its stack, a placeholder as the outermost frame, and
/// a thread that points back at it.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn is_ruby_context(context: u64) -> u32 {
    let Some(scratch) = scratch() else { return 0 };
    if context < 4096 {
        return 0;
    }
    let probe = &scratch.ruby.probe;
    let [stack, stack_words, frame] = words(context);
    let outermost = stack.wrapping_add(stack_words << 3).wrapping_sub(probe.frame_size.into());
    u32::from(
        stack != 0
            && (stack..=outermost).contains(&frame)
            && word(word(outermost, 32), 0) & FRAME_MAGIC == DUMMY
            && word(word(context, probe.context_thread), probe.thread_context) == context,
    )
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn send_ruby_frames() -> u32 {
    let Some(scratch) = scratch() else { return DONE };
    let walk = &mut scratch.ruby;
    let frame_size = walk.probe.frame_size as usize;
    let len = (walk.end.wrapping_sub(walk.address) as usize).min(BATCH * frame_size);
    // SAFETY: any bytes are words.
    let bytes: &mut [u8; BATCH * FRAME_WORDS_MAX * 8] =
        unsafe { &mut *(&raw mut walk.control_frames).cast() };
    let len = capped(len, bytes.len());
    if !read_user(&mut bytes[..len], walk.address) {
        return DONE;
    }
    walk.address += len as u64;
    walk.count = 0;
    for index in 0..BATCH {
        if index * frame_size >= len {
            break;
        }
        read_ruby_frame(index * frame_size / 8);
    }

    let len = capped(walk.count.wrapping_mul(size_of::<RubyFrame>()), size_of_val(&walk.frames));
    walk.chunk.len = len as u16;
    // SAFETY: `frames` follows `chunk`, and `len` is within it.
    let record: &[u8] = unsafe {
        core::slice::from_raw_parts((&raw const walk.chunk).cast(), size_of::<Chunk>() + len)
    };
    if !has_room_for_chunks() || SAMPLES.output::<[u8]>(record, BPF_RB_NO_WAKEUP.into()).is_err() {
        return DONE;
    }
    if walk.address < walk.end {
        return MORE;
    }
    scratch.sample.interpreted.whole = 1;
    DONE
}

/// Adds the control frame that starts at word `at` of the batch.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn read_ruby_frame(at: usize) -> u32 {
    let Some(scratch) = scratch() else { return 0 };
    let walk = &mut scratch.ruby;
    let at = capped(at, (BATCH - 1) * FRAME_WORDS_MAX);
    let [pc, code, scope] = [0, 2, 4].map(|word| walk.control_frames[at + word]);
    let is_innermost = core::mem::take(&mut walk.is_innermost) != 0;
    let scope = walk.scope(scope);
    let flags = scope[2];
    let is_c_function = flags & FRAME_MAGIC == C_FUNCTION;
    // Backtraces leave out the same: blocks written in C, and the VM's placeholders.
    if flags & FRAME_MAGIC == DUMMY || flags & NOT_RUBY_CODE != 0 && !is_c_function {
        return 0;
    }

    clear(&mut walk.frame);
    if walk.search(scope) == MORE {
        find_ruby_method();
    }
    // The innermost frame may be half written, and its program counter is seldom the same twice.
    let is_settled = !is_innermost && walk.frame.method != 0;
    let key = memo::Key::new(&scratch.sample, &walk.frame, [walk.era, pc, code, walk.method_id]);
    if is_settled && key.recall(item(&mut walk.frames, walk.count)) {
        walk.count += 1;
        return 0;
    }
    if walk.frame.method != 0 {
        let [first, second] = walk.probe.class_marks;
        let marks = walk.object(walk.frame.owner.wrapping_add(first.into()));
        walk.frame.owner_marks =
            [marks[0], marks[capped(second.wrapping_sub(first) as usize / 8, 4)]];
    }
    let definition = walk.frame.definition;
    if is_c_function {
        let name = definition.wrapping_add(walk.probe.definition_name.into());
        walk.frame.label = walk.object(name.wrapping_sub(32))[4];
    } else if is_innermost && flags & FRAME_MAGIC == METHOD && word(definition, 8) != code {
        // The frame is being pushed, and still has parts of the last one that was in its place.
        return 0;
    } else {
        walk.frame.pc = pc;
        read_ruby_code(code);
        if flags & FRAME_MAGIC != METHOD {
            walk.frame.label_print = ruby_fingerprint(walk.object(walk.frame.label));
        }
    }
    if is_settled && walk.frame.label != 0 {
        key.remember(&walk.frame);
    }
    copy(item(&mut walk.frames, walk.count), &walk.frame);
    walk.count += 1;
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn read_ruby_code(code: u64) -> u32 {
    let Some(scratch) = scratch() else { return 0 };
    let walk = &mut scratch.ruby;
    // In the middle of a compaction, the object may have moved already.
    let [flags, _, body, ..] = *walk.object(code);
    if !is_ruby_code(flags) {
        return 0;
    }
    let [mut path, _, label, ..] = *walk.object(body.wrapping_add(walk.probe.body_location.into()));
    let mut path_object = *walk.object(path);
    // The path as it was given, then the real one.
    if path_object[0] & TYPE_MASK == ARRAY {
        path = path_object[2];
        path_object = *walk.object(path);
    }
    let frame = &mut walk.frame;
    (frame.code, frame.body, frame.label, frame.path) = (code, body, label, path);
    frame.path_print = ruby_fingerprint(&path_object);
    0
}

/// A block's scope has no method entry, so go out through the scopes around it.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn find_ruby_method() -> u32 {
    for _ in 0..SCOPES_MAX {
        if search_outer_scope() == DONE {
            break;
        }
    }
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn search_outer_scope() -> u32 {
    let Some(scratch) = scratch() else { return DONE };
    let scope = scratch.ruby.scope(scratch.ruby.outer_scope);
    scratch.ruby.search(scope)
}

impl Walk {
    /// The last three words of the scope at `address`. Most lie close together on the VM's stack,
    /// each below the one before.
    #[inline(always)]
    fn scope(&mut self, address: u64) -> [u64; 3] {
        let (start, end) = (address.wrapping_sub(16), address.wrapping_add(8));
        if start < self.stack || end > self.end {
            return words(start);
        }
        if start < self.window_start || end > self.window_end {
            let size = size_of_val(&self.window);
            let len = capped(end.wrapping_sub(self.stack) as usize, size);
            (self.window_start, self.window_end) = (end.wrapping_sub(len as u64), end);
            // SAFETY: any bytes are words.
            let bytes: &mut [u8; WINDOW_WORDS * 8] = unsafe { &mut *(&raw mut self.window).cast() };
            read_user(&mut bytes[..len], self.window_start);
        }
        let at = capped(start.wrapping_sub(self.window_start) as usize / 8, WINDOW_WORDS - 3);
        [0, 1, 2].map(|word| self.window[at + word])
    }

    /// Reads of user memory are most of a walk's cost, and frames share their files and methods.
    #[inline(always)]
    fn object(&mut self, address: u64) -> &[u64; 5] {
        let slot = address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - RECENT_BITS);
        let recent = item(&mut self.recent, slot as usize);
        if (recent.address, recent.time_ns) != (address, self.chunk.time_ns) {
            *recent = Recent { address, time_ns: self.chunk.time_ns, words: words(address) };
        }
        &recent.words
    }

    /// Looks for the frame's method in the last three words of a scope.
    #[inline(always)]
    fn search(&mut self, [mut method, outer, flags]: [u64; 3]) -> u32 {
        if method != 0 {
            let mut object = *self.object(method);
            // Once a method has used `$~` or `$_`, their holder takes the entry's place.
            if is_ruby_memo(object[0], SPECIAL_VARIABLES) {
                method = object[1];
                object = if method == 0 { [0; 5] } else { words(method) };
            }
            if is_ruby_method_entry(object[0]) {
                let frame = &mut self.frame;
                (frame.method, frame.definition, frame.owner) = (method, object[2], object[4]);
                self.method_id = object[3];
                return DONE;
            }
            // It could not be read, or has moved. An outer scope would give another method.
            if object[0] & TYPE_MASK != MEMO {
                return DONE;
            }
        }
        self.outer_scope = outer & !3;
        if flags & LOCAL_SCOPE != 0 || flags == 0 { DONE } else { MORE }
    }
}
