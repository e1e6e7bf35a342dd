//! Opens files whose paths and contents other users control.

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat, openat2};
use std::{
    fs::{self, File},
    io,
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::fs::OpenOptionsExt,
    },
    path::Path,
};

/// Names a file without opening it, which for a device or a FIFO could act or block.
pub const LOCATE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// The root of a file tree, which no path or link in it can lead out of.
pub struct Root(OwnedFd);

impl Root {
    pub fn at(path: &Path) -> Option<Self> {
        Self::under(CWD, path)
    }

    /// `path` is trusted, and any link in it is followed.
    pub fn under(folder: impl AsFd, path: &Path) -> Option<Self> {
        openat(folder, path, LOCATE, Mode::empty()).ok().map(Self)
    }

    fn resolve(&self, path: &Path, more: ResolveFlags) -> Option<OwnedFd> {
        let confined = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        openat2(&self.0, path, LOCATE, Mode::empty(), confined | more).ok()
    }

    pub fn locate(&self, path: &Path) -> Option<Located> {
        Located::new(self.resolve(path, ResolveFlags::empty())?)
    }

    /// A folder in this tree, as a root of its own.
    pub fn folder(&self, path: &Path) -> Option<Self> {
        self.resolve(path, ResolveFlags::empty()).map(Self)
    }

    /// The same, for a path that `user` controls: a link in it must lead to a folder of their own.
    pub fn folder_of_user(&self, path: &Path, user: u32) -> Option<Self> {
        let is_theirs =
            |folder: &Self| rustix::fs::fstat(&folder.0).is_ok_and(|s| s.st_uid == user);
        let direct = self.resolve(path, ResolveFlags::NO_SYMLINKS).map(Self);
        direct.or_else(|| self.folder(path).filter(is_theirs))
    }
}

/// A regular file that has been found, but not opened.
pub struct Located {
    handle: File,
    pub metadata: fs::Metadata,
}

impl Located {
    /// `handle` was opened with [`LOCATE`]. An empty file is refused too: those of procfs and
    /// tracefs look like one, and reading some of them takes messages away from the host.
    pub fn new(handle: OwnedFd) -> Option<Self> {
        let handle = File::from(handle);
        let metadata = handle.metadata().ok().filter(|file| file.is_file() && file.len() > 0)?;
        Some(Self { handle, metadata })
    }

    /// Fails, rather than waits for 45 s, if the file's owner holds a lease on it.
    pub fn open(&self) -> io::Result<File> {
        let path = format!("/proc/self/fd/{}", self.handle.as_raw_fd());
        File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)
    }

    /// Whether `stat` gives another device here than a mapping of the file does.
    pub fn hides_its_device(&self) -> bool {
        const OVERLAYFS: u32 = 0x794c_7630;
        const BTRFS: u32 = 0x9123_683e;
        let kind = rustix::fs::fstatfs(self.handle.as_fd()).map(|statfs| statfs.f_type as u32);
        matches!(kind, Ok(OVERLAYFS | BTRFS))
    }
}
