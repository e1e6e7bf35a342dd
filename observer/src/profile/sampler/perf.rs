//! The system calls of perf events. aya wraps some, but cannot ask for mapping records or a cgroup.
#![expect(unsafe_code, reason = "perf_event_open, its ioctls and its ring have no safe wrapper")]

use crate::model::{SECOND_NS, nanos};
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
use std::{
    io,
    os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
    ptr,
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

const TYPE_SOFTWARE: u32 = 1;
const CPU_CLOCK: u64 = 0;
const DUMMY: u64 = 9;
const SAMPLE_TIME: u64 = 1 << 2;

const DISABLED: u64 = 1;
const EXCLUDE_IDLE: u64 = 1 << 7;
const MMAP: u64 = 1 << 8;
const COMM: u64 = 1 << 9;
const TASK: u64 = 1 << 13;
const WATERMARK: u64 = 1 << 14;
const SAMPLE_ID_ALL: u64 = 1 << 18;
const MMAP2: u64 = 1 << 23;
const COMM_EXEC: u64 = 1 << 24;
const USE_CLOCKID: u64 = 1 << 25;

const FLAG_PID_CGROUP: libc::c_ulong = 4;
const FLAG_CLOEXEC: libc::c_ulong = 8;

const IOC_ENABLE: u32 = 0x2400;
const IOC_DISABLE: u32 = 0x2401;
const IOC_PERIOD: u32 = 0x4008_2404;
const IOC_SET_BPF: u32 = 0x4004_2408;

/// Where `perf_event_mmap_page` has `data_head`. `data_tail` is the next word.
const HEAD_OFFSET: usize = 1024;

/// `perf_event_attr`, as far as `clockid`.
#[repr(C)]
#[derive(Default)]
struct Attributes {
    kind: u32,
    size: u32,
    config: u64,
    period: u64,
    sample_type: u64,
    read_format: u64,
    flags: u64,
    wakeup_bytes: u32,
    unused: [u32; 10],
    clock: i32,
}

fn open(mut attributes: Attributes, cpu: u32, cgroup: Option<BorrowedFd>) -> io::Result<OwnedFd> {
    attributes.kind = TYPE_SOFTWARE;
    attributes.size = size_of::<Attributes>() as u32;
    let (target, flags) = match cgroup {
        Some(cgroup) => (cgroup.as_raw_fd(), FLAG_CLOEXEC | FLAG_PID_CGROUP),
        None => (-1, FLAG_CLOEXEC),
    };
    // SAFETY: the attributes are as long as they say, and outlive the call.
    let fd = unsafe {
        libc::syscall(libc::SYS_perf_event_open, &raw mut attributes, target, cpu, -1, flags)
    };
    if fd < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as i32) })
}

/// A timer that runs a BPF program on one CPU. Virtual machines often have no cycle counter.
pub struct Clock(OwnedFd);

impl Clock {
    /// It starts out stopped, and at one tick a second.
    pub fn open(cpu: u32, program: BorrowedFd) -> io::Result<Self> {
        let attributes = Attributes {
            config: CPU_CLOCK,
            period: SECOND_NS,
            flags: DISABLED | EXCLUDE_IDLE,
            ..Attributes::default()
        };
        let clock = Self(open(attributes, cpu, None)?);
        clock.control(IOC_SET_BPF, program.as_raw_fd())?;
        Ok(clock)
    }

    pub fn set_period(&self, period: Duration) -> io::Result<()> {
        let period_ns = nanos(period);
        // SAFETY: the request reads one word, which outlives the call.
        checked(unsafe { libc::ioctl(self.0.as_raw_fd(), IOC_PERIOD as _, &raw const period_ns) })
    }

    pub fn set_running(&self, running: bool) -> io::Result<()> {
        self.control(if running { IOC_ENABLE } else { IOC_DISABLE }, 0)
    }

    fn control(&self, request: u32, argument: i32) -> io::Result<()> {
        // SAFETY: these requests take a number, not a pointer.
        checked(unsafe { libc::ioctl(self.0.as_raw_fd(), request as _, argument) })
    }
}

fn checked(result: libc::c_int) -> io::Result<()> {
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// The kernel's records of forks, execs, exits and executable mappings on one CPU. Each ends with
/// its time, on the clock that BPF uses.
pub struct Journal {
    fd: OwnedFd,
    /// A page of control words, then `size` bytes of records.
    base: *mut u8,
    size: usize,
}

// SAFETY: the mapping belongs to this value alone, and to no thread.
unsafe impl Send for Journal {}

impl Journal {
    /// `size` is a power of two, and a page or more. It turns readable when a quarter full.
    pub fn open(cpu: u32, cgroup: Option<BorrowedFd>, size: usize) -> io::Result<Self> {
        // No build ids: some kernels then mark the records of other perf sessions as having them.
        let records = MMAP | MMAP2 | COMM | COMM_EXEC | TASK;
        let attributes = Attributes {
            config: DUMMY,
            sample_type: SAMPLE_TIME,
            flags: records | SAMPLE_ID_ALL | USE_CLOCKID | WATERMARK,
            wakeup_bytes: size as u32 / 4,
            clock: libc::CLOCK_MONOTONIC,
            ..Attributes::default()
        };
        let fd = open(attributes, cpu, cgroup)?;
        let (len, access) = (rustix::param::page_size() + size, ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
        let base = unsafe { mmap(ptr::null_mut(), len, access, MapFlags::SHARED, &fd, 0) }?;
        Ok(Self { fd, base: base.cast(), size })
    }

    /// Moves the waiting records, which are always whole, into `records`. Says whether the ring
    /// was so full that the kernel may have dropped some: it owns up only with its next record.
    pub fn drain(&mut self, records: &mut Vec<u8>) -> bool {
        records.clear();
        // SAFETY: both are aligned words of the control page, which lives as long as `self`.
        let [head, tail] = unsafe { &*self.base.add(HEAD_OFFSET).cast::<[AtomicU64; 2]>() };
        let (from, to) = (tail.load(Ordering::Relaxed), head.load(Ordering::Acquire));
        let len = (to.wrapping_sub(from) as usize).min(self.size);
        let start = from as usize % self.size;
        let first = len.min(self.size - start);
        for (at, len) in [(start, first), (0, len - first)] {
            // SAFETY: the range is inside the ring, and the kernel leaves it be until `tail` moves.
            records.extend_from_slice(unsafe {
                std::slice::from_raw_parts(self.base.add(rustix::param::page_size() + at), len)
            });
        }
        tail.store(to, Ordering::Release);
        self.size - len < 512
    }
}

impl AsFd for Journal {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `open` made, and nothing borrows from it.
        let _ = unsafe { munmap(self.base.cast(), rustix::param::page_size() + self.size) };
    }
}
