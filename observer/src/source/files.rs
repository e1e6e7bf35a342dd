//! Opens files whose paths and contents other users control.

use rustix::fs::{AtFlags, CWD, Mode, OFlags, StatxFlags, openat, readlinkat, statx};
use std::{
    fs::{self, File},
    io,
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::{
            ffi::OsStrExt,
            fs::{MetadataExt, OpenOptionsExt},
        },
    },
    path::Path,
    sync::Arc,
    time::SystemTime,
};

/// Names a file without opening it, which for a device or a FIFO could act or block.
pub const LOCATE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);
/// As in the kernel.
const MAX_LINKS: usize = 40;
/// Names in a path and its links. Each folder on the way holds a descriptor.
const MAX_STEPS: usize = 128;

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

    /// Does what `openat2` does with `RESOLVE_IN_ROOT`. systemd forbids that call to a unit with a
    /// dynamic user. With `links`, it follows that many.
    fn resolve(&self, path: &Path, last: OFlags, mut links: usize) -> Option<OwnedFd> {
        let names_of = |path: &[u8]| -> Vec<Vec<u8>> {
            let names = path.rsplit(|byte| *byte == b'/');
            names.filter(|name| !matches!(*name, b"" | b".")).map(Vec::from).collect()
        };
        // The next name is the last. `..` goes back along `opened`, so no rename can lead it out.
        let (mut names, mut opened) =
            (names_of(path.as_os_str().as_bytes()), Vec::<OwnedFd>::new());
        for _ in 0..MAX_STEPS {
            let folder = opened.last().unwrap_or(&self.0);
            let Some(name) = names.pop() else { return folder.try_clone().ok() };
            if name == b".." {
                opened.pop();
            } else if let Ok(target) = readlinkat(folder, &name[..], Vec::new()) {
                links = links.checked_sub(1)?;
                if target.as_bytes().starts_with(b"/") {
                    opened.clear();
                }
                names.extend(names_of(target.as_bytes()));
            } else {
                let kind = if names.is_empty() { last } else { OFlags::DIRECTORY };
                let flags = LOCATE | OFlags::NOFOLLOW | kind;
                opened.push(openat(folder, &name[..], flags, Mode::empty()).ok()?);
            }
        }
        None
    }

    pub fn locate(&self, path: &Path) -> Option<Located> {
        Located::new(self.resolve(path, OFlags::empty(), MAX_LINKS)?)
    }

    /// A folder in this tree, as a root of its own.
    pub fn folder(&self, path: &Path) -> Option<Self> {
        self.resolve(path, OFlags::DIRECTORY, MAX_LINKS).map(Self)
    }

    /// The same, for a path that `user` controls: a link in it must lead to a folder of their own.
    pub fn folder_of_user(&self, path: &Path, user: u32) -> Option<Self> {
        let is_theirs =
            |folder: &Self| rustix::fs::fstat(&folder.0).is_ok_and(|stat| stat.st_uid == user);
        let direct = self.resolve(path, OFlags::DIRECTORY, 0).map(Self);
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

    /// Whether it has its size and time still. It does not ask a remote file system, which may be dead.
    pub fn is_unchanged(&self) -> bool {
        let (flags, then) = (AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC, &self.metadata);
        statx(&self.handle, c"", flags, StatxFlags::SIZE | StatxFlags::MTIME).is_ok_and(|now| {
            (now.stx_size, now.stx_mtime.tv_sec, now.stx_mtime.tv_nsec.into())
                == (then.len(), then.mtime(), then.mtime_nsec())
        })
    }

    /// Whether `stat` gives another device here than a mapping of the file does.
    pub fn hides_its_device(&self) -> bool {
        const OVERLAYFS: u32 = 0x794c_7630;
        const BTRFS: u32 = 0x9123_683e;
        let kind = rustix::fs::fstatfs(self.handle.as_fd()).map(|statfs| statfs.f_type as u32);
        matches!(kind, Ok(OVERLAYFS | BTRFS))
    }
}

/// A file that is kept open to be read later, by when it may have been overwritten.
#[derive(Clone)]
pub struct Held {
    pub file: Arc<File>,
    stamp: (u64, SystemTime),
}

impl Held {
    pub fn new(file: Arc<File>) -> Option<Self> {
        let stamp = file.metadata().and_then(|it| Ok((it.len(), it.modified()?))).ok()?;
        Some(Self { file, stamp })
    }

    pub fn is_unchanged(&self) -> bool {
        Self::new(self.file.clone()).is_some_and(|now| now.stamp == self.stamp)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_and_dots_are_followed_but_never_out_of_the_root() {
        let outside = tempfile::tempdir().unwrap();
        let root = outside.path().join("root");
        fs::create_dir_all(root.join("a/b")).unwrap();
        fs::write(outside.path().join("file"), "outside").unwrap();
        fs::write(root.join("file"), "inside").unwrap();
        fs::write(root.join("empty"), "").unwrap();
        let host_path = outside.path().join("file");
        for (link, target) in [
            ("a/absolute", "/file"),
            ("a/up", "../../../file"),
            ("deep", "a/./b/"),
            ("loop", "loop"),
            ("host", host_path.to_str().unwrap()),
        ] {
            std::os::unix::fs::symlink(target, root.join(link)).unwrap();
        }
        let root = Root::at(&root).unwrap();
        let read = |path: &str| io::read_to_string(root.locate(path.as_ref())?.open().ok()?).ok();
        for path in ["file", "/../file", "a/absolute", "a/up", "deep/../../file", "//deep/../up"] {
            assert_eq!(read(path).as_deref(), Some("inside"), "{path}");
        }
        for path in ["loop", "host", "a", "empty", "file/x", "missing", ""] {
            assert_eq!(read(path), None, "{path}");
        }
    }
}
