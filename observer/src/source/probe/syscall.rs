//! The `bpf()` commands that aya does not offer.
#![expect(unsafe_code, reason = "a system call")]

use super::plain::Plain;
use aya::maps::{HashMap, IterableMap, MapData};
use bytemuck::Pod;
use std::{
    fs::File,
    io,
    os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
};

/// The kernel restarts a walk of a map whose current key is deleted, so a walk under churn needs an end.
pub const MAX_WALK: usize = 1 << 20;

pub const LOOKUP_BATCH: libc::c_long = 24;
pub const LOOKUP_AND_DELETE_BATCH: libc::c_long = 25;
const LINK_CREATE: libc::c_long = 28;
const ITER_CREATE: libc::c_long = 33;

/// Two 32-bit members of a `bpf_attr`.
fn pair(first: u32, second: u32) -> u64 {
    bytemuck::cast([first, second])
}

/// # Safety
///
/// Each address in `attributes` must be valid for what `command` does with it.
unsafe fn bpf(command: libc::c_long, attributes: &mut [u64]) -> io::Result<i32> {
    let (address, len) = (attributes.as_mut_ptr(), size_of_val(attributes));
    // SAFETY: the kernel stays within `attributes`, and the caller vouches for the rest.
    match unsafe { libc::syscall(libc::SYS_bpf, command, address, len) } {
        ..0 => Err(io::Error::last_os_error()),
        result => Ok(result as i32),
    }
}

/// Runs one of the batch commands on all of `map`. A walk by keys would start over whenever one was
/// deleted under it, and Linux 5.10 has no other way to read and delete in one step.
pub fn in_batches<K: Pod, V: Pod>(
    command: libc::c_long,
    map: &HashMap<MapData, Plain<K>, Plain<V>>,
    mut each: impl FnMut(&K, &V),
) {
    const BATCH: usize = 256;
    let (mut keys, mut values) = (vec![K::zeroed(); BATCH], vec![V::zeroed(); BATCH]);
    let (mut position, mut resume) = (0u32, 0);
    loop {
        let mut attributes = [
            resume,
            &raw mut position as u64,
            keys.as_mut_ptr() as u64,
            values.as_mut_ptr() as u64,
            pair(BATCH as u32, map.map().fd().as_fd().as_raw_fd() as u32),
        ];
        // SAFETY: `keys` and `values` have room for a batch of this map's, and `position` is the
        // size of a hash map's batch token.
        let result = unsafe { bpf(command, &mut attributes) };
        // The last batch comes with this error. After any other, the count means nothing.
        if !result.as_ref().is_err_and(|error| error.kind() != io::ErrorKind::NotFound) {
            let count = bytemuck::cast::<u64, [u32; 2]>(attributes[4])[0] as usize;
            keys.iter().zip(&values).take(count).for_each(|(key, value)| each(key, value));
        }
        if result.is_err() {
            return;
        }
        resume = &raw const position as u64;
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
