//! Runs the task iterator, and sums its rows into a reading of each process.

use super::load::Probes;
use crate::model::Limit;
use anyhow::{Context, Result};
use bytemuck::Pod;
use foldhash::{HashMap, HashMapExt};
use observer_common::{Key, Reading, ThreadRow, kind};
use std::{
    collections::hash_map::Entry,
    fs::File,
    io::{self, BufRead, BufReader, Read},
};

/// The most that the kernel gives in one read of an iterator.
const BUFFER_BYTES: usize = 32 << 10;
/// These take a millisecond or two.
const RECORDS_AT_ONCE: usize = 2048;

impl Probes {
    /// About `expected` processes will come.
    pub fn begin_sweep(&self, expected: usize) -> Result<Sweep<impl BufRead + use<>>> {
        let file = self.sweeper.run().context("starting the sweep")?;
        Ok(Sweep::new(BufReader::with_capacity(BUFFER_BYTES, Unpaused(file)), expected))
    }
}

/// An iterator's output. The kernel pauses it after a million tasks that gave none.
struct Unpaused(File);

impl Read for Unpaused {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.0.read(buffer) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                done => return done,
            }
        }
    }
}

pub struct Sweep<R> {
    output: R,
    readings: Vec<Reading>,
    places: HashMap<Key, usize>,
    /// The rows so far, of all threads.
    pub threads: u64,
}

impl<R: BufRead> Sweep<R> {
    pub fn new(output: R, expected: usize) -> Self {
        let (readings, places) = (Vec::with_capacity(expected), HashMap::with_capacity(expected));
        Self { output, readings, places, threads: 0 }
    }

    /// Keeps the processes that `admit` accepts, and says whether there is more to read.
    pub fn read_some(&mut self, mut admit: impl FnMut(&Key) -> bool) -> io::Result<bool> {
        for _ in 0..RECORDS_AT_ONCE {
            match self.output.fill_buf()?.first() {
                None => return Ok(false),
                Some(&kind::THREAD) => self.next().map(|row| self.add_thread(&row, &mut admit))?,
                Some(_) => self.next().map(|reading| self.add_process(&reading))?,
            }
        }
        Ok(true)
    }

    fn next<T: Pod>(&mut self) -> io::Result<T> {
        let mut record = T::zeroed();
        self.output.read_exact(bytemuck::bytes_of_mut(&mut record)).map(|()| record)
    }

    fn add_thread(&mut self, row: &ThreadRow, mut admit: impl FnMut(&Key) -> bool) {
        self.threads += 1;
        let at = match self.places.entry(row.key) {
            Entry::Occupied(place) => *place.get(),
            Entry::Vacant(place) if admit(&row.key) => {
                // Later rows' `ended` may include a thread that an earlier row gave by itself.
                self.readings.push(Reading { usage: row.ended, ..Reading::default() });
                *place.insert(self.readings.len() - 1)
            }
            Entry::Vacant(_) => return,
        };
        let sum = &mut self.readings[at];
        sum.usage.add(&row.own);
        sum.threads = sum.threads.saturating_add(row.is_alive.into());
        sum.blocked_threads = sum.blocked_threads.saturating_add(row.is_blocked.into());
    }

    fn add_process(&mut self, reading: &Reading) {
        let Some(&at) = self.places.get(&reading.key) else { return Limit::Processes.hit() };
        let Reading { usage, threads, blocked_threads, .. } = self.readings[at];
        self.readings[at] = Reading { usage, threads, blocked_threads, ..*reading };
    }

    pub fn into_readings(mut self) -> Vec<Reading> {
        // The threads of a process whose leader was missed.
        self.readings.retain(|reading| reading.kind == kind::ALIVE);
        self.readings
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use bytemuck::bytes_of;
    use observer_common::Usage;

    fn readings(output: &[u8], admit: bool) -> io::Result<Vec<Reading>> {
        let mut sweep = Sweep::new(output, 0);
        while sweep.read_some(|_| admit)? {}
        Ok(sweep.into_readings())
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
        assert_eq!(readings(&sweep[..], true).unwrap()[0].usage.runtime_ns, 123);
        assert!(readings(&sweep[..], false).unwrap().is_empty());
        assert!(readings(&sweep[..sweep.len() - 1], true).is_err());
    }
}
