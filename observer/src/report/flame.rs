//! A flamegraph of plain HTML, since the page may have no script.

use crate::{
    analysis::services::name_of,
    model::{Labels, Name, Samples, Span},
    text::{self, printable},
};
use foldhash::HashMap;
use maud::{Markup, html};
use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

/// Narrower or deeper boxes are left out.
const LEAST_SHARE: f64 = 0.004;
const MAX_DEPTH: usize = 60;
const HOTTEST: usize = 10;

struct Block {
    name: Name,
    depth: usize,
    /// Of the whole width.
    left: f64,
    share: f64,
}

pub struct Flame {
    pub span: Span,
    pub cpu_ns: u64,
    /// By their share of the culprit's time, or with none, of all.
    pub hottest: Vec<(Name, f64)>,
    /// The samples behind those shares.
    pub hottest_ticks: u64,
    blocks: Vec<Block>,
}

impl Flame {
    pub fn of(samples: &Samples, culprit: Option<&Labels>) -> Self {
        let (mut stacks, mut leaves) =
            (BTreeMap::<Vec<Name>, u64>::new(), HashMap::<_, u64>::default());
        for (labels, node, cpu_ns) in samples.stacks() {
            let names: Vec<&Name> =
                samples.path(node).into_iter().map(|at| &samples.frames[at].name).collect();
            let add = |sum_ns: &mut u64| *sum_ns = sum_ns.saturating_add(cpu_ns);
            if let Some(leaf) = names.last().filter(|_| culprit.is_none_or(|it| *it == **labels)) {
                add(leaves.entry(Arc::clone(leaf)).or_default());
            }
            let roots = [name_of(&labels.service), labels.command()].map(Name::from).into_iter();
            add(stacks
                .entry(roots.chain(names.into_iter().cloned()).take(MAX_DEPTH).collect())
                .or_default());
        }
        let mut leaves = Vec::from_iter(leaves);
        leaves.sort_unstable_by_key(|(name, cpu_ns)| (Reverse(*cpu_ns), name.clone()));
        let all_leaves_ns: f64 = leaves.iter().map(|(_, cpu_ns)| *cpu_ns as f64).sum();
        let hottest =
            leaves.into_iter().take(HOTTEST).map(|(name, ns)| (name, ns as f64 / all_leaves_ns));

        let (cpu_ns, mut blocks) = (samples.cpu_ns(), Vec::new());
        let stacks = stacks.into_iter().map(|(names, ns)| (names, ns as f64 / cpu_ns as f64));
        lay_out(&Vec::from_iter(stacks), (0, 0.0), &mut blocks);
        let hottest_ticks = (all_leaves_ns / samples.period_ns.max(1) as f64).round() as u64;
        Self { span: samples.span, cpu_ns, hottest: hottest.collect(), hottest_ticks, blocks }
    }

    /// The outermost frames are on top.
    pub fn markup(&self) -> Markup {
        let rows = self.blocks.iter().map(|block| block.depth + 1).max().unwrap_or(0);
        html! {
            div.flame style={ "--rows: " (rows) } {
                @for Block { name, depth, left, share } in &self.blocks {
                    @let hue = name.bytes().fold(0u32, |sum, byte| (sum * 31 + u32::from(byte)) % 47);
                    @let place = format!("--row: {depth}; left: {:.2}%; width: {:.2}%; --hue: {hue}", left * 100.0, share * 100.0);
                    @let time = text::duration((self.cpu_ns as f64 * share) as u64);
                    div style=(place) title=(format!("{}: {time}, {:.1}%", printable(name), share * 100.0)) { (printable(name)) }
                }
            }
        }
    }
}

/// `stacks` are in order, each with its share, and are the same down to `depth`.
fn lay_out(stacks: &[(Vec<Name>, f64)], (depth, mut left): (usize, f64), blocks: &mut Vec<Block>) {
    for same in stacks.chunk_by(|(one, _), (next, _)| one.get(depth) == next.get(depth)) {
        let share: f64 = same.iter().map(|(_, share)| share).sum();
        if let Some(name) = same[0].0.get(depth).filter(|_| share >= LEAST_SHARE) {
            blocks.push(Block { name: name.clone(), depth, left, share });
            lay_out(same, (depth + 1, left), blocks);
        }
        left += share;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::made_up;

    #[test]
    fn each_box_is_as_wide_as_its_time_and_lies_under_its_caller() {
        let samples =
            made_up::samples(Span::default(), &[("a;main;f", 2), ("a;main", 1), ("b;g", 1)]);
        let flame = Flame::of(&samples, Some(&samples.labels[0]));
        let blocks: Vec<_> =
            flame.blocks.iter().map(|it| (&*it.name, it.depth, it.left, it.share)).collect();
        let expected = [
            ("a", 1, 0.0, 0.75),
            ("main", 2, 0.0, 0.75),
            ("f", 3, 0.25, 0.5),
            ("b", 1, 0.75, 0.25),
            ("g", 2, 0.75, 0.25),
        ];
        assert_eq!(blocks[1..], expected);
        assert_eq!(flame.hottest, [("f".into(), 2.0 / 3.0), ("main".into(), 1.0 / 3.0)]);
    }
}
