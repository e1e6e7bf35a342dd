//! Finds the stack of the goroutine that a thread works for. It goes by the shape of Go's structures
//! and needs no registration, so it serves a process from its first sample.

use super::{
    scratch,
    walk::{may_be_pointer, word, words},
};
use crate::kernel::setting;
use observer_common::{Goroutine, Setting};

/// Go calls a goroutine `g`, and a thread `m`. This is `g.m`, and an `m` starts with the `g` that
/// stands for the thread's own stack.
const G_THREAD: u32 = 48;
/// `m.curg`, which is the word after this before Go 1.25.
const M_GOROUTINE: u32 = 184;
const M_SIZE_MAX: u64 = 2048;
/// Words beside the thread pointer. The current `g` is the first variable, unless C code has some.
const TLS_WORDS: u32 = 8;

/// Fills in the sample's goroutine. `register` is the one in which Go code keeps the current `g`.
/// Returns the end of the thread's own stack, if Go has made that.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn find_goroutine(register: u64, thread_pointer: u64) -> u64 {
    let Some(scratch) = scratch() else { return 0 };
    let (mut current, mut thread) = (register, go_thread_of(register));
    for index in 1..=TLS_WORDS {
        if thread != 0 {
            break;
        }
        current = word(
            thread_pointer.wrapping_add(setting(Setting::StorageStep).wrapping_mul(index.into())),
            0,
        );
        thread = go_thread_of(current);
    }
    if thread == 0 {
        return 0;
    }
    for goroutine in words::<2>(thread.wrapping_add(M_GOROUTINE.into())) {
        if may_be_pointer(goroutine) && word(goroutine, G_THREAD) == thread {
            let [low, high, .., sp, pc, _, _, link, next] = words::<13>(goroutine);
            // Before Go 1.25, a word that is 0 comes first.
            let link = if link != 0 { link } else { next };
            let sp = if (low..high).contains(&sp) { sp } else { 0 };
            scratch.sample.goroutine = Goroutine { low, high, sp, pc, link };
            // It calls the vDSO on the thread's stack without giving way, and then `sp` is an old one.
            scratch.stack.goroutine_start = if goroutine != current { sp } else { 0 };
        }
    }
    // Without a C library, a thread's storage is in its `m`, or on arm64 there is none.
    if thread_pointer == 0 || thread_pointer.wrapping_sub(thread) < M_SIZE_MAX {
        word(word(thread, 0), 8)
    } else {
        0
    }
}

/// 0 if it is no `g`.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn go_thread_of(goroutine: u64) -> u64 {
    let follow = |object, offset| if may_be_pointer(object) { word(object, offset) } else { 0 };
    let thread = follow(goroutine, G_THREAD);
    if follow(follow(thread, 0), G_THREAD) == thread { thread } else { 0 }
}
