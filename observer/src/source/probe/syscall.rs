//! The `bpf()` commands that aya does not offer.
#![expect(unsafe_code, reason = "a system call")]

use std::{
    fs::File,
    io,
    os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
};

pub const LOOKUP_AND_DELETE: libc::c_long = 21;
pub const LOOKUP_BATCH: libc::c_long = 24;
const LINK_CREATE: libc::c_long = 28;
const ITER_CREATE: libc::c_long = 33;

/// Two 32-bit members of a `bpf_attr`.
pub fn pair(first: u32, second: u32) -> u64 {
    bytemuck::cast([first, second])
}

/// # Safety
///
/// Each address in `attributes` must be valid for what `command` does with it.
pub unsafe fn bpf(command: libc::c_long, attributes: &mut [u64]) -> io::Result<i32> {
    let (address, len) = (attributes.as_mut_ptr(), size_of_val(attributes));
    // SAFETY: the kernel stays within `attributes`, and the caller vouches for the rest.
    match unsafe { libc::syscall(libc::SYS_bpf, command, address, len) } {
        ..0 => Err(io::Error::last_os_error()),
        result => Ok(result as i32),
    }
}

/// A link to an iterator program. aya's can be run only once, and needs the whole loaded object.
pub struct TaskIterator(OwnedFd);

impl TaskIterator {
    pub fn attach(program: BorrowedFd) -> io::Result<Self> {
        const TRACE_ITER: u32 = 28;
        let mut attributes = [pair(program.as_raw_fd() as u32, 0), pair(TRACE_ITER, 0)];
        // SAFETY: the attributes hold no address, and nothing else owns the new descriptor.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(bpf(LINK_CREATE, &mut attributes)?) }))
    }

    /// Reading the file runs the program on each task.
    pub fn run(&self) -> io::Result<File> {
        let mut attributes = [pair(self.0.as_raw_fd() as u32, 0)];
        // SAFETY: as in `attach`.
        Ok(unsafe { File::from_raw_fd(bpf(ITER_CREATE, &mut attributes)?) })
    }
}
