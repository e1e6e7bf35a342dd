//! What is known of how a process was started.

use observer_common::{ARGS_HEAD_MAX, ARGS_TAIL_MAX, CWD_MAX, CWD_STEPS_MAX};
use std::sync::Arc;

/// Stands for text that is left out. An argument that starts with it has lost its own start, and
/// perhaps whole arguments before it.
pub const GAP: &str = "…";

/// A command line, as a probe or procfs gave it.
#[derive(Clone, Debug, Default)]
pub struct CommandLine {
    /// Each ends in a NUL.
    pub args: Arc<[u8]>,
    /// The allow-listed `NAME=value`s, likewise.
    pub env: Box<[u8]>,
    /// The file that it runs, if `args` do not say: they start with a descriptor's path, or the
    /// process has rewritten them.
    pub program: Box<[u8]>,
    /// Empty unless the config has a use for it.
    pub cwd: Box<[u8]>,
    pub comm: [u8; 16],
    /// The same process ran the previous command.
    pub replaces: bool,
    /// `args` was not read at exec, so the process may have rewritten it.
    pub may_be_title: bool,
    pub is_init: bool,
    pub kernel_thread: bool,
}

/// Whether a program that has this as its argv[0] was started through a descriptor.
pub fn is_descriptor_path(path: &[u8]) -> bool {
    path.starts_with(b"/proc/") || path.starts_with(b"/dev/fd/")
}

/// What the probes would keep of the arguments `whole`.
pub fn shortened(whole: &[u8]) -> Arc<[u8]> {
    match whole.len().saturating_sub(ARGS_TAIL_MAX) {
        ..=ARGS_HEAD_MAX => whole.into(),
        tail => spliced(&whole[..ARGS_HEAD_MAX], &whole[tail..], count_ends(whole)),
    }
}

/// What the probes would keep of a working directory, if no mount is on the way to it.
pub fn shortened_cwd(path: &[u8]) -> Box<[u8]> {
    let slashes = (1..path.len()).rev().filter(|at| path[*at] == b'/');
    let is_full =
        |(at, folders): &(usize, u32)| path.len() - at >= CWD_MAX || *folders == CWD_STEPS_MAX;
    match slashes.zip(1..).find(is_full) {
        Some((at, _)) => [GAP.as_bytes(), &path[at..]].concat().into(),
        None => path.into(),
    }
}

/// Joins the start and the end of a command line that has `argc` arguments.
pub fn spliced(head: &[u8], tail: &[u8], argc: usize) -> Arc<[u8]> {
    let gap = GAP.as_bytes();
    let is_within_one = count_ends(head) + count_ends(tail) == argc && !head.ends_with(b"\0");
    if is_within_one { [head, gap, tail].concat() } else { [head, gap, b"\0", gap, tail].concat() }
        .into()
}

fn count_ends(args: &[u8]) -> usize {
    args.iter().filter(|byte| **byte == 0).count()
}

/// What `ps` shows of `args`.
pub fn joined(args: &[u8]) -> String {
    String::from_utf8_lossy(args).trim_end_matches('\0').replace('\0', " ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gap_starts_an_argument_only_if_it_may_hide_some() {
        let shape = |args: &[&str]| {
            let kept = joined(&shortened((args.join("\0") + "\0").as_bytes()));
            regex::Regex::new("x+").unwrap().replace_all(&kept, "x").into_owned()
        };
        let long = &*"x".repeat(5000);
        assert_eq!(shape(&["java", "-cp", long, "Main"]), "java -cp x Main");
        assert_eq!(shape(&["java", "-cp", &long.repeat(2), "Main"]), "java -cp x…x Main");
        assert_eq!(shape(&["java", "-cp", long, "-p", long, "Main"]), "java -cp x… …x Main");
    }
}
