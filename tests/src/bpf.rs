//! What a process holds in the kernel's BPF subsystem, found through procfs and `bpf()`.

use std::{
    fs,
    os::fd::{AsRawFd, FromRawFd, OwnedFd},
};

const MAP_GET_NEXT_KEY: i64 = 4;
const OBJ_GET_INFO_BY_FD: i64 = 15;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    // The values are the commands that open one by id.
    Program = 13,
    Map = 14,
    Link = 30,
}

#[derive(Debug)]
pub struct Object {
    pub kind: Kind,
    pub fd: u32,
    id: u64,
    /// Its `fdinfo`.
    info: String,
}

#[expect(unsafe_code, reason = "a system call")]
fn bpf(command: i64, attributes: &[u64]) -> i64 {
    // SAFETY: each caller passes only numbers, and addresses of buffers with room enough.
    unsafe { libc::syscall(libc::SYS_bpf, command, attributes.as_ptr(), size_of_val(attributes)) }
}

fn field(info: &str, key: &str) -> Option<u64> {
    info.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?.trim().parse().ok()
}

pub fn objects_of(pid: u32) -> Vec<Object> {
    let files = fs::read_dir(format!("/proc/{pid}/fdinfo")).unwrap().flatten();
    let objects = files.filter_map(|file| {
        let info = fs::read_to_string(file.path()).ok()?;
        let kinds = [(Kind::Link, "link_id"), (Kind::Map, "map_id"), (Kind::Program, "prog_id")];
        let (kind, id) =
            kinds.into_iter().find_map(|(kind, key)| Some((kind, field(&info, key)?)))?;
        Some(Object { kind, fd: file.file_name().to_str()?.parse().ok()?, id, info })
    });
    let mut objects: Vec<Object> = objects.collect();
    objects.sort_by_key(|object| (object.kind as u8, object.id));
    objects.dedup_by_key(|object| (object.kind, object.id));
    objects
}

/// Makes the kernel time BPF programs for as long as the result is held.
pub fn time_programs() -> OwnedFd {
    const ENABLE_STATS: i64 = 32;
    owned(bpf(ENABLE_STATS, &[0])).expect("timing BPF programs, which needs root")
}

#[expect(unsafe_code, reason = "takes over a new descriptor")]
fn owned(fd: i64) -> Option<OwnedFd> {
    // SAFETY: the kernel has just returned it, so nothing else owns it.
    (fd >= 0).then(|| unsafe { OwnedFd::from_raw_fd(fd as i32) })
}

impl Object {
    fn open(&self) -> Option<OwnedFd> {
        owned(bpf(self.kind as i64, &[self.id]))
    }

    pub fn exists(&self) -> bool {
        self.open().is_some()
    }

    pub fn is_attached_to(&self, tracepoint: &str) -> bool {
        self.info.lines().any(|line| line.split_whitespace().eq(["tp_name:", tracepoint]))
    }

    /// A number from its `fdinfo`, such as `memlock` or `run_time_ns`.
    pub fn figure(&self, key: &str) -> f64 {
        field(&self.info, key).unwrap_or(0) as f64
    }

    /// The first 15 bytes of the name of a map or program.
    pub fn name(&self) -> String {
        let (fd, mut info) = (self.open().unwrap(), [0u8; 80]);
        bpf(
            OBJ_GET_INFO_BY_FD,
            &[fd.as_raw_fd() as u64 | (info.len() as u64) << 32, info.as_mut_ptr() as u64],
        );
        let name = &info[if self.kind == Kind::Map { 24 } else { 64 }..][..16];
        String::from_utf8_lossy(name).trim_end_matches('\0').to_owned()
    }

    /// The entries of a hash map.
    pub fn entries(&self) -> usize {
        let (fd, mut key) = (self.open().unwrap(), [0u8; 512]);
        let (fd, key) = (fd.as_raw_fd() as u64, key.as_mut_ptr() as u64);
        (0..)
            .take_while(|at| bpf(MAP_GET_NEXT_KEY, &[fd, if *at == 0 { 0 } else { key }, key]) == 0)
            .count()
    }
}
