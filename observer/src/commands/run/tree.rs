//! The single processes of a run, each with its parent.

use crate::{
    export::mask::masked,
    model::{Accounts, Exit, Labels, Process, ProcessRow},
};
use foldhash::HashMap;
use std::{cmp::Reverse, sync::Arc};

/// Processes in each list.
const LISTED: usize = 10;
/// Past this much, the less telling half of the processes is dropped.
const MAX_BYTES: usize = 128 << 20;

pub struct Node {
    pub command: Box<str>,
    /// NUL-separated, and kept only on request.
    args: Option<Arc<[u8]>>,
    pub pid: u32,
    pub ppid: u32,
    pub start_ns: u64,
    pub wall_ns: u64,
    pub cpu_ns: u64,
    pub cpu_wait_ns: u64,
    pub io_wait_ns: u64,
    /// `None` if it is still running.
    pub exit: Option<Exit>,
    /// Its place in the tree's `nodes`.
    pub parent: Option<usize>,
    /// The part of `wall_ns` in which it was not just waiting for its children.
    pub own_ns: u64,
}

impl Node {
    pub fn end_ns(&self) -> u64 {
        self.start_ns + self.wall_ns
    }

    pub fn masked_args(&self) -> Option<Vec<String>> {
        self.args.as_deref().map(masked).filter(|args| !args.is_empty())
    }

    fn has_failed(&self) -> bool {
        self.exit.is_some_and(|exit| exit.failed())
    }

    fn bytes(&self) -> usize {
        size_of::<Self>() + self.command.len() + self.args.as_ref().map_or(0, |args| args.len())
    }
}

pub struct Collector {
    keeps_args: bool,
    nodes: Vec<Node>,
    bytes: usize,
    max_bytes: usize,
}

impl Collector {
    pub fn new(keeps_args: bool) -> Self {
        Self { keeps_args, nodes: Vec::new(), bytes: 0, max_bytes: MAX_BYTES }
    }

    pub fn add_row(&mut self, ProcessRow { process, identity, args, .. }: &ProcessRow) {
        self.add(process, &identity.labels, self.keeps_args.then(|| args.clone()));
    }

    fn add(&mut self, process: &Process, labels: &Labels, args: Option<Arc<[u8]>>) {
        let Process { pid, ppid, start_ns, usage, exit, .. } = *process;
        let node = Node {
            command: labels.command().into(),
            args,
            pid,
            ppid,
            start_ns,
            wall_ns: usage.real_ns,
            cpu_ns: usage.cpu_ns(),
            cpu_wait_ns: usage.cpu_wait_ns,
            io_wait_ns: usage.io_wait_ns,
            exit,
            parent: None,
            own_ns: 0,
        };
        self.bytes += node.bytes();
        self.nodes.push(node);
        if self.bytes > self.max_bytes {
            // The latest failures first, and then the longest.
            self.nodes.sort_unstable_by_key(|node| Reverse((node.has_failed(), node.end_ns())));
            let listed_failures =
                self.nodes.iter().take(LISTED).filter(|it| it.has_failed()).count();
            self.nodes[listed_failures..].sort_unstable_by_key(|node| Reverse(node.wall_ns));
            self.nodes.truncate(self.nodes.len() / 2);
            self.bytes = self.nodes.iter().map(Node::bytes).sum();
        }
    }

    /// `accounts` are the last, with the processes that are still running.
    pub fn into_tree(mut self, accounts: &Accounts) -> Tree {
        accounts.processes.iter().for_each(|row| self.add_row(row));
        let mut nodes = self.nodes;
        nodes.sort_unstable_by_key(|node| node.start_ns);
        // Pids are reused, so a parent is the latest process with its pid.
        let mut latest = HashMap::<u32, usize>::default();
        // For each process: until when some child of its has been alive.
        let mut covered_until_ns = vec![0; nodes.len()];
        for at in 0..nodes.len() {
            let (start_ns, end_ns) = (nodes[at].start_ns, nodes[at].end_ns());
            let parent = latest.get(&nodes[at].ppid).copied();
            let parent = parent.filter(|parent| nodes[*parent].end_ns() >= start_ns);
            (nodes[at].parent, nodes[at].own_ns) = (parent, nodes[at].wall_ns);
            latest.insert(nodes[at].pid, at);
            if let Some(parent) = parent {
                let (end_ns, until_ns) =
                    (end_ns.min(nodes[parent].end_ns()), &mut covered_until_ns[parent]);
                nodes[parent].own_ns -= end_ns.saturating_sub(start_ns.max(*until_ns));
                *until_ns = end_ns.max(*until_ns);
            }
        }
        // A parent may work while its child lives.
        nodes
            .iter_mut()
            .for_each(|node| node.own_ns = node.own_ns.max(node.cpu_ns.min(node.wall_ns)));

        let rows = accounts.commands.iter();
        let all: u64 = rows.clone().map(|row| row.totals.exit_count() + row.running).sum();
        let failures = rows.map(|row| row.totals.failures()).sum();
        Tree { missing: all.saturating_sub(nodes.len() as u64), failures, nodes }
    }
}

pub struct Tree {
    /// In the order in which they started.
    pub nodes: Vec<Node>,
    /// Processes that are in the totals, but not here.
    pub missing: u64,
    /// With those that are missing.
    pub failures: u64,
}

impl Tree {
    pub fn longest(&self) -> Vec<&Node> {
        let mut nodes: Vec<&Node> = self.nodes.iter().collect();
        nodes.sort_by_key(|node| Reverse(node.own_ns));
        nodes.truncate(LISTED);
        nodes
    }

    /// In the order in which they ended. The last failures are the ones that stop a build.
    pub fn last_failed(&self) -> Vec<&Node> {
        let mut nodes: Vec<&Node> = self.nodes.iter().filter(|node| node.has_failed()).collect();
        nodes.sort_by_key(|node| node.end_ns());
        nodes.split_off(nodes.len().saturating_sub(LISTED))
    }

    /// Its parent first.
    pub fn ancestors<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = &'a Node> {
        std::iter::successors(Some(node), |node| Some(&self.nodes[node.parent?])).skip(1)
    }

    /// How long after the first process it started.
    pub fn offset_ns(&self, node: &Node) -> u64 {
        node.start_ns - self.nodes.first().map_or(0, |first| first.start_ns)
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use crate::model::Totals;

    /// Each process is its pid, its parent's, its start, its lifetime and its status.
    fn collect(
        collector: &mut Collector,
        processes: impl IntoIterator<Item = (u32, u32, u64, u64, u16)>,
    ) {
        for (pid, ppid, start_ns, real_ns, status) in processes {
            let usage = Totals { real_ns, ..Totals::default() };
            let exit = Some(Exit { time_ns: start_ns + real_ns, status, oom: false });
            let process = Process { pid, ppid, start_ns, usage, exit, ..Process::default() };
            collector.add(&process, &Labels::default(), None);
        }
    }

    pub fn tree(processes: impl IntoIterator<Item = (u32, u32, u64, u64, u16)>) -> Tree {
        let mut collector = Collector::new(false);
        collect(&mut collector, processes);
        collector.into_tree(&Accounts::default())
    }

    #[test]
    fn own_time_leaves_out_the_children_and_a_reused_pid_has_its_own() {
        let tree = tree([
            (1, 0, 0, 100, 0),
            (2, 1, 10, 30, 0),
            (3, 1, 20, 30, 0),
            (2, 1, 60, 20, 0),
            // An orphan.
            (4, 2, 70, 500, 0),
        ]);
        let found: Vec<_> = tree.nodes.iter().map(|node| (node.parent, node.own_ns)).collect();
        assert_eq!(
            found,
            [(None, 40), (Some(0), 30), (Some(0), 30), (Some(0), 10), (Some(3), 500)]
        );
    }

    #[test]
    fn past_its_size_it_keeps_the_longest_and_the_last_failures() {
        let mut collector =
            Collector { max_bytes: 100 * size_of::<Node>(), ..Collector::new(false) };
        collect(&mut collector, [(1, 0, 0, 900, 0), (2, 0, 1, 1, 256)]);
        collect(&mut collector, (3..5000).map(|pid| (pid, 0, pid.into(), 5, 0)));
        let tree = collector.into_tree(&Accounts::default());
        assert!(tree.nodes.len() <= 100);
        assert_eq!((tree.longest()[0].pid, tree.last_failed()[0].pid), (1, 2));
    }
}
