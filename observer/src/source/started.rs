//! Finds out from procfs how a process was started, where no probe saw its exec.
//!
//! Each of these waits for the process's memory lock, so it blocks while the process is stuck.

use super::{
    procfs::{self, Stat},
    read_up_to,
};
use crate::{
    model::{
        CommandLine, Name,
        command_line::{is_descriptor_path, shortened},
    },
    text,
};
use observer_common::TITLE_MAX;
use std::{
    fs::{self, File},
    io,
    os::unix::{ffi::OsStrExt, fs::FileExt},
    path::{Path, PathBuf},
};

/// Linux allows 6 MiB. Of a longer one than this, the true end is not found.
const MAX_ARGS_BYTES: usize = 1 << 20;
/// Generations of forks that are searched for the command line that they started with.
const MAX_FORKS: usize = 8;

/// `folder` is the process's own in procfs.
pub fn command_line(folder: &Path, pid: u32, stat: &Stat) -> io::Result<CommandLine> {
    let mut line = read_line(folder, pid, stat)?;
    let mut ppid = stat.ppid;
    // A fork has the command line of its parent, whatever title it has given itself since.
    for _ in 0..MAX_FORKS {
        let parent_folder = folder.with_file_name(ppid.to_string());
        let is_fork_of = |parent: &Stat| {
            let cgroups = |folder: &Path| read_up_to(&folder.join("cgroup"), 1 << 16).ok();
            parent.image == stat.image && cgroups(folder) == cgroups(&parent_folder)
        };
        if line.is_rewritten
            && stat.image.is_some()
            && let Some(parent) = procfs::stat(&parent_folder).ok().filter(is_fork_of)
            && let Ok(of_parent) = read_line(&parent_folder, ppid, &parent)
        {
            (line, ppid) = (of_parent, parent.ppid);
        } else {
            break;
        }
    }
    Ok(CommandLine { is_init: pid == 1, ..line.line })
}

/// `None` once it has let go of its memory.
pub fn title(folder: &Path, pid: u32, stat: &Stat) -> Option<Name> {
    let args = read_up_to(&holder(folder, pid, stat).join("cmdline"), TITLE_MAX).ok()?;
    (!args.is_empty()).then(|| text::title(&args))
}

/// The folder of a thread that has the process's memory.
fn holder(folder: &Path, pid: u32, stat: &Stat) -> PathBuf {
    let thread = stat.image.is_none().then(|| procfs::other_thread(folder, pid)).flatten();
    thread.map_or(folder.into(), |id| folder.join(format!("task/{id}")))
}

struct Found {
    line: CommandLine,
    is_rewritten: bool,
}

fn read_line(folder: &Path, pid: u32, stat: &Stat) -> io::Result<Found> {
    let mut line = CommandLine { may_be_title: true, ..CommandLine::default() };
    line.comm.iter_mut().take(15).zip(stat.comm.bytes()).for_each(|(to, from)| *to = from);
    if stat.kernel_thread {
        // A workqueue thread's current job follows its name.
        (line.args, line.kernel_thread) = (stat.comm.as_bytes().into(), true);
        return Ok(Found { line, is_rewritten: false });
    }
    let folder = holder(folder, pid, stat);
    let mut args = read_up_to(&folder.join("cmdline"), MAX_ARGS_BYTES)?;
    let first_len = args.iter().position(|byte| *byte == 0).unwrap_or(args.len());
    let is_padded = args.len() != first_len + 1 || args.ends_with(b" \0");
    let is_rewritten = args[first_len..].iter().all(|byte| *byte == 0)
        && (is_padded || stat.args_len.is_some_and(|len| len != args.len() as u64));
    let mut program = is_rewritten.then(|| path_given_to_exec(&folder)).flatten();
    if is_descriptor_path(&args) || program.as_deref().is_some_and(is_descriptor_path) {
        program = executable(&folder);
    }
    if is_rewritten {
        args.truncate(first_len + 2);
    }
    (line.args, line.program) = (shortened(&args), program.unwrap_or_default().into());
    Ok(Found { line, is_rewritten })
}

/// Without its folder, as the probes give it.
fn executable(folder: &Path) -> Option<Vec<u8>> {
    let path = fs::read_link(folder.join("exe")).ok()?;
    let path = path.as_os_str().as_bytes();
    let path = path.strip_suffix(b" (deleted)").unwrap_or(path);
    // The name of a file in memory may hold slashes.
    let in_memory = path.strip_prefix(b"/").filter(|name| name.starts_with(b"memfd:"));
    in_memory.or_else(|| path.rsplit(|byte| *byte == b'/').next()).map(Vec::from)
}

/// The kernel leaves it past the environment, where no title reaches. For `#!`, it is the script.
fn path_given_to_exec(folder: &Path) -> Option<Vec<u8>> {
    let vector = read_up_to(&folder.join("auxv"), 1024).ok()?;
    let pairs = vector.chunks_exact(16).map(bytemuck::pod_read_unaligned::<[u64; 2]>);
    let [_, address] = pairs.into_iter().find(|[kind, _]| *kind == libc::AT_EXECFN)?;
    let mut path = vec![0; 1024];
    // It lies at the very end of the stack, so the read is a short one.
    let len = File::open(folder.join("mem")).ok()?.read_at(&mut path, address).ok()?;
    path.truncate(path[..len].iter().position(|byte| *byte == 0)?);
    Some(path)
}
