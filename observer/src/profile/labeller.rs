//! Gives each sample the labels that the counters give its CPU time.

use super::model::{Frame, Stack, frames_size};
use crate::{
    limits::Limit,
    model::{Labels, SECOND_NS},
};
use foldhash::HashMap;
use observer_common::{Exec, Key, Origin, Sample, YOUNG_NS, flag};
use std::sync::Arc;

/// Labels are asked for again after this long: a container's name can come late.
const LABELS_LIFE_NS: u64 = 2 * SECOND_NS;

/// Gives the labels of each origin, or of fewer if accounting has stopped.
pub type Identify = Box<dyn Fn(&[Origin]) -> Vec<Arc<Labels>>>;

/// A sample that has been unwound.
pub struct Unwound {
    pub pid: u32,
    pub time_ns: u64,
    pub ticks: u64,
    origin: Origin,
    frames: Arc<[Arc<Frame>]>,
    /// The memory that it takes if it shares none of its frames.
    bytes: usize,
}

pub struct Labeller {
    identify: Identify,
    labels: HashMap<Origin, Arc<Labels>>,
    labels_ns: u64,
    ready: Vec<Unwound>,
    ready_bytes: usize,
    /// Of forks that may yet exec, and so give all they have used to another command.
    held: HashMap<Key, Vec<Unwound>>,
    held_bytes: usize,
    max_held_bytes: usize,
}

impl Labeller {
    pub fn new(identify: Identify, max_held_bytes: usize) -> Self {
        let (labels, labels_ns, ready, ready_bytes, held, held_bytes) = Default::default();
        Self { identify, labels, labels_ns, ready, ready_bytes, held, held_bytes, max_held_bytes }
    }

    /// Whether it should be drained before it gets more.
    pub fn is_full(&self) -> bool {
        self.ready_bytes > self.max_held_bytes / 2
    }

    pub fn add(&mut self, sample: &Sample, frames: Arc<[Arc<Frame>]>) {
        let Sample { key, time_ns, origin, .. } = *sample;
        let (ticks, bytes) = (sample.ticks.into(), size_of::<Unwound>() + frames_size(&frames));
        let unwound = Unwound { pid: key.pid, time_ns, ticks, origin, frames, bytes };
        let may_exec = sample.flags & flag::EXECED == 0 && time_ns < key.start_ns + YOUNG_NS;
        if may_exec && Limit::ProfileHeldSamples.allows(self.held_bytes < self.max_held_bytes) {
            self.held.entry(key).or_default().push(unwound);
            self.held_bytes += bytes;
        } else {
            self.ready_bytes += bytes;
            self.ready.push(unwound);
        }
    }

    pub fn exec(&mut self, exec: &Exec) {
        for mut unwound in self.held.remove(&exec.key).unwrap_or_default() {
            self.held_bytes -= unwound.bytes;
            self.ready_bytes += unwound.bytes;
            if exec.time_ns < exec.key.start_ns + YOUNG_NS {
                unwound.origin = exec.origin;
            }
            self.ready.push(unwound);
        }
    }

    /// Stops waiting for the forks that are no longer young at `time_ns`.
    pub fn release(&mut self, time_ns: u64) {
        for (_, held) in self.held.extract_if(|key, _| key.start_ns + YOUNG_NS <= time_ns) {
            self.held_bytes -= held.iter().map(|unwound| unwound.bytes).sum::<usize>();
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
            let labels = (self.identify)(&new);
            self.labels.extend(new.into_iter().zip(labels));
        }
        self.ready_bytes = 0;
        for unwound in self.ready.drain(..) {
            let labels = self.labels.get(&unwound.origin).cloned();
            let labels = labels.unwrap_or_else(|| super::model::placeholder_labels("other"));
            handle(&unwound, &Stack { labels, frames: unwound.frames.clone() });
        }
    }
}
