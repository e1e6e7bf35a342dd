//! Gives a code object an id, and sends its names once. The id goes by its contents, which are read
//! at every tick: the addresses of freed code and strings are used again at once.

use super::{field, qualified, walk};
use crate::{
    kernel::capped,
    maps::borrow,
    sampler::{
        SAMPLES, SAMPLING, has_room_for_chunks, scratch,
        walk::{item, read_words, word, words},
    },
};
use aya_ebpf::{bindings::BPF_RB_NO_WAKEUP, macros::map, maps::Array};
use observer_common::{
    PYTHON_LINES_MAX, PYTHON_PERIOD_BITS, PYTHON_TEXT_MAX, PythonCode, hash_words as hash, part,
};

/// Hashes of an id and of the period in which it was sent.
#[map]
static PYTHON_SENT: Array<u64> = Array::with_max_entries(SLOTS, 0);
const SLOTS: u32 = 16_384;

/// Indices of [`PythonCode::texts`].
const NAME: usize = 0;
const FILE: usize = 1;
const QUALIFIED: usize = 2;

const OBJECT_LEN: u32 = 16;
const TYPE_OBJECT_SIZE: u32 = 32;
const BYTES_START: u64 = 32;
/// Bits of a string's state.
const COMPACT: u64 = 0x20;
const ASCII: u64 = 0x40;

/// Says whether there is code at `code`. If so, the walk's definition has its id.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn read_python_code(code: u64) -> u32 {
    let (Some(scratch), Some(walk), Some(sampling)) = (scratch(), walk(), SAMPLING.get(0)) else {
        return 0;
    };
    let (layout, fields) = (&walk.probe.layout, &mut walk.code_words);
    read_words(fields, code, layout.code_size as usize);
    // This also refuses a build whose objects are laid out in another way.
    if fields[1] != walk.code_type && word(fields[1], TYPE_OBJECT_SIZE) != layout.code_size.into() {
        return 0;
    }
    let name_hash = read_python_text(NAME, field(fields, layout.code_name));
    if name_hash == 0 {
        return 0;
    }
    let file = field(fields, layout.code_file);
    if file != walk.file {
        (walk.file, walk.file_hash) = (file, read_python_text(FILE, file));
    }
    (walk.code_type, walk.code) = (fields[1], code);

    let first_line = field(fields, layout.code_first_line) as u32;
    // Of its instructions, or before 3.11 of its line table.
    let lines = field(fields, layout.code_lines);
    let len = if layout.minor >= 11 { fields[2] } else { word(lines, OBJECT_LEN) };
    let shape = u64::from(first_line) << 8 | u64::from(layout.minor);
    // With the cgroup, so that no service can make up the names of another.
    let (cgroup, time_ns) = (scratch.sample.origin.cgroups[0], scratch.sample.time_ns);
    let id = hash(sampling.session, &[cgroup, name_hash, walk.file_hash, shape, len]) | 1;
    let definition = &mut walk.definition;
    (definition.kind, definition.minor) = (part::DEFINITION, layout.minor as u8);
    (definition.first_line, definition.time_ns, definition.id) = (first_line, time_ns, id);

    let Some(sent) = borrow(PYTHON_SENT.get_ptr_mut((id >> 1) as u32 % SLOTS)) else { return 0 };
    let mark = hash(id, &[time_ns >> PYTHON_PERIOD_BITS]);
    if *sent != mark {
        let name = if layout.minor < 11 { qualified::find_python_qualified_name() } else { 0 };
        walk.definition.texts[QUALIFIED].len = 0;
        if name != 0 {
            read_python_text(QUALIFIED, name);
        }
        if send_python_code(lines) == 0 {
            return 0;
        }
        *sent = mark;
    }
    1
}

/// Reads a string into one of the definition's texts. Returns its hash, or 0.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn read_python_text(index: usize, string: u64) -> u64 {
    let Some(walk) = walk() else { return 0 };
    let (text, layout) = (item(&mut walk.definition.texts, index), &walk.probe.layout);
    let [_, _, characters, _, state] = words(string);
    (text.len, text.width) = (0, state as u32 >> 2 & 7);
    if state & COMPACT == 0 || !matches!(text.width, 1 | 2 | 4) {
        return 0;
    }
    let header = if state & ASCII != 0 { layout.ascii_size } else { layout.compact_size };
    let whole_len = characters.wrapping_mul(text.width.into());
    let len = capped(whole_len as usize, PYTHON_TEXT_MAX);
    let start = string.wrapping_add(header.into()).wrapping_add(whole_len).wrapping_sub(len as u64);
    *item(&mut text.words, len / 8) = 0;
    if !read_words(&mut text.words, start, len) {
        return 0;
    }
    text.len = len as u32;
    let mut sum = u64::from(text.width);
    for (at, word) in text.words.iter().enumerate() {
        if at * 8 >= len {
            break;
        }
        sum = hash(sum, &[*word]);
    }
    sum | 1
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn send_python_code(lines: u64) -> u32 {
    let Some(walk) = walk() else { return 0 };
    let len = capped(word(lines, OBJECT_LEN) as usize, PYTHON_LINES_MAX);
    let has_lines = read_words(&mut walk.lines, lines.wrapping_add(BYTES_START), len);
    let len = size_of::<PythonCode>() + capped(if has_lines { len } else { 0 }, PYTHON_LINES_MAX);
    // SAFETY: `lines` follows `definition`, and `len` is within them.
    let record: &[u8] =
        unsafe { core::slice::from_raw_parts((&raw const walk.definition).cast(), len) };
    u32::from(
        has_room_for_chunks() && SAMPLES.output::<[u8]>(record, BPF_RB_NO_WAKEUP.into()).is_ok(),
    )
}
