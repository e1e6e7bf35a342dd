//! Copies the used part of the current thread's stack into the ring, chunk by chunk.

use super::{SAMPLES, has_room_for_chunks, scratch};
use crate::kernel::{capped, read_user};
use aya_ebpf::bindings::BPF_RB_NO_WAKEUP;
use observer_common::{CHUNK_MAX, Chunk, STACK_MAX, part};

/// On x86_64 a function may keep saved registers this far below the stack pointer.
const RED_ZONE: u64 = 128;
/// The end of a stack is taken for this thread's if it is nearer than this.
const STACK_SPAN: u64 = 8 << 20;
/// How much to copy of a stack whose end is unknown: a goroutine's, a fiber's or a signal stack.
const FOREIGN_MAX: u64 = 32 << 10;
/// How much to copy under an interpreter, whose own frames stand in for the outer ones.
const INTERPRETER_MAX: u64 = 64 << 10;

const DONE: u32 = 0;
const MORE: u32 = 1;

#[repr(C)]
pub struct Cursor {
    address: u64,
    end: u64,
}

#[repr(C)]
struct Record {
    chunk: Chunk,
    bytes: [u8; CHUNK_MAX],
}

#[inline(always)]
pub fn capture(stack_pointer: u64, thread_pointer: u64) {
    let Some(scratch) = scratch() else { return };
    // The main stack ends where the arguments and the environment begin, and those are never
    // copied. Thread libraries put a thread's control block at the end of its stack.
    let main = scratch.sample.image.start_stack;
    let len = match (main.wrapping_sub(stack_pointer), thread_pointer.wrapping_sub(stack_pointer)) {
        (len @ ..STACK_SPAN, _) | (_, len @ ..STACK_SPAN) => len,
        _ if stack_pointer.wrapping_sub(main) < STACK_SPAN => 0,
        _ => FOREIGN_MAX,
    };
    let max =
        if scratch.sample.interpreted.runtime == 0 { STACK_MAX as u64 } else { INTERPRETER_MAX };
    scratch.stack.address = stack_pointer.wrapping_sub(RED_ZONE);
    scratch.stack.end = stack_pointer.wrapping_add(len.min(max));
    copy_stack();
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn copy_stack() -> u32 {
    for _ in 0..STACK_MAX / CHUNK_MAX + 2 {
        if copy_chunk() == DONE {
            break;
        }
    }
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn copy_chunk() -> u32 {
    let Some(scratch) = scratch() else { return DONE };
    let Cursor { address, end } = scratch.stack;
    if address >= end || !has_room_for_chunks() {
        return DONE;
    }
    let next = end.min((address | (CHUNK_MAX as u64 - 1)).wrapping_add(1));
    scratch.stack.address = next;
    let Some(mut reserved) = SAMPLES.reserve::<Record>(0) else { return DONE };
    // SAFETY: a record holds only integers, and the daemon reads only the `len` bytes set here.
    let record = unsafe { reserved.assume_init_mut() };
    let len = capped(next.wrapping_sub(address) as usize, CHUNK_MAX);
    let (cpu, time_ns) = (scratch.sample.cpu, scratch.sample.time_ns);
    record.chunk = Chunk { kind: part::STACK, pad: 0, len: len as u16, cpu, time_ns, address };
    // A large buffer on the stack has pages that were never touched: go on past them.
    if read_user(&mut record.bytes[..len], address) {
        reserved.submit(BPF_RB_NO_WAKEUP.into());
    } else {
        reserved.discard(BPF_RB_NO_WAKEUP.into());
    }
    MORE
}
