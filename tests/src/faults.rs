//! Files that do not answer.

use rustix::fs::{CWD, FileType, Mode, mknodat};
use std::{
    ffi::CString,
    os::{
        fd::{FromRawFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::Path,
};

/// Makes every `open` of `file` wait, for as long as the result is held.
#[expect(unsafe_code, reason = "rustix has no fanotify")]
pub fn block_opens(file: &Path) -> OwnedFd {
    let file = CString::new(file.as_os_str().as_bytes()).unwrap();
    // SAFETY: `file` is a C string, and the new descriptor has no other owner.
    unsafe {
        let group = libc::fanotify_init(libc::FAN_CLASS_CONTENT | libc::FAN_CLOEXEC, 0);
        let marked = libc::fanotify_mark(
            group,
            libc::FAN_MARK_ADD,
            libc::FAN_OPEN_PERM,
            libc::AT_FDCWD,
            file.as_ptr(),
        );
        assert_eq!(marked, 0, "fanotify: {}", std::io::Error::last_os_error());
        OwnedFd::from_raw_fd(group)
    }
}

/// Puts a FIFO at `path`, in place of any file.
pub fn make_fifo(path: &Path) {
    let _ = std::fs::remove_file(path);
    mknodat(CWD, path, FileType::Fifo, Mode::RUSR | Mode::WUSR, 0).unwrap();
}
