//! Writes the tree in Chrome's trace-event format, as one complete event for each process.
//!
//! A viewer draws a track for each `tid`, on which events must nest. A track for each process would
//! be unreadable, so processes share lanes: a child lies under its parent where it fits, and
//! otherwise takes a lane that is free. There are then about as many lanes as parallel jobs.

use super::{
    lists,
    tree::{Node, Tree},
};
use crate::{model::Waits, text};
use serde_json::json;
use std::{
    cmp::Reverse,
    collections::BinaryHeap,
    io::{self, Write},
    ops::Range,
};

/// In whole microseconds, so that no rounding in a viewer can make two events overlap.
fn span_us(tree: &Tree, node: &Node) -> Range<u64> {
    let start_ns = tree.offset_ns(node);
    start_ns / 1000..(start_ns + node.wall_ns) / 1000
}

/// The lane of each of the tree's nodes.
fn lanes(tree: &Tree) -> Vec<usize> {
    let end_us = |at: usize| span_us(tree, &tree.nodes[at]).end;
    let mut lanes: Vec<usize> = Vec::with_capacity(tree.nodes.len());
    // For each lane, the nodes that may still be open on it, outermost first.
    let mut stacks: Vec<Vec<usize>> = Vec::new();
    // Lanes, by when their outermost node ends; and those on which it has.
    let (mut busy, mut free) = (BinaryHeap::<Reverse<(u64, usize)>>::new(), BinaryHeap::new());
    for (at, node) in tree.nodes.iter().enumerate() {
        let span = span_us(tree, node);
        while let Some(&Reverse((_, lane))) =
            busy.peek().filter(|Reverse((end, _))| *end <= span.start)
        {
            busy.pop();
            stacks[lane].clear();
            free.push(Reverse(lane));
        }
        let under_parent = node.parent.filter(|&parent| {
            let stack = &mut stacks[lanes[parent]];
            while stack.pop_if(|open| end_us(*open) <= span.start).is_some() {}
            stack.last() == Some(&parent) && span.end <= end_us(parent)
        });
        let lane = under_parent.map(|parent| lanes[parent]).unwrap_or_else(|| {
            let Reverse(lane) = free.pop().unwrap_or(Reverse(stacks.len()));
            stacks.resize_with(stacks.len().max(lane + 1), Vec::new);
            busy.push(Reverse((span.end, lane)));
            lane
        });
        stacks[lane].push(at);
        lanes.push(lane);
    }
    lanes
}

pub fn write(tree: &Tree, waits: Waits, output: &mut impl Write) -> io::Result<()> {
    let (lanes, root) = (lanes(tree), tree.nodes.first());
    let pid = root.map_or(0, |root| root.pid);
    // Perfetto takes the thread whose id is the pid for the main one, and thread 0 for idle time.
    let tid = |lane: usize| pid as usize + lane;
    let name = root.map_or("", |root| &root.command);
    let process = json!({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}});
    write!(output, "{{\"displayTimeUnit\":\"ms\",\"traceEvents\":[\n{}", text::json(&process))?;
    for lane in 0..lanes.iter().max().map_or(0, |last| last + 1) {
        let args = json!({"name": format!("lane {}", lane + 1)});
        let thread =
            json!({"ph": "M", "name": "thread_name", "pid": pid, "tid": tid(lane), "args": args});
        write!(output, ",\n{}", text::json(&thread))?;
    }
    for (node, lane) in tree.nodes.iter().zip(lanes) {
        let (span, args) = (span_us(tree, node), lists::object(tree, node, waits));
        let failure =
            node.exit.filter(|exit| exit.failed()).map(|exit| format!(" ({})", exit.describe()));
        let event = json!({
            "ph": "X",
            "name": format!("{}{}", node.command, failure.unwrap_or_default()),
            "pid": pid,
            "tid": tid(lane),
            "ts": span.start,
            "dur": span.end - span.start,
            "args": args,
        });
        write!(output, ",\n{}", text::json(&event))?;
    }
    writeln!(output, "\n]}}")
}

#[cfg(test)]
mod tests {
    use super::{super::tree::tests::tree, *};
    use proptest::prelude::*;

    #[test]
    fn two_jobs_at_a_time_take_two_lanes() {
        let jobs = (0..50).map(|job| (job + 2, 1, u64::from(job + 1) * 5000, 9000, 0));
        let lanes = lanes(&tree(jobs.chain([(1, 0, 0, 900_000, 0)])));
        assert_eq!(lanes.into_iter().max(), Some(1));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn what_overlaps_in_a_lane_lies_within_an_ancestor(
            processes in prop::collection::vec((0..12u32, 0..12u32, 0..40_000u64, 0..30_000u64, Just(0)), 0..40),
        ) {
            let tree = tree(processes);
            let placed: Vec<_> = tree.nodes.iter().zip(lanes(&tree)).collect();
            for (at, (inner, lane)) in placed.iter().enumerate() {
                for (outer, _) in placed[..at].iter().filter(|(_, other)| other == lane) {
                    let [outer_us, inner_us] = [outer, inner].map(|node| span_us(&tree, node));
                    let is_ancestor = tree.ancestors(inner).any(|node| std::ptr::eq(node, *outer));
                    prop_assert!(outer_us.end <= inner_us.start || is_ancestor && inner_us.end <= outer_us.end);
                }
            }
        }
    }
}
