//! Writes samples to one file, in which each name and each stack is stored once.

use crate::{
    history::{
        columns::{ROW_BITS, scaled},
        database::{self, Origin, Row, insert, json},
    },
    model::{Labels, MILLISECOND_NS, Name, NamedFrame, Samples, Service},
};
use anyhow::{Context, Result};
use foldhash::{HashMap, quality::RandomState};
use rusqlite::Connection;
use std::{hash::BuildHasher, path::Path, sync::Arc};

/// After an error it must be dropped: it may remember ids that were rolled back.
pub struct SampleWriter {
    db: Connection,
    label_sets: HashMap<Arc<Labels>, u32>,
    files: HashMap<(Name, Name), u32>,
    /// By a secret hash, which takes a tenth of the memory that the names would.
    frames: HashMap<u64, u32>,
    hasher: RandomState,
    /// By the ids of its caller, or 0, and of its frame.
    nodes: HashMap<(u32, u32), u32>,
    periods: u64,
    /// In the table `samples`.
    pub rows: usize,
}

/// The id of `key`. If it is new, `store` gets a row that starts with that.
fn id_of<K: Eq + std::hash::Hash>(
    known: &mut HashMap<K, u32>,
    key: K,
    store: impl FnOnce(Row) -> Result<()>,
) -> Result<u32> {
    let next = known.len() as u32 + 1;
    let id = *known.entry(key).or_insert(next);
    if id == next {
        store(Row::default().with(id))?;
    }
    Ok(id)
}

impl SampleWriter {
    pub fn create(path: &Path, origin: Origin, log_bytes: u64) -> Result<Self> {
        let db = database::create(path, include_str!("schema.sql"), origin, log_bytes)?;
        let (label_sets, files, frames, hasher, nodes, periods, rows) = Default::default();
        Ok(Self { db, label_sets, files, frames, hasher, nodes, periods, rows })
    }

    /// About the memory that its ids take.
    pub fn remembered_bytes(&self) -> usize {
        400 * (self.label_sets.len() + self.files.len())
            + 24 * (self.frames.len() + self.nodes.len())
    }

    /// Writes all of them or none, and returns once they are on the disk.
    pub fn commit(&mut self, samples: &Samples) -> Result<()> {
        self.db.execute_batch("BEGIN IMMEDIATE")?;
        self.periods += 1;
        let period = (Row::default().count(self.periods))
            .scaled(samples.span.since_ns, MILLISECOND_NS)
            .scaled(samples.span.until_ns, MILLISECOND_NS);
        insert(&self.db, "periods", period.micros(samples.sampled_ns).count(samples.period_ns))?;

        let frames =
            samples.frames.iter().map(|frame| self.frame(frame)).collect::<Result<Vec<_>>>()?;
        // Each is at the place that a `caller` gives.
        let mut nodes = vec![0];
        for (caller, frame) in samples.callers.iter().zip(&samples.node_frames) {
            let ids = nodes.get(*caller as usize).zip(frames.get(*frame as usize));
            let (&caller, &frame) = ids.context("the samples make no sense")?;
            let store = |row: Row| insert(&self.db, "nodes", row.with(caller).with(frame));
            nodes.push(id_of(&mut self.nodes, (caller, frame), store)?);
        }
        for ((labels, node, cpu_ns), key) in samples.stacks().zip(self.periods << ROW_BITS..) {
            let row = Row::default().count(key).with(self.label_set(labels)?);
            let row = row.with(nodes.get(node as usize + 1).copied());
            insert(&self.db, "samples", row.count(scaled(cpu_ns, samples.period_ns.max(1))))?;
            self.rows += 1;
        }
        Ok(self.db.execute_batch("COMMIT")?)
    }

    fn label_set(&mut self, labels: &Arc<Labels>) -> Result<u32> {
        id_of(&mut self.label_sets, labels.clone(), |row| {
            let Service { service_name, k8s_namespace, k8s_container } = &labels.service;
            let names = [service_name, k8s_namespace, k8s_container, &labels.cmd, &labels.subcmd];
            let row = names.iter().fold(row, |row, name| row.text(&***name));
            insert(&self.db, "label_sets", row.with(json(&labels.extra)))
        })
    }

    fn frame(&mut self, frame: &NamedFrame) -> Result<u32> {
        let (Self { db, files, frames, hasher, .. }, NamedFrame { file, build_id, .. }) =
            (self, frame);
        id_of(frames, hasher.hash_one(frame), |row| {
            let store = |row: Row| insert(db, "files", row.text(&**file).text(&**build_id));
            let file = id_of(files, (file.clone(), build_id.clone()), store)?;
            let row = row.text(&*frame.name).text(&*frame.kind).with(file);
            insert(db, "frames", row.count(frame.position))
        })
    }
}
