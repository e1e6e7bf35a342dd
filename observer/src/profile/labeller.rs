//! Gives each sample the labels that the counters give its CPU time.

use super::model::{Frame, Stack};
use crate::{
    engine::Handle,
    model::{Labels, SECOND_NS},
};
use foldhash::HashMap;
use observer_common::{Exec, Key, Origin, Sample, YOUNG_NS, flag};
use std::sync::Arc;

/// Samples that can wait for an exec.
const HELD_MAX: usize = 8192;
/// Labels are asked for again after this long: a container's name can come late.
const LABELS_LIFE_NS: u64 = 2 * SECOND_NS;

/// A sample that has been unwound.
pub struct Unwound {
    pub pid: u32,
    pub time_ns: u64,
    pub ticks: u64,
    origin: Origin,
    frames: Arc<[Arc<Frame>]>,
}

pub struct Labeller {
    engine: Handle,
    labels: HashMap<Origin, Arc<Labels>>,
    labels_ns: u64,
    ready: Vec<Unwound>,
    /// Of forks that may yet exec, and so give all they have used to another command.
    held: HashMap<Key, Vec<Unwound>>,
    held_count: usize,
}

impl Labeller {
    pub fn new(engine: Handle) -> Self {
        let (labels, ready, held) = Default::default();
        Self { engine, labels, labels_ns: 0, ready, held, held_count: 0 }
    }

    pub fn add(&mut self, sample: &Sample, frames: Arc<[Arc<Frame>]>) {
        let Sample { key, time_ns, origin, .. } = *sample;
        let unwound = Unwound { pid: key.pid, time_ns, ticks: sample.ticks.into(), origin, frames };
        let may_exec = sample.flags & flag::EXECED == 0 && time_ns < key.start_ns + YOUNG_NS;
        if may_exec && self.held_count < HELD_MAX {
            self.held.entry(key).or_default().push(unwound);
            self.held_count += 1;
        } else {
            self.ready.push(unwound);
        }
    }

    pub fn exec(&mut self, exec: &Exec) {
        for mut unwound in self.held.remove(&exec.key).unwrap_or_default() {
            self.held_count -= 1;
            if exec.time_ns < exec.key.start_ns + YOUNG_NS {
                unwound.origin = exec.origin;
            }
            self.ready.push(unwound);
        }
    }

    /// Stops waiting for the forks that are no longer young at `time_ns`.
    pub fn release(&mut self, time_ns: u64) {
        for (_, held) in self.held.extract_if(|key, _| key.start_ns + YOUNG_NS <= time_ns) {
            self.held_count -= held.len();
            self.ready.extend(held);
        }
    }

    /// Hands over the samples whose labels are settled.
    pub fn drain(&mut self, time_ns: u64, mut handle: impl FnMut(&Unwound, &Stack)) {
        if time_ns > self.labels_ns + LABELS_LIFE_NS {
            (self.labels, self.labels_ns) = (HashMap::default(), time_ns);
        }
        let origins = self.ready.iter().map(|unwound| unwound.origin);
        let new: foldhash::HashSet<_> = origins.filter(|o| !self.labels.contains_key(o)).collect();
        if !new.is_empty() {
            let new = Vec::from_iter(new);
            // If accounting has stopped, the samples still count, as `other`.
            let identities = self.engine.identify(&new).unwrap_or_default();
            self.labels.extend(new.into_iter().zip(identities.iter().map(|id| id.labels.clone())));
        }
        for unwound in self.ready.drain(..) {
            let labels = self.labels.get(&unwound.origin).cloned();
            let labels = labels.unwrap_or_else(|| super::model::placeholder_labels("other"));
            handle(&unwound, &Stack { labels, frames: unwound.frames.clone() });
        }
    }
}
