//! Chooses the single processes and requests of a window, from those that its intervals kept.

use crate::{
    history::reading::FileReader,
    model::{Kept, ProcessRow},
};
use anyhow::Result;
use std::cmp::Reverse;

/// Of each kind: killed, failed and successful.
const EXITS: usize = 400;
const RUNNING: usize = 50;
const REQUESTS: usize = 100;
const HEAVIEST_FIRST: &str = "ORDER BY user_us + system_us DESC";

#[derive(Default)]
pub struct Best {
    killed: Vec<ProcessRow>,
    failed: Vec<ProcessRow>,
    succeeded: Vec<ProcessRow>,
    /// Without its exits.
    rest: Kept,
}

impl Best {
    /// `condition` chooses among the rows of `file`.
    pub fn add(&mut self, file: &FileReader, condition: &str) -> Result<()> {
        let exits = |kind: &str, order: &str| {
            let rows = file.processes(&format!("{condition} AND {kind} {order} LIMIT {EXITS}"))?;
            anyhow::Ok(rows.into_iter().map(|(_, row, _)| row))
        };
        // As `Exit::gravity` has it.
        self.killed.extend(exits(
            "status & 127",
            "ORDER BY oom DESC, status & 127 IN (13, 15), key DESC",
        )?);
        self.killed.sort_by_key(|row| {
            Reverse((row.process.exit.map(|exit| exit.gravity()), row.end_ns()))
        });
        let kinds = [
            ("status AND NOT status & 127", &mut self.failed),
            ("status = 0", &mut self.succeeded),
        ];
        for (kind, rows) in kinds {
            // Once the list is full, few rows are worth sorting.
            let least_us =
                rows.get(EXITS - 1).map_or(0, |row| row.process.usage.cpu_ns() / 1000 + 1);
            rows.extend(exits(
                &format!("{kind} AND user_us + system_us >= {least_us}"),
                HEAVIEST_FIRST,
            )?);
            rows.sort_by_key(|row| Reverse(row.process.usage.cpu_ns()));
        }
        [&mut self.killed, &mut self.failed, &mut self.succeeded]
            .into_iter()
            .for_each(|rows| rows.truncate(EXITS));

        let Kept { running, requests, .. } = &mut self.rest;
        for (_, row, cpu_ns) in
            file.processes(&format!("{condition} AND status IS NULL ORDER BY key"))?
        {
            // A start time is on the wall clock, which may have been set since the last interval.
            let is_same = |known: &ProcessRow| {
                known.process.pid == row.process.pid && known.labels() == row.labels()
            };
            match running.iter_mut().find(|(known, _)| is_same(known)) {
                Some(known) => *known = (row, known.1.saturating_add(cpu_ns)),
                None => running.push((row, cpu_ns)),
            }
            if running.len() > 4 * RUNNING {
                keep_heaviest(running, 2 * RUNNING);
            }
        }
        requests.extend(file.requests(&format!("{condition} {HEAVIEST_FIRST} LIMIT {REQUESTS}"))?);
        requests.sort_by_key(|row| Reverse(row.cost.usage.cpu_ns()));
        requests.truncate(REQUESTS);
        Ok(())
    }

    pub fn finish(mut self) -> Kept {
        let mut exits = [self.killed, self.failed, self.succeeded].concat();
        exits.sort_by_key(ProcessRow::end_ns);
        let has_ended = |row: &ProcessRow| {
            exits.iter().any(|it| it.process.pid == row.process.pid && it.labels() == row.labels())
        };
        self.rest.running.retain(|(row, _)| !has_ended(row));
        keep_heaviest(&mut self.rest.running, RUNNING);
        Kept { exits, ..self.rest }
    }
}

fn keep_heaviest(running: &mut Vec<(ProcessRow, u64)>, count: usize) {
    running.sort_by_key(|(_, cpu_ns)| Reverse(*cpu_ns));
    running.truncate(count);
}
