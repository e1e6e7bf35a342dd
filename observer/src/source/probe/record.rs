//! Decodes what the probes write.

use crate::model::Limit;
use bytemuck::Pod;
use foldhash::{HashMap, HashMapExt};
use observer_common::{CgroupBirth, Command, Key, Reading, ThreadRow, kind};
use std::{
    collections::hash_map::Entry,
    io::{self, BufRead, Read},
};

pub enum Record<'a> {
    Reading(Reading),
    Command { command: Command, args: &'a [u8], env: &'a [u8] },
    CgroupBirth(CgroupBirth),
}

fn take<T: Pod>(bytes: &mut &[u8]) -> Option<T> {
    Some(bytemuck::pod_read_unaligned(bytes.split_off(..size_of::<T>())?))
}

impl<'a> Record<'a> {
    pub fn decode(mut bytes: &'a [u8]) -> Option<Self> {
        match *bytes.first()? {
            kind::ALIVE..=kind::LEFT => take(&mut bytes).map(Self::Reading),
            kind::CGROUP_BIRTH => take(&mut bytes).map(Self::CgroupBirth),
            kind::COMMAND => {
                let command: Command = take(&mut bytes)?;
                let args = bytes.split_off(..command.args_len.into())?;
                Some(Self::Command { command, args, env: bytes.get(..command.env_len.into())? })
            }
            _ => None,
        }
    }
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
