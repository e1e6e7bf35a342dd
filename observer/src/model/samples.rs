//! Samples of the profiler, as history stores them and a daemon serves them.

use super::{
    labels::{Labels, Name},
    period::Span,
};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// The name of the frame that stands for the stacks that there was no room for.
pub const OTHER_STACKS: &str = "[other]";

/// Which samples to keep. What is `None` matches all.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SampleFilter {
    /// Stored samples have no pid.
    pub pid: Option<u32>,
    pub service: Option<String>,
    pub cmd: Option<String>,
    pub subcmd: Option<String>,
}

impl SampleFilter {
    pub fn wants_process(&self, pid: u32) -> bool {
        self.pid.is_none_or(|wanted| wanted == pid)
    }

    pub fn wants(&self, labels: &Labels) -> bool {
        let is = |wanted: &Option<String>, value: &str| wanted.as_ref().is_none_or(|w| w == value);
        is(&self.service, &labels.service.service_name)
            && is(&self.cmd, &labels.cmd)
            && is(&self.subcmd, &labels.subcmd)
    }
}

/// Its JSON keys and the names of its kinds are released.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct NamedFrame {
    pub name: Name,
    /// `native`, `stripped`, `kernel`, `source`, `generated` or `marker`.
    pub kind: Name,
    /// The binary, or the source file.
    #[serde(skip_serializing_if = "str::is_empty")]
    pub file: Name,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub build_id: Name,
    /// An address in the binary, or a line of the source.
    pub position: u64,
}

impl NamedFrame {
    /// About the memory that it takes, with its place in a table.
    pub fn size(&self) -> usize {
        2 * size_of::<Self>() + 64 + self.name.len() + self.file.len() + self.build_id.len()
    }
}

/// Stacks share their outer frames, as the nodes of a tree. Its JSON keys are released.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Samples {
    pub span: Span,
    /// The part of `span` in which the sampler ran.
    pub sampled_ns: u64,
    /// The CPU time that one tick stands for.
    pub period_ns: u64,
    pub labels: Vec<Arc<Labels>>,
    pub frames: Vec<NamedFrame>,
    /// For each node: 0 or one more than the index of its caller, which comes before it; and the
    /// index of its frame. These lists are flat so as to be cheap in JSON.
    pub callers: Vec<u32>,
    pub node_frames: Vec<u32>,
    /// For each stack: the index of its labels, that of its innermost node, and its CPU time.
    pub stack_labels: Vec<u32>,
    pub stack_nodes: Vec<u32>,
    pub stack_cpu_ns: Vec<u64>,
}

impl Samples {
    /// The profiler unwinds a quarter as far.
    const MAX_DEPTH: usize = 4096;

    /// Each with its labels, its innermost node and its CPU time. A file or a peer may have made
    /// up the indices, so here and below a bad one is passed over.
    pub fn stacks(&self) -> impl Iterator<Item = (&Arc<Labels>, u32, u64)> {
        let rows = self.stack_labels.iter().zip(&self.stack_nodes).zip(&self.stack_cpu_ns);
        rows.filter_map(|((at, node), ns)| Some((self.labels.get(*at as usize)?, *node, *ns)))
    }

    /// The indices of the frames of a node and of its callers, outermost first.
    pub fn path(&self, node: u32) -> Vec<usize> {
        let caller = |node: &usize| {
            (*self.callers.get(*node)? as usize).checked_sub(1).filter(|caller| caller < node)
        };
        let nodes = std::iter::successors(Some(node as usize), caller).take(Self::MAX_DEPTH);
        let frames = nodes.filter_map(|node| Some(*self.node_frames.get(node)? as usize));
        let mut path: Vec<usize> = frames.filter(|frame| *frame < self.frames.len()).collect();
        path.reverse();
        path
    }

    pub fn cpu_ns(&self) -> u64 {
        self.stack_cpu_ns.iter().fold(0, |sum, ns| ns.saturating_add(sum))
    }

    /// About the memory that it takes.
    pub fn size(&self) -> usize {
        self.frames.iter().map(NamedFrame::size).sum::<usize>()
            + self.labels.iter().map(|labels| size_of_labels(labels)).sum::<usize>()
            + 8 * self.callers.len()
            + 16 * self.stack_nodes.len()
    }
}

/// In memory, or half of what they may take in JSON.
fn size_of_labels(Labels { service, cmd, subcmd, extra }: &Labels) -> usize {
    let names =
        [&service.service_name, &service.k8s_namespace, &service.k8s_container, cmd, subcmd];
    let names = names.into_iter().chain(extra.keys()).chain(extra.values());
    names.map(|name| 48 + 3 * name.len()).sum()
}

/// A node or a stack, with its place in a table.
const ROW_BYTES: usize = 40;

/// Adds up stacks in bounded memory. No CPU time is dropped: a stack that there is no room for
/// counts as its command's `[other]`, and at last as nobody's.
pub struct SampleSum {
    sum: Samples,
    labels: HashMap<Arc<Labels>, u32>,
    frames: HashMap<NamedFrame, u32>,
    nodes: HashMap<(u32, u32), u32>,
    stacks: HashMap<(u32, u32), usize>,
    bytes: usize,
    max_bytes: usize,
}

impl SampleSum {
    pub fn new(max_bytes: usize) -> Self {
        let (sum, labels, frames, nodes, stacks, bytes) = Default::default();
        Self { sum, labels, frames, nodes, stacks, bytes, max_bytes }
    }

    /// Notes a time in which the sampler ran.
    pub fn cover(&mut self, span: Span, sampled_ns: u64, period_ns: u64) {
        let sum = &mut self.sum;
        let is_first = sum.period_ns == 0;
        sum.span = if is_first { span } else { sum.span.join(span) };
        sum.period_ns = if is_first { period_ns } else { sum.period_ns.min(period_ns) }.max(1);
        sum.sampled_ns = sum.sampled_ns.saturating_add(sampled_ns);
    }

    pub fn add(&mut self, more: &Samples) {
        self.cover(more.span, more.sampled_ns, more.period_ns);
        let mut stacks: Vec<_> = more.stacks().collect();
        stacks.sort_unstable_by_key(|(.., cpu_ns)| std::cmp::Reverse(*cpu_ns));
        // Names are long, so each is looked up once.
        let mut known = vec![None; more.frames.len()];
        for (labels, node, cpu_ns) in stacks {
            let path = more.path(node).into_iter().map(|at| {
                known[at] = known[at].or_else(|| self.frame(&more.frames[at]));
                known[at]
            });
            let path: Option<Vec<u32>> = path.collect();
            self.add_stack(labels, &path.unwrap_or_default(), cpu_ns);
        }
    }

    fn has_room(&self) -> bool {
        self.bytes < self.max_bytes - self.max_bytes / 8
    }

    /// Its index, unless it is new and there is no room.
    pub fn frame(&mut self, frame: &NamedFrame) -> Option<u32> {
        self.frames.get(frame).copied().or_else(|| self.has_room().then(|| self.add_frame(frame)))
    }

    fn add_frame(&mut self, frame: &NamedFrame) -> u32 {
        *self.frames.entry(frame.clone()).or_insert_with(|| {
            self.bytes += frame.size();
            self.sum.frames.push(frame.clone());
            self.sum.frames.len() as u32 - 1
        })
    }

    /// One more than its index, as for `caller`.
    fn add_node(&mut self, caller: u32, frame: u32) -> u32 {
        *self.nodes.entry((caller, frame)).or_insert_with(|| {
            self.bytes += ROW_BYTES;
            self.sum.callers.push(caller);
            self.sum.node_frames.push(frame);
            self.sum.callers.len() as u32
        })
    }

    /// `path` has what [`Self::frame`] gave, outermost first. It is empty if that gave nothing.
    pub fn add_stack(&mut self, labels: &Arc<Labels>, path: &[u32], cpu_ns: u64) {
        let fits = self.bytes < self.max_bytes || self.labels.contains_key(labels);
        let labels = if fits { labels.clone() } else { Labels::other().into() };
        let labels = *self.labels.entry(labels.clone()).or_insert_with(|| {
            self.bytes += size_of_labels(&labels);
            self.sum.labels.push(labels);
            self.sum.labels.len() as u32 - 1
        });
        let node = if self.has_room() {
            path.iter().fold(0, |caller, frame| self.add_node(caller, *frame))
        } else {
            let known =
                path.iter().try_fold(0, |caller, it| self.nodes.get(&(caller, *it)).copied());
            known.filter(|node| self.stacks.contains_key(&(labels, *node))).unwrap_or(0)
        };
        let node = if node > 0 { node } else { self.other_node() };
        let at = *self.stacks.entry((labels, node)).or_insert_with(|| {
            self.bytes += ROW_BYTES;
            self.sum.stack_labels.push(labels);
            self.sum.stack_nodes.push(node - 1);
            self.sum.stack_cpu_ns.push(0);
            self.sum.stack_cpu_ns.len() - 1
        });
        self.sum.stack_cpu_ns[at] = self.sum.stack_cpu_ns[at].saturating_add(cpu_ns);
    }

    fn other_node(&mut self) -> u32 {
        let other =
            NamedFrame { name: OTHER_STACKS.into(), kind: "marker".into(), ..<_>::default() };
        let frame = self.add_frame(&other);
        self.add_node(0, frame)
    }

    pub fn finish(self) -> Samples {
        self.sum
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use proptest::{collection::vec, prelude::*};
    use std::collections::BTreeMap;

    /// Each stack is a command and then its frames, with `;` between them.
    pub fn samples(span: Span, stacks: &[(impl AsRef<str>, u64)]) -> Samples {
        let mut sum = SampleSum::new(usize::MAX);
        sum.cover(span, span.len_ns(), 1000);
        for (stack, ticks) in stacks {
            let mut names = stack.as_ref().split(';');
            let labels = Labels { cmd: names.next().unwrap().into(), ..Labels::default() };
            let frame = |name: &str| NamedFrame { name: name.into(), ..NamedFrame::default() };
            let path: Vec<u32> = names.map(|name| sum.frame(&frame(name)).unwrap()).collect();
            sum.add_stack(&labels.into(), &path, ticks * 1000);
        }
        sum.finish()
    }

    /// The same form, from `samples`.
    pub fn folded(samples: &Samples) -> BTreeMap<String, u64> {
        let stacks = samples.stacks().map(|(labels, node, cpu_ns)| {
            let names = samples.path(node).into_iter().map(|at| &samples.frames[at].name);
            (names.fold(labels.cmd.to_string(), |all, name| format!("{all};{name}")), cpu_ns / 1000)
        });
        stacks.collect()
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_sum_is_exact_with_room_and_keeps_its_weight_and_bound_without(
            parts in vec(vec(("[a-h](;[a-e]){1,5}", 1..9u64), 0..40), 1..5),
            max_bytes in 1000..9000usize,
        ) {
            let mut expected = BTreeMap::<String, u64>::new();
            let [mut roomy, mut tight] = [usize::MAX, max_bytes].map(SampleSum::new);
            for part in &parts {
                part.iter().for_each(|(it, ticks)| *expected.entry(it.clone()).or_default() += ticks);
                roomy.add(&samples(Span::default(), part));
                tight.add(&samples(Span::default(), part));
            }
            prop_assert!(tight.bytes < max_bytes + 2000);
            let (roomy, tight) = (roomy.finish(), tight.finish());
            prop_assert_eq!(roomy.cpu_ns(), tight.cpu_ns());
            prop_assert_eq!(folded(&roomy), expected);
        }
    }

    #[test]
    fn made_up_indices_lead_nowhere() {
        let frames = vec![NamedFrame::default()];
        let samples = Samples {
            frames,
            callers: vec![2, 1, 9],
            node_frames: vec![0, 7, 0],
            ..<_>::default()
        };
        assert_eq!([0, 1, 2, 3].map(|node| samples.path(node).len()), [1, 1, 1, 0]);
    }
}
