//! Before 3.11 only a function or a generator has a qualified name, and a frame does not know its
//! function. So this looks where the function is likely to be.

use super::{field, walk};
use crate::sampler::walk::{may_be_pointer, word, words};

/// Of the caller's variables and operands.
const SLOTS_MAX: u32 = 96;
const CLASSES_MAX: u32 = 16;
const PROBES_MAX: u32 = 12;

/// The string, for the walk's current frame and code; or 0.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn find_python_qualified_name() -> u64 {
    let Some(walk) = walk() else { return 0 };
    let layout = &walk.probe.layout;
    let generator = word(walk.frame, layout.frame_generator);
    if generator != 0 {
        return word(generator, layout.generator_name);
    }
    // What Python code calls, or hands to C code to call, stays among its operands meanwhile.
    let caller = field(&mut walk.frame_words, layout.frame_previous);
    if may_be_pointer(caller) {
        for back in 1..=SLOTS_MAX {
            let name = python_name_in_slot(caller, back.into());
            if name != 0 {
                return name;
            }
        }
    }
    // C code finds `__init__`, a property or an operator in the class of the first argument.
    let classes = word(word(word(walk.frame, layout.frame_locals), 8), layout.type_mro);
    if !may_be_pointer(classes) {
        return 0;
    }
    for index in 0..CLASSES_MAX {
        let name = python_name_in_class(classes, index);
        if name != 0 {
            return name;
        }
    }
    0
}

/// In the slot of `frame` that is `back` from its end, if it has that many. Older verifiers can
/// follow only a loop of fixed length, so the count is checked here.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn python_name_in_slot(frame: u64, back: u64) -> u64 {
    let (Some(walk), Some(index)) = (walk(), word(frame, 16).checked_sub(back)) else { return 0 };
    python_name_in(word(frame.wrapping_add(index << 3), walk.probe.layout.frame_locals))
}

/// In one of the tuple `classes`, if it has that many.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn python_name_in_class(classes: u64, index: u32) -> u64 {
    let Some(walk) = walk().filter(|_| u64::from(index) < word(classes, 16)) else { return 0 };
    let dict =
        word(word(classes, index.wrapping_mul(8).wrapping_add(24)), walk.probe.layout.type_dict);
    let key = field(&mut walk.code_words, walk.probe.layout.code_name);
    python_name_in(look_up_in_python_dict(dict, key))
}

/// `object` may be the function, or a bound method, a class method or a property that wraps it.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn python_name_in(object: u64) -> u64 {
    let Some(walk) = walk().filter(|_| may_be_pointer(object)) else { return 0 };
    let (layout, [_, _, first, second]) = (&walk.probe.layout, words(object));
    for function in [object, first, second] {
        if may_be_pointer(function) && word(function, layout.function_code) == walk.code {
            return word(function, layout.function_name);
        }
    }
    0
}

/// Follows `lookdict` in CPython's `dictobject.c`, for an interned key. 0 if it is not found.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn look_up_in_python_dict(dict: u64, key: u64) -> u64 {
    const INDICES: u64 = 40;
    const ENTRY_SIZE: u64 = 24;
    let keys = word(dict, 32);
    let (size, mut perturb) = (word(keys, 8), word(key, 24));
    // An index takes one byte or two. All its bits are set if its slot is empty.
    let (shift, empty) = if size <= 0xff { (0, 0xff) } else { (1, 0xffff) };
    let (indices, mask) = (keys.wrapping_add(INDICES), size.wrapping_sub(1) & 0x7fff);
    let (entries, mut slot) = (indices.wrapping_add(size << shift), perturb & mask);
    for _ in 0..PROBES_MAX {
        let index = word(indices.wrapping_add(slot << shift), 0) & empty;
        if index == empty {
            break;
        }
        let [_, found, value] = words(entries.wrapping_add(index * ENTRY_SIZE));
        if found == key {
            return value;
        }
        perturb >>= 5;
        slot = (slot * 5).wrapping_add(perturb).wrapping_add(1) & mask;
    }
    0
}
