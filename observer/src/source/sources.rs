//! Takes each of the core's questions to the source that can answer it.

use super::{
    Paths,
    cgroups::CgroupWorker,
    cmdlines::{Cmdlines, Wanted},
    containers::Lookups,
    delays::DelayAccounting,
    details::DetailsWorker,
    probe::{OverflowCollector, Probes},
};
use crate::model::{Deliver, Event, Question};
use observer_common::Key;
use std::sync::Arc;

/// None of its methods waits for a file.
pub struct Sources {
    pub probes: Probes,
    pub delays: Arc<DelayAccounting>,
    overflow: OverflowCollector,
    cmdlines: Cmdlines,
    containers: Lookups,
    cgroups: CgroupWorker,
    details: DetailsWorker,
}

impl Sources {
    pub fn new(
        probes: Probes,
        cgroups: CgroupWorker,
        delays: Arc<DelayAccounting>,
        paths: &Paths,
        deliver: Deliver,
    ) -> Self {
        Self {
            probes,
            delays,
            overflow: OverflowCollector::default(),
            cmdlines: Cmdlines::new(paths.procfs.clone(), deliver.clone()),
            containers: Lookups::new(&paths.rootfs, deliver.clone()),
            cgroups,
            details: DetailsWorker::new(paths.procfs.clone(), deliver),
        }
    }

    /// Returns the answer, if there is one at once. A worker delivers its own.
    pub fn ask(&mut self, question: Question) -> Option<Event> {
        let is_taken = match &question {
            &Question::CgroupPath(id) => {
                return Some(Event::CgroupPath { id, path: self.probes.cgroup_path(id) });
            }
            Question::StoredCgroups => {
                self.probes.begin_round();
                return Some(Event::StoredCgroups(self.probes.cgroup_ids()));
            }
            &Question::CommandLine { context, key, seen_ns } => {
                self.cmdlines.ask(Wanted::CommandLine { context }, key, seen_ns)
            }
            &Question::Title { key, seen_ns } => self.cmdlines.ask(Wanted::Title, key, seen_ns),
            &Question::WatchTitles(context) => {
                self.probes.watch_titles(context);
                true
            }
            Question::ContainerName { key, query, rootless_user } => {
                self.containers.ask(key, query, *rootless_user)
            }
            Question::Details { keys, seen_ns } => self.details.ask(keys.clone(), *seen_ns),
            &Question::ForgetCgroup(id) => {
                self.probes.forget_cgroup(id);
                true
            }
            Question::WatchCgroup(_, owner) => self.cgroups.watch(owner.clone()),
        };
        (!is_taken).then_some(Event::Refused(question))
    }

    /// Call it after each drain of the ring, before anything is named.
    pub fn collect_overflow(&mut self, urgent: bool) -> Vec<Event> {
        self.probes.flush_log();
        self.overflow.collect(&mut self.probes, urgent)
    }

    /// `exited` are the processes whose final reading is still to come.
    pub fn end_sweep(&mut self, began_ns: u64, exited: impl Iterator<Item = Key>) -> Event {
        let later = exited.filter_map(|key| Some((key, self.probes.later_runtime_ns(key)?)));
        let later_runtimes_ns = later.collect();
        self.overflow.remove_stale(&mut self.probes, began_ns);
        Event::SweepEnded { began_ns, later_runtimes_ns }
    }

    /// Replaces workers that are stuck.
    pub fn tend_workers(&mut self, now_ns: u64) {
        self.cmdlines.unstick(now_ns);
    }
}
