//! The on-CPU sampler. It unwinds nothing: it copies the stack for the daemon, which can unwind a
//! process that is long gone. `docs/profiling.md` has the whole picture.

mod goroutine;
mod python;
mod ruby;
mod stack;
mod walk;

use crate::{
    kernel::{add_shared, capped, cpu, now_ns, offset, read, setting},
    maps::{self, borrow},
    pool::{self, Pool},
    process::identify,
    task::Task,
};
use aya_ebpf::{
    EbpfContext,
    bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP, BPF_RB_RING_SIZE},
    helpers::generated as helpers,
    macros::{map, perf_event, raw_tracepoint},
    maps::{Array, PerCpuArray, RingBuf},
    programs::{PerfEventContext, RawTracePointContext},
};
use observer_common::{
    Entry, Exec, Field, Goroutine, Image, Interpreted, KERNEL_FRAMES_MAX, Origin, PYTHON_RUNTIME,
    REGISTERS_MAX, Sample, Sampling, Setting, flag, hash_words, part, reads,
};

/// The daemon sets the size.
#[map]
static SAMPLES: RingBuf = RingBuf::with_byte_size(4096, 0);

#[map]
static SAMPLING: Array<Sampling> = Array::with_max_entries(1, 0);

/// Ticks whose samples did not fit in the ring.
#[map]
static TICKS_LOST: Array<u64> = Array::with_max_entries(1, 0);

/// Hashes of what was sampled lately. A collision costs only a wakeup.
#[map]
static SEEN: Array<u64> = Array::with_max_entries(1 << SEEN_BITS, 0);
const SEEN_BITS: u32 = 10;

#[map]
static SAMPLER_SCRATCH: Pool<Scratch> = Pool::with_max_entries(1, 0);

#[map]
static SAMPLER_CPUS: PerCpuArray<Cpu> = PerCpuArray::with_max_entries(1, 0);

#[repr(C)]
struct Cpu {
    /// Since its last sample.
    ticks: u32,
    /// The scratch space of the sample that it is taking.
    slot: u32,
}

#[repr(C)]
struct Scratch {
    sample: Sample,
    /// Follows `sample` directly, as it does in the ring.
    kernel_frames: [u64; KERNEL_FRAMES_MAX],
    stack: stack::Cursor,
    ruby: ruby::Walk,
}

#[inline(always)]
fn slot() -> Option<u32> {
    Some(SAMPLER_CPUS.get(0)?.slot)
}

#[inline(always)]
fn scratch() -> Option<&'static mut Scratch> {
    pool::space(&SAMPLER_SCRATCH, slot()?)
}

#[perf_event]
pub fn sample(ctx: PerfEventContext) -> u32 {
    tick(&ctx);
    0
}

#[inline(always)]
fn tick(ctx: &PerfEventContext) -> Option<()> {
    let key = Task::current().leader().key();
    let entry = maps::entry(&key).filter(|entry| entry.outside == 0);
    if key.pid == 0 || entry.is_none() && setting(Setting::Scoped) != 0 {
        return None;
    }
    let (own, sampling) = (borrow(SAMPLER_CPUS.get_ptr_mut(0))?, SAMPLING.get(0)?);
    own.ticks += 1;
    if u64::from(own.ticks) < sampling.stride {
        return None;
    }
    let ticks = core::mem::take(&mut own.ticks) as u16;
    let sent = pool::with_slot(&SAMPLER_SCRATCH, |slot| {
        own.slot = slot;
        let sample = &mut scratch()?.sample;
        (sample.kind, sample.ticks, sample.cpu, sample.key) = (part::SAMPLE, ticks, cpu(), key);
        take(ctx, entry.as_deref(), sampling)
    });
    if sent.is_none() {
        add_shared(borrow(TICKS_LOST.get_ptr_mut(0))?, ticks.into());
    }
    Some(())
}

/// Completes the sample in the scratch space, and sends it.
#[inline(always)]
fn take(ctx: &PerfEventContext, entry: Option<&Entry>, sampling: &Sampling) -> Option<()> {
    let (scratch, task) = (scratch()?, Task::current());
    let (sample, leader) = (&mut scratch.sample, task.leader());
    sample.time_ns = now_ns();
    match entry {
        Some(entry) => (sample.origin, sample.flags) = (entry.reading.origin, entry.reading.flags),
        None => {
            (sample.origin, sample.flags) = (Origin::default(), flag::EXECED);
            sample.origin.kernel_thread = u32::from(leader.is_kernel_thread());
        }
    }
    identify(&mut sample.origin, leader);
    (sample.interpreted, sample.goroutine) = (Interpreted::default(), Goroutine::default());
    sample.image = image(task);

    let frames = &mut scratch.kernel_frames;
    let room = size_of_val(frames);
    // SAFETY: the helper writes at most `room` bytes. It writes none for a tick in user mode.
    let kernel_len =
        unsafe { helpers::bpf_get_stack(ctx.as_ptr(), frames.as_mut_ptr().cast(), room as u32, 0) };
    // On some kernels, a read of user memory spins on a lock that the interrupted kernel code may
    // hold. User code holds none. The daemon's `sampler/usercopy.rs` has the details.
    let may_read =
        sampling.reads == reads::ALWAYS || sampling.reads == reads::IN_USER_MODE && kernel_len == 0;

    let mut urgent = false;
    if sample.image.end_code != 0 {
        let stack_pointer = read_registers(task, &mut sample.registers);
        let thread_pointer = task.get(Field::TaskThreadPointer);
        let file = read(task.get(Field::TaskMm), Field::MmExecutable);
        let inode = read(read(file, Field::FileInode), Field::InodeNumber);
        let code_len = sample.image.end_code.wrapping_sub(sample.image.start_code);
        sample.program = hash_words(0, &[inode, code_len]);
        if may_read {
            ruby::walk_ruby(stack_pointer, thread_pointer);
            if sample.interpreted.runtime == 0 {
                python::walk_python(thread_pointer);
            }
            stack::capture(stack_pointer, thread_pointer);
        }
        // The daemon must open a new program's files, and read Ruby's names, while the process is
        // still there.
        let is_ruby = (1..PYTHON_RUNTIME).contains(&sample.interpreted.runtime);
        let subject =
            if is_ruby { sample.key.start_ns } else { sample.program ^ sample.origin.cgroups[0] };
        urgent = is_new(subject ^ sampling.session);
    }

    let len = size_of::<Sample>() + capped(kernel_len.max(0) as usize, room);
    // SAFETY: the scratch space starts with the sample and its kernel frames.
    let record = unsafe { core::slice::from_raw_parts((&raw const *scratch).cast::<u8>(), len) };
    send(record, urgent).then_some(())
}

#[inline(always)]
fn image(task: Task) -> Image {
    /// `PF_KTHREAD` and `PF_IO_WORKER`: such tasks can have an `mm`, but never run in it.
    const KERNEL_ONLY: u32 = 0x0020_0010;
    let mm: u64 = task.get(Field::TaskMm);
    // Exec sets the bounds of the code last, just before the registers.
    let end_code = if mm == 0 { 0 } else { read(mm, Field::MmEndCode) };
    if end_code == 0 || task.get::<u32>(Field::TaskFlags) & KERNEL_ONLY != 0 {
        return Image::default();
    }
    let start_code = read(mm, Field::MmStartCode);
    Image { start_code, end_code, start_stack: read(mm, Field::MmStartStack) }
}

/// Copies the registers that the current task last had in user mode. Returns its stack pointer.
#[inline(always)]
fn read_registers(task: Task, registers: &mut [u64; REGISTERS_MAX]) -> u64 {
    // They end the kernel stack, so a read past the last of them could fault.
    let len = offset(Field::RegistersSp).max(offset(Field::RegistersPc)) as usize + 8;
    let len = capped(len, size_of_val(registers));
    let saved = match setting(Setting::RegistersInStack) {
        // SAFETY: neither helper can fail. The verifier drops this arm where the kernel lacks them.
        0 => unsafe { helpers::bpf_task_pt_regs(helpers::bpf_get_current_task_btf()) as u64 },
        place => task.get::<u64>(Field::TaskStack).wrapping_add(place),
    };
    // SAFETY: the helper checks the source, and writes `len` bytes of `registers`.
    unsafe {
        helpers::bpf_probe_read_kernel(registers.as_mut_ptr().cast(), len as u32, saved as _)
    };
    let at = capped(offset(Field::RegistersSp) as usize / 8, REGISTERS_MAX - 1);
    registers[at]
}

#[inline(always)]
fn is_new(subject: u64) -> bool {
    let slot = subject.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SEEN_BITS);
    borrow(SEEN.get_ptr_mut(slot as u32))
        .is_some_and(|seen| core::mem::replace(seen, subject) != subject)
}

/// How full the ring is, in eighths.
#[inline(always)]
fn fullness() -> u64 {
    let size = SAMPLES.query(BPF_RB_RING_SIZE.into());
    (SAMPLES.query(BPF_RB_AVAIL_DATA.into()) * 8).checked_div(size).unwrap_or(8)
}

/// The last eighth of the ring takes no chunks, so that samples keep their weight and labels.
#[inline(always)]
fn has_room_for_chunks() -> bool {
    fullness() < 7
}

/// The daemon drains on a timer, so it is woken only for an `urgent` record or a filling ring.
#[inline(always)]
fn send<T: ?Sized>(record: &T, urgent: bool) -> bool {
    let flags = if urgent || fullness() >= 2 { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP };
    SAMPLES.output::<T>(record, flags.into()).is_ok()
}

/// Runs after the accounting hook on `sched_process_exec`. Samples from before a first exec belong
/// to the command that is exec'd, as their CPU time does.
#[raw_tracepoint]
pub fn sampler_exec(ctx: RawTracePointContext) -> i32 {
    let key = Task::at(ctx.arg(0)).key();
    if let Some(entry) = maps::entry(&key).filter(|entry| entry.outside == 0) {
        let origin = entry.reading.origin;
        send(&Exec { kind: part::EXEC, pad: [0; 7], time_ns: now_ns(), key, origin }, false);
    }
    0
}
