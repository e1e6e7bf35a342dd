//! Gives each sample the labels that the counters give its CPU time. So it holds a sample back
//! whenever they hold credit back: until a new fork has exec'd, and until a name has come.

use super::model::{Frame, Stack, frames_size, placeholder_labels};
use crate::model::{Labels, Limit, OTHER, SECOND_NS, held_until_ns};
use foldhash::{HashMap, HashSet};
use observer_common::{Exec, Key, Origin, Sample};
use std::sync::Arc;

/// Labels are asked for again after this long: a reload may have changed them.
const LABELS_LIFE_NS: u64 = 2 * SECOND_NS;

/// Asks as `Handle::labels` does. It gives fewer answers if accounting has stopped.
pub type Identify = Box<dyn Fn(&[Origin], bool) -> Vec<Option<Arc<Labels>>>>;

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

/// The samples of a fork that may yet exec, and so give all it has used to another command.
struct Fork {
    held_until_ns: u64,
    samples: Vec<Unwound>,
}

/// The samples of an origin whose name is on its way. That can take seconds, so a frame that they
/// share is counted once.
#[derive(Default)]
struct Unnamed {
    samples: Vec<Unwound>,
    frames: HashSet<Arc<Frame>>,
    bytes: usize,
}

impl Unnamed {
    fn add(&mut self, mut sample: Unwound) {
        self.bytes += 2 * size_of::<Unwound>() + size_of_val(&*sample.frames);
        let shared = sample.frames.iter().map(|frame| {
            self.frames.get(frame).cloned().unwrap_or_else(|| {
                self.bytes += frame.size();
                self.frames.insert(frame.clone());
                frame.clone()
            })
        });
        sample.frames = shared.collect();
        self.samples.push(sample);
    }
}

pub struct Labeller {
    identify: Identify,
    labels: HashMap<Origin, Arc<Labels>>,
    labels_ns: u64,
    ready: Vec<Unwound>,
    ready_bytes: usize,
    forks: HashMap<Key, Fork>,
    fork_bytes: usize,
    unnamed: HashMap<Origin, Unnamed>,
    /// For the samples of forks, and as much again for the unnamed.
    max_held_bytes: usize,
}

impl Labeller {
    pub fn new(identify: Identify, max_held_bytes: usize) -> Self {
        let (labels, labels_ns, ready, ready_bytes, forks, fork_bytes, unnamed) = <_>::default();
        Self {
            identify,
            labels,
            labels_ns,
            ready,
            ready_bytes,
            forks,
            fork_bytes,
            unnamed,
            max_held_bytes,
        }
    }

    /// Whether it should be drained before it gets more.
    pub fn is_full(&self) -> bool {
        self.ready_bytes > self.max_held_bytes / 2
    }

    pub fn add(&mut self, sample: &Sample, frames: Arc<[Arc<Frame>]>) {
        let Sample { key, time_ns, origin, .. } = *sample;
        let (ticks, bytes) = (sample.ticks.into(), size_of::<Unwound>() + frames_size(&frames));
        let unwound = Unwound { pid: key.pid, time_ns, ticks, origin, frames, bytes };
        let held_until_ns = held_until_ns(key, sample.flags);
        if time_ns < held_until_ns
            && Limit::ProfileHeldSamples.allows(self.fork_bytes < self.max_held_bytes)
        {
            let fork = self.forks.entry(key).or_insert(Fork { held_until_ns, samples: Vec::new() });
            fork.samples.push(unwound);
            self.fork_bytes += bytes;
        } else {
            self.ready_bytes += bytes;
            self.ready.push(unwound);
        }
    }

    pub fn exec(&mut self, exec: &Exec) {
        let Some(fork) = self.forks.remove(&exec.key) else { return };
        for mut unwound in fork.samples {
            self.fork_bytes -= unwound.bytes;
            self.ready_bytes += unwound.bytes;
            if exec.time_ns < fork.held_until_ns {
                unwound.origin = exec.origin;
            }
            self.ready.push(unwound);
        }
    }

    /// Stops waiting for the forks that have not exec'd by `time_ns`, and should have.
    pub fn release(&mut self, time_ns: u64) {
        for (_, fork) in self.forks.extract_if(|_, fork| fork.held_until_ns <= time_ns) {
            self.fork_bytes -= fork.samples.iter().map(|unwound| unwound.bytes).sum::<usize>();
            self.ready.extend(fork.samples);
        }
    }

    /// Hands over the samples whose labels are settled.
    pub fn drain(&mut self, time_ns: u64, mut handle: impl FnMut(&Unwound, &Stack)) {
        if time_ns > self.labels_ns + LABELS_LIFE_NS {
            (self.labels, self.labels_ns) = (HashMap::default(), time_ns);
        }
        let origins = self.ready.iter().map(|it| it.origin).chain(self.unnamed.keys().copied());
        let new: HashSet<_> = origins.filter(|origin| !self.labels.contains_key(origin)).collect();
        let answers = self.ask(Vec::from_iter(new), false);
        self.labels.extend(answers);

        let named = self.unnamed.extract_if(|origin, _| self.labels.contains_key(origin));
        let named: Vec<Unwound> = named.flat_map(|(_, unnamed)| unnamed.samples).collect();
        self.ready_bytes = 0;
        for sample in named.into_iter().chain(self.ready.drain(..)) {
            match self.labels.get(&sample.origin) {
                Some(labels) => hand_over(&sample, labels, &mut handle),
                None => self.unnamed.entry(sample.origin).or_default().add(sample),
            }
        }
        let bytes: usize = self.unnamed.values().map(|unnamed| unnamed.bytes).sum();
        if !Limit::ProfileHeldSamples.allows(bytes <= self.max_held_bytes) {
            self.guess(handle);
            self.unnamed = HashMap::default();
        }
    }

    /// The samples that wait for their names.
    pub fn unnamed(&self) -> impl Iterator<Item = &Unwound> {
        self.unnamed.values().flat_map(|unnamed| &unnamed.samples)
    }

    /// Shows those samples under the best names there are. They go on waiting, for other captures.
    pub fn guess(&self, mut handle: impl FnMut(&Unwound, &Stack)) {
        for (origin, labels) in self.ask(self.unnamed.keys().copied().collect(), true) {
            let samples = &self.unnamed[&origin].samples;
            samples.iter().for_each(|sample| hand_over(sample, &labels, &mut handle));
        }
    }

    /// Leaves out the origins whose names are on their way.
    fn ask(&self, origins: Vec<Origin>, may_guess: bool) -> Vec<(Origin, Arc<Labels>)> {
        // If accounting has stopped, the samples still count.
        let other = std::iter::repeat_with(|| Some(placeholder_labels(OTHER)));
        let answers = (self.identify)(&origins, may_guess).into_iter().chain(other);
        origins.into_iter().zip(answers).filter_map(|(origin, it)| Some((origin, it?))).collect()
    }
}

fn hand_over(sample: &Unwound, labels: &Arc<Labels>, handle: &mut impl FnMut(&Unwound, &Stack)) {
    handle(sample, &Stack { labels: labels.clone(), frames: sample.frames.clone() });
}

#[cfg(test)]
mod tests {
    use super::*;
    use bytemuck::Zeroable;
    use observer_common::flag;
    use std::{cell::Cell, rc::Rc};

    /// Its one origin is `docker` as a guess, and `web` once the cell is set.
    fn labeller(max_held_bytes: usize) -> (Labeller, Rc<Cell<bool>>) {
        let is_known = Rc::new(Cell::new(false));
        let cell = is_known.clone();
        let identify = move |origins: &[Origin], may_guess: bool| {
            let name = if cell.get() { Some("web") } else { may_guess.then_some("docker") };
            vec![name.map(placeholder_labels); origins.len()]
        };
        (Labeller::new(Box::new(identify), max_held_bytes), is_known)
    }

    /// Adds `count` samples, and returns the names of all that are then handed over.
    fn turn(labeller: &mut Labeller, count: usize) -> Vec<String> {
        let sample = Sample { flags: flag::EXECED, ticks: 1, ..Sample::zeroed() };
        (0..count).for_each(|_| labeller.add(&sample, [Frame::marker("main")].into()));
        let mut names = Vec::new();
        labeller.drain(0, |_, stack| names.push(stack.labels.cmd.to_string()));
        names
    }

    #[test]
    fn samples_wait_for_their_name_even_after_a_guess() {
        let (mut labeller, is_known) = labeller(1 << 20);
        assert_eq!(turn(&mut labeller, 3), [""; 0]);
        let mut guessed = Vec::new();
        labeller.guess(|_, stack| guessed.push(stack.labels.cmd.to_string()));
        assert_eq!(guessed, ["docker"; 3]);
        is_known.set(true);
        assert_eq!(turn(&mut labeller, 1), ["web"; 4]);
        assert_eq!(labeller.unnamed().count(), 0);
    }

    #[test]
    fn samples_that_have_no_room_to_wait_take_a_guess_once() {
        let (mut labeller, is_known) = labeller(4096);
        assert_eq!(turn(&mut labeller, 100), ["docker"; 100]);
        is_known.set(true);
        assert_eq!(turn(&mut labeller, 1), ["web"]);
    }
}
