//! A range of a process's addresses that holds code, and the file behind it.

use crate::source::{clock::now_ns, files::Located};
use std::{
    ffi::OsStr,
    ops::Range,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::PathBuf,
    sync::{Arc, OnceLock},
    time::{Duration, SystemTime},
};

/// Device, inode number and generation, which is 0 if unknown.
pub type Inode = (u64, u64, u64);

pub struct MappedFile {
    /// Within the root that the process had.
    pub path: PathBuf,
    pub inode: Inode,
    pub mapped_ns: u64,
    /// What the file held then, once that has been asked.
    pub version: OnceLock<Option<Version>>,
}

#[derive(Clone)]
pub enum Backing {
    File(Arc<MappedFile>),
    Vdso,
    Anonymous,
}

#[derive(Clone)]
pub struct Mapping {
    pub range: Range<u64>,
    pub offset: u64,
    pub backing: Backing,
}

impl Mapping {
    pub fn new(range: Range<u64>, offset: u64, inode: Inode, path: &[u8], mapped_ns: u64) -> Self {
        let path = path.strip_suffix(b" (deleted)").unwrap_or(path);
        let backing = match path {
            b"[vdso]" => Backing::Vdso,
            b"/dev/zero" | b"//anon" => Backing::Anonymous,
            [b'/', ..] => {
                let path = OsStr::from_bytes(path).into();
                Backing::File(Arc::new(MappedFile {
                    path,
                    inode,
                    mapped_ns,
                    version: <_>::default(),
                }))
            }
            _ => Backing::Anonymous,
        };
        Self { range, offset, backing }
    }

    /// A line of `/proc/PID/maps`, if it is executable.
    pub fn parse(line: &[u8], now_ns: u64) -> Option<Self> {
        let mut fields = line.splitn(6, |byte| *byte == b' ');
        let mut text = || str::from_utf8(fields.next()?).ok();
        let hex = |digits| u64::from_str_radix(digits, 16).ok();
        let (start, end) = text()?.split_once('-')?;
        text().filter(|access| access.contains('x'))?;
        let offset = hex(text()?)?;
        let (major, minor) = text()?.split_once(':')?;
        let device = rustix::fs::makedev(hex(major)? as u32, hex(minor)? as u32);
        let inode = (device, text()?.parse().ok()?, 0);
        let path = fields.next().unwrap_or_default().trim_ascii_start();
        Some(Self::new(hex(start)?..hex(end)?, offset, inode, path, now_ns))
    }

    /// About the memory that it takes, in a vector that doubles.
    pub fn size(&self) -> usize {
        2 * size_of::<Self>()
            + match &self.backing {
                Backing::File(file) => size_of::<MappedFile>() + file.path.as_os_str().len(),
                _ => 0,
            }
    }

    /// Whether it may be a JIT compiler's. Some write through a second mapping of a file in memory.
    pub fn may_be_generated(&self) -> bool {
        match &self.backing {
            Backing::File(file) => file.path.as_os_str().as_bytes().starts_with(b"/memfd:"),
            backing => matches!(backing, Backing::Anonymous),
        }
    }

    /// The last part of its file's path; empty if it has none.
    pub fn file_name(&self) -> &[u8] {
        match &self.backing {
            Backing::File(file) => file.path.file_name().unwrap_or_default().as_bytes(),
            _ => &[],
        }
    }

    pub fn part(&self, range: Range<u64>) -> Self {
        let offset = self.offset.wrapping_add(range.start - self.range.start);
        Self { range, offset, backing: self.backing.clone() }
    }
}

/// The contents of a file, which can be overwritten in place.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Version {
    device: u64,
    inode: u64,
    pub size: u64,
    modified: SystemTime,
}

impl Version {
    pub const VDSO: Self = Self { device: 0, inode: 0, size: 0, modified: SystemTime::UNIX_EPOCH };

    pub fn of(file: &MappedFile, found: &Located) -> Option<Self> {
        let (device, inode, _) = file.inode;
        let metadata = &found.metadata;
        // Overlayfs may put the number of the layer in the inode's upper bits.
        let is_same = (metadata.dev(), metadata.ino()) == (device, inode)
            || metadata.ino() as u32 == inode as u32 && found.hides_its_device();
        let (size, modified) = (metadata.len(), metadata.modified().ok()?);
        is_same.then_some(Self { device, inode, size, modified })
    }

    pub fn inode(&self) -> Inode {
        (self.device, self.inode, 0)
    }

    pub fn is_newer_than(&self, time_ns: u64) -> bool {
        let ago = Duration::from_nanos(now_ns().saturating_sub(time_ns));
        // A time in the future says only that some clock is wrong.
        self.modified.elapsed().is_ok_and(|age| age < ago)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_executable_lines_of_maps() {
        let line = b"7f00-7f80 r-xp 00026000 fe:01 42        /opt/my lib.so (deleted)";
        let Some(Mapping { range, offset: 0x26000, backing: Backing::File(file) }) =
            Mapping::parse(line, 0)
        else {
            panic!("not read as a file");
        };
        assert_eq!((range, file.path.to_str()), (0x7f00..0x7f80, Some("/opt/my lib.so")));
        assert!(Mapping::parse(b"7f00-7f80 rw-p 00000000 00:00 0 ", 0).is_none());
    }
}
