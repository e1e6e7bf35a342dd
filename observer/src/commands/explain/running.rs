//! Reads a running process and its ancestors.

use super::{Subject, kept_of};
use crate::{
    config::Config,
    model::command_line::shortened_cwd,
    naming::Cgroup,
    source::{procfs, read_text, read_up_to, started},
};
use anyhow::{Context, Result};
use std::{fs, io, os::unix::ffi::OsStrExt, path::Path};

const MAX_ANCESTORS: usize = 128;

/// The process `pid`, then as many of its ancestors as can be read.
pub fn ancestry(procfs: &Path, pid: u32, config: &Config) -> Result<Vec<Subject>> {
    let (subject, mut parent) = read(procfs, pid, config).with_context(|| {
        format!("cannot read process {pid} in {}; check --pid", procfs.display())
    })?;
    let mut chain = vec![subject];
    // Nothing is inherited from pid 1.
    while parent > 1
        && chain.len() < MAX_ANCESTORS
        && let Ok((subject, next)) = read(procfs, parent, config)
    {
        chain.push(subject);
        parent = next;
    }
    Ok(chain)
}

/// With the pid of its parent.
fn read(procfs: &Path, pid: u32, config: &Config) -> io::Result<(Subject, u32)> {
    let folder = procfs.join(pid.to_string());
    let stat = procfs::stat(&folder)?;
    let cgroups = read_text(&folder.join("cgroup"), 1 << 16)?;
    let parsed = procfs::parse_cgroups(&cgroups).map(Cgroup::parse);
    let cgroup = parsed[Cgroup::choose(parsed.each_ref().map(Some)).unwrap_or(0)].clone();
    let mut line = started::command_line(&folder, pid, &stat)?;
    line.env = allowed_env(&folder, &config.env_names());
    if config.reads_cwd()
        && let Ok(cwd) = fs::read_link(folder.join("cwd"))
    {
        line.cwd = shortened_cwd(cwd.as_os_str().as_bytes());
    }
    let title = started::title(&folder, pid, &stat).unwrap_or_default();
    let uid = procfs::effective_uid(&folder).unwrap_or(u32::MAX);
    Ok((Subject { facts: line.into(), title, cgroup, uid }, stat.ppid))
}

fn allowed_env(folder: &Path, names: &[&str]) -> Box<[u8]> {
    if names.is_empty() {
        return Box::default();
    }
    let all = read_up_to(&folder.join("environ"), 8 << 20).unwrap_or_default();
    let allowed = |variable: &&[u8]| {
        names.iter().any(|name| {
            variable.strip_prefix(name.as_bytes()).is_some_and(|rest| rest.starts_with(b"="))
        })
    };
    kept_of(all.split(|byte| *byte == 0).filter(allowed))
}
