//! Decodes what the probes write.

use crate::model::{
    CommandLine, Limit,
    command_line::{GAP, is_descriptor_path, spliced},
};
use bytemuck::Pod;
use foldhash::{HashMap, HashMapExt};
use observer_common::{ARGS_HEAD_MAX, CgroupBirth, Command, Key, Reading, ThreadRow, Title, kind};
use std::{
    collections::hash_map::Entry,
    io::{self, BufRead, Read},
};

pub enum Record {
    Reading(Reading),
    Command { command: Command, line: CommandLine },
    Title(Box<Title>),
    CgroupBirth(CgroupBirth),
}

fn take<T: Pod>(bytes: &mut &[u8]) -> Option<T> {
    Some(bytemuck::pod_read_unaligned(bytes.split_off(..size_of::<T>())?))
}

impl Record {
    pub fn decode(mut bytes: &[u8]) -> Option<Self> {
        match *bytes.first()? {
            kind::ALIVE..=kind::LEFT => take(&mut bytes).map(Self::Reading),
            kind::CGROUP_BIRTH => take(&mut bytes).map(Self::CgroupBirth),
            kind::COMMAND => {
                let command: Command = take(&mut bytes)?;
                Some(Self::Command { command, line: command_line(&command, bytes)? })
            }
            kind::TITLE => take(&mut bytes).map(Box::new).map(Self::Title),
            _ => None,
        }
    }
}

/// Takes apart the `text` that follows `command`.
pub fn command_line(command: &Command, mut text: &[u8]) -> Option<CommandLine> {
    let lens = [command.args_len, command.env_len, command.executable_len, command.cwd_len];
    let [args, env, executable, cwd] = lens.map(|len| text.split_off(..len.into()));
    Some(CommandLine {
        args: match args?.split_at_checked(ARGS_HEAD_MAX).filter(|_| command.argc != 0) {
            Some((head, tail)) => spliced(head, tail, command.argc as usize),
            None => args?.into(),
        },
        env: env?.into(),
        program: (executable?.strip_suffix(b"\0"))
            .filter(|_| args.is_some_and(is_descriptor_path))
            .unwrap_or_default()
            .into(),
        cwd: path_from_folders(cwd?),
        comm: command.origin.comm,
        replaces: command.replaces != 0,
        may_be_title: command.at_exec == 0,
        is_init: command.pid == 1,
        kernel_thread: false,
    })
}

/// `folders` are as [`Command::cwd_len`] describes.
fn path_from_folders(folders: &[u8]) -> Box<[u8]> {
    let Some(folders) = folders.strip_suffix(b"\0") else { return Box::default() };
    let mut names: Vec<&[u8]> = folders.rsplit(|byte| *byte == 0).collect();
    match names[..] {
        [b""] => names.push(b""),
        [b"", ..] => {}
        _ => names.insert(0, GAP.as_bytes()),
    }
    names.join(&b'/').into()
}

/// One reading for each process in a sweep that `admit` accepts, with its threads summed. About
/// `expected` will come.
pub fn readings_of_sweep(
    mut output: impl BufRead,
    expected: usize,
    mut admit: impl FnMut(&Key) -> bool,
) -> io::Result<Vec<Reading>> {
    fn next<T: Pod>(output: &mut impl Read) -> io::Result<T> {
        let mut record = T::zeroed();
        output.read_exact(bytemuck::bytes_of_mut(&mut record)).map(|()| record)
    }
    let mut readings = Vec::<Reading>::with_capacity(expected);
    let mut places = HashMap::<Key, usize>::with_capacity(expected);
    while let Some(&kind) = output.fill_buf()?.first() {
        if kind == kind::THREAD {
            let row: ThreadRow = next(&mut output)?;
            let at = match places.entry(row.key) {
                Entry::Occupied(place) => *place.get(),
                Entry::Vacant(place) if admit(&row.key) => {
                    // Later rows' `ended` may include a thread that an earlier row gave by itself.
                    readings.push(Reading { usage: row.ended, ..Reading::default() });
                    *place.insert(readings.len() - 1)
                }
                Entry::Vacant(_) => continue,
            };
            let sum = &mut readings[at];
            sum.usage.add(&row.own);
            sum.threads = sum.threads.saturating_add(row.is_alive.into());
            sum.blocked_threads = sum.blocked_threads.saturating_add(row.is_blocked.into());
        } else {
            let reading: Reading = next(&mut output)?;
            match places.get(&reading.key) {
                Some(&at) => {
                    let Reading { usage, threads, blocked_threads, .. } = readings[at];
                    readings[at] = Reading { usage, threads, blocked_threads, ..reading };
                }
                None => Limit::Processes.hit(),
            }
        }
    }
    // The threads of a process whose leader was missed.
    readings.retain(|reading| reading.kind == kind::ALIVE);
    Ok(readings)
}

#[cfg(test)]
mod tests {
    use super::*;
    use bytemuck::bytes_of;
    use observer_common::Usage;

    #[test]
    fn folders_make_a_path() {
        for (folders, path) in [("", ""), ("\0", "/"), ("b\0a\0\0", "/a/b"), ("c\0b\0", "…/b/c")]
        {
            assert_eq!(*path_from_folders(folders.as_bytes()), *path.as_bytes());
        }
    }

    #[test]
    fn a_thread_that_ends_during_a_sweep_counts_once() {
        let usage = |runtime_ns| Usage { runtime_ns, ..Usage::default() };
        let row = |ended, own| ThreadRow {
            kind: kind::THREAD,
            ended: usage(ended),
            own: usage(own),
            ..ThreadRow::default()
        };
        let leader = Reading { kind: kind::ALIVE, ..Reading::default() };
        let sweep = [bytes_of(&row(100, 20)), bytes_of(&row(120, 3)), bytes_of(&leader)].concat();
        assert_eq!(readings_of_sweep(&sweep[..], 0, |_| true).unwrap()[0].usage.runtime_ns, 123);
        assert!(readings_of_sweep(&sweep[..], 0, |_| false).unwrap().is_empty());
        assert!(readings_of_sweep(&sweep[..sweep.len() - 1], 0, |_| true).is_err());
    }
}
