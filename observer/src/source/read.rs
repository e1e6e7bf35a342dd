//! Reads the start of a file, without ever waiting for a pipe.

use std::{
    fs::File,
    io::{self, Read},
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

/// Opens a file that someone else may control: a pipe in its place cannot block.
pub fn open_to_read(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)
}

/// Up to `limit` bytes of such a file.
pub fn read_up_to(path: &Path, limit: usize) -> io::Result<Vec<u8>> {
    let file = open_to_read(path)?;
    let mut bytes = Vec::with_capacity(limit.min(4096));
    file.take(limit as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// The start of a text file, with any invalid UTF-8 replaced.
pub fn read_text(path: &Path, limit: usize) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&read_up_to(path, limit)?).into_owned())
}

/// The number that follows `key` at the start of a line, as in `status` and `cpu.stat`.
pub fn number_after(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(key))?.split_whitespace().next()?.parse().ok()
}
