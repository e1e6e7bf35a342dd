//! Copies the used part of the current thread's stacks into the ring, chunk by chunk.

use super::{
    SAMPLES,
    goroutine::find_goroutine,
    has_room_for_chunks, scratch,
    walk::{DONE, MORE, item, word},
};
use crate::{
    kernel::{capped, offset, read_user},
    task::Task,
};
use aya_ebpf::bindings::BPF_RB_NO_WAKEUP;
use observer_common::{CHUNK_MAX, Chunk, Field, STACK_MAX, part};

/// On x86_64 a function may keep saved registers this far below the stack pointer.
const RED_ZONE: u64 = 128;
/// The end of a stack is taken for this thread's if it is nearer than this.
const STACK_SPAN: u64 = 8 << 20;
/// How much to copy of a stack whose end is unknown, such as a fiber's.
const FOREIGN_MAX: u64 = 32 << 10;
/// How much to copy under an interpreter, whose own frames stand in for the outer ones.
const INTERPRETER_MAX: u64 = 64 << 10;
/// What the kernel may put at the end of a signal stack: with AMX, 11 KiB of registers.
const SIGNAL_FRAME_MAX: u64 = 12 << 10;

#[repr(C)]
pub struct Cursor {
    address: u64,
    end: u64,
    /// Bytes that this sample may still copy.
    left: u64,
    /// Of the used part of the goroutine's stack; 0 if it is not known.
    pub goroutine_start: u64,
}

#[repr(C)]
struct Record {
    chunk: Chunk,
    bytes: [u8; CHUNK_MAX],
}

/// From the innermost stack out: the signal stack, the thread's own, and its goroutine's.
#[inline(always)]
pub fn capture(mut stack_pointer: u64, thread_pointer: u64) {
    let (Some(scratch), task) = (scratch(), Task::current()) else { return };
    let sample = &mut scratch.sample;
    scratch.stack.left =
        if sample.interpreted.runtime == 0 { STACK_MAX as u64 } else { INTERPRETER_MAX };

    let (base, size) = (task.get(Field::TaskSignalStack), task.get(Field::TaskSignalStackSize));
    if stack_pointer.wrapping_sub(base) < size {
        copy_stack(stack_pointer, base.wrapping_add(size));
        stack_pointer = find_interrupted_stack(base, size);
        if stack_pointer == 0 {
            return;
        }
    }

    let register = *item(&mut sample.registers, offset(Field::RegistersGoroutine) as usize / 8);
    let go_thread_end = find_goroutine(register, thread_pointer);
    let goroutine = sample.goroutine;
    if goroutine.holds(stack_pointer) {
        copy_stack(stack_pointer, goroutine.high);
        return;
    }
    // Thread libraries put a thread's control block at the end of its stack.
    let ends = [go_thread_end, sample.image.start_stack, thread_pointer];
    let end = ends.into_iter().find(|end| end.wrapping_sub(stack_pointer) < STACK_SPAN);
    copy_stack(stack_pointer, end.unwrap_or(stack_pointer.wrapping_add(FOREIGN_MAX)));
    if goroutine.high != 0 {
        let outermost = goroutine.low.max(goroutine.high.saturating_sub(scratch.stack.left));
        let start = scratch.stack.goroutine_start;
        copy_stack(if start != 0 { start } else { outermost }, goroutine.high);
    }
}

/// The stack pointer that the kernel saved on a signal stack, or 0. Its place depends on the CPU,
/// but it lies a fixed way after a description of that stack.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn find_interrupted_stack(base: u64, size: u64) -> u64 {
    let to_stack_pointer = offset(Field::ContextSp).wrapping_sub(offset(Field::ContextStack));
    for below in 1..SIGNAL_FRAME_MAX / 16 {
        let at = (base.wrapping_add(size) & !15).wrapping_sub(below * 16);
        if word(at, 0) == base && word(at, 16) == size {
            return word(at, to_stack_pointer as u32);
        }
    }
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn copy_stack(start: u64, mut end: u64) -> u32 {
    let Some(scratch) = scratch() else { return 0 };
    // The main stack ends where the arguments and the environment begin, and those are never copied.
    let main = scratch.sample.image.start_stack;
    if start < main.wrapping_add(STACK_SPAN) {
        end = end.min(main);
    }
    let (cursor, Some(len)) = (&mut scratch.stack, end.checked_sub(start)) else { return 0 };
    let len = len.min(cursor.left);
    (cursor.address, cursor.end) = (start.wrapping_sub(RED_ZONE), start.wrapping_add(len));
    cursor.left -= len;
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
    let Cursor { address, end, .. } = scratch.stack;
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
