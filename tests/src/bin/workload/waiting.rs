//! Steps that make a process wait, or hold what `[details]` reads.

use rustix::{
    process::{Resource, Rlimit},
    thread::CpuSet,
};
use std::{
    fs::{self, File},
    os::unix::fs::{FileExt, OpenOptionsExt},
};

/// Keeps to one CPU, given by its place among those that are allowed.
pub fn pin(place: usize) {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let mut only = CpuSet::new();
    only.set((0..CpuSet::MAX_CPU).filter(|cpu| allowed.is_set(*cpu)).nth(place).unwrap());
    rustix::thread::sched_setaffinity(None, &only).unwrap();
}

/// Reads the start of a file from its disk, `count` times.
pub fn read_directly(count: usize, kib: usize, path: &str) {
    let file = File::options().read(true).custom_flags(libc::O_DIRECT).open(path).unwrap();
    let mut buffer = vec![0u8; (kib << 10) + 4096];
    let start = buffer.as_ptr().align_offset(4096);
    (0..count).for_each(|_| file.read_exact_at(&mut buffer[start..][..kib << 10], 0).unwrap());
}

/// Sleeps uninterruptibly, as the parent of a vfork does, while a child does `work`.
pub fn block_while(work: fn()) {
    // SAFETY: without CLONE_VM this is a fork, and the child makes only system calls.
    unsafe {
        if libc::syscall(libc::SYS_clone, libc::CLONE_VFORK | libc::SIGCHLD, 0, 0, 0, 0) == 0 {
            work();
            libc::_exit(0);
        }
    }
    observer_tests::Rusage::wait(-1);
}

/// Has `count` files open in all, out of a limit of `limit`.
pub fn open_files(count: usize, limit: u64) {
    let limits = Rlimit { current: Some(limit), ..rustix::process::getrlimit(Resource::Nofile) };
    rustix::process::setrlimit(Resource::Nofile, limits).unwrap();
    // The listing has a descriptor of its own.
    let open = fs::read_dir("/proc/self/fd").unwrap().count() - 1;
    (open..count).for_each(|_| std::mem::forget(File::open("/dev/null").unwrap()));
}

/// Fills memory, and has it written to swap.
pub fn page_out(mib: usize) {
    let memory = vec![1u8; (mib << 20) + 4096].leak();
    let start = memory.as_ptr().align_offset(4096);
    // SAFETY: the range is ours, and keeps its contents.
    let result = unsafe {
        libc::madvise(memory[start..].as_mut_ptr().cast(), mib << 20, libc::MADV_PAGEOUT)
    };
    assert_eq!(result, 0);
}
