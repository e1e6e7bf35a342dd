//! All access to other processes. It refuses those outside the `--cgroup` scope.

use crate::source::{
    Paths, cgroups_under,
    files::{LOCATE, Located, Root},
    folder_of, procfs,
};
use observer_common::Image;
use rustix::fs::{CWD, Mode, OFlags, openat, readlinkat};
use std::{
    ffi::OsStr,
    fs::{self, File},
    io::{self, Read},
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
    time::Duration,
};

/// A read of a process's file that makes no progress for this long is left behind. The ring fills
/// meanwhile.
pub const FILE_PATIENCE: Duration = Duration::from_secs(1);
/// Bytes that are read of a file in procfs. `status` lists up to 65,536 groups.
const TEXT_MAX: u64 = 1 << 20;

#[derive(Clone)]
pub struct Procs {
    pub procfs: PathBuf,
    rootfs: PathBuf,
    /// Where the cgroup v2 tree is mounted.
    tree: PathBuf,
    /// As in `/proc/PID/cgroup`. Empty for the whole host.
    scope: Vec<PathBuf>,
    /// Our cgroup namespace has another root than `tree`, so procfs has other paths than `scope`.
    is_rerooted: bool,
}

impl Procs {
    pub fn new(paths: &Paths, cgroups: &[PathBuf]) -> Self {
        // Only a scope needs the tree, and the probes have checked that it is there.
        let tree = paths.unified().unwrap_or_default();
        let from_root =
            |cgroup: &PathBuf| Path::new("/").join(cgroup.strip_prefix(&tree).unwrap_or(cgroup));
        let scope = cgroups.iter().map(from_root).collect();
        let own = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let own = folder_of(&tree, procfs::parse_cgroups(&own)[0].as_ref());
        let is_rerooted = !members(&own).contains(&std::process::id());
        let (procfs, rootfs) = (paths.procfs.clone(), paths.rootfs.clone());
        Self { procfs, rootfs, tree, scope, is_rerooted }
    }

    pub fn scope_folders(&self) -> Vec<PathBuf> {
        self.scope.iter().map(|cgroup| folder_of(&self.tree, cgroup)).collect()
    }

    /// `None` if the process is gone or outside the scope.
    pub fn visit(&self, pid: u32) -> Option<Process> {
        let folder = self.procfs.join(pid.to_string());
        let mut process = Process(openat(CWD, &folder, LOCATE, Mode::empty()).ok()?);
        if process.executable().is_none() {
            // A thread has a folder of its own too, which has all that a process's has.
            let thread =
                procfs::other_thread(&folder, pid).map(|id| self.procfs.join(id.to_string()));
            let is_ours = |it: &Process| it.status("Tgid:") == Some(pid);
            let thread = thread.and_then(|it| openat(CWD, it, LOCATE, Mode::empty()).ok());
            process = thread.map(Process).filter(is_ours).unwrap_or(process);
        }
        if self.scope.is_empty() {
            return Some(process);
        } else if self.is_rerooted {
            return self.pids().contains(&pid).then_some(process);
        }
        let cgroups = process.read("cgroup")?;
        let unified = cgroups.split(|byte| *byte == b'\n').find_map(|l| l.strip_prefix(b"0::"))?;
        let inside = |root| Path::new(OsStr::from_bytes(unified)).starts_with(root);
        self.scope.iter().any(inside).then_some(process)
    }

    pub fn pids(&self) -> Vec<u32> {
        if self.scope.is_empty() {
            let entries = fs::read_dir(&self.procfs).into_iter().flatten().flatten();
            return entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
        }
        cgroups_under(self.scope_folders()).flat_map(|folder| members(&folder)).collect()
    }

    pub fn host_root(&self) -> Option<Root> {
        Root::at(&self.rootfs)
    }
}

fn members(cgroup: &Path) -> Vec<u32> {
    let listed = fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default();
    listed.lines().filter_map(|pid| pid.parse().ok()).collect()
}

/// A process's folder in procfs. It stays that process's even if the pid is used again.
pub struct Process(OwnedFd);

impl Process {
    pub fn open(&self, name: &str) -> io::Result<File> {
        Ok(openat(&self.0, name, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?.into())
    }

    pub fn read(&self, name: &str) -> Option<Vec<u8>> {
        let mut text = Vec::with_capacity(4096);
        self.open(name).ok()?.take(TEXT_MAX).read_to_end(&mut text).ok()?;
        Some(text)
    }

    pub fn executable(&self) -> Option<Vec<u8>> {
        Some(readlinkat(&self.0, "exe", Vec::new()).ok()?.into_bytes())
    }

    pub fn image(&self) -> Option<Image> {
        procfs::parse_stat(&String::from_utf8_lossy(&self.read("stat")?))?.image
    }

    /// The pid that the process has for itself, in its own namespace.
    pub fn own_pid(&self) -> Option<u32> {
        self.status("NStgid:")
    }

    /// The last number of a line of its `status`.
    fn status(&self, name: &str) -> Option<u32> {
        let status = self.read("status")?;
        let status = String::from_utf8_lossy(&status);
        status.lines().find(|line| line.starts_with(name))?.split('\t').next_back()?.parse().ok()
    }

    pub fn root(&self) -> Option<Root> {
        Root::under(&self.0, "root".as_ref())
    }

    /// The file behind a mapping, even if it has been deleted or replaced.
    pub fn mapped_file(&self, start: u64, end: u64) -> Option<Located> {
        let name = format!("map_files/{start:x}-{end:x}");
        Located::new(openat(&self.0, name, LOCATE, Mode::empty()).ok()?)
    }
}
