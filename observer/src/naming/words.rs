//! Parts of a program's name.

/// The bytes of it that the kernel keeps, as `comm`.
pub const COMM_MAX: usize = 15;

pub fn basename(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// `python3.11` is `python`.
pub fn unversioned(cmd: &str) -> &str {
    cmd.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.')
}
