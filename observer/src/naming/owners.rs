//! Decides which cgroups' pressure and quotas are to be watched, and for which service.

use super::namer::{Namer, Pending};
use crate::model::{Limit, Question, Service};
use foldhash::{HashMap, HashSet};
use observer_common::Origin;

const MAX_WAITING: usize = 1024;
const MAX_REVIEWED: usize = 65_536;

/// As in an [`Origin`]. Under cgroup v1, the first alone does not tell cgroups apart.
type CgroupIds = [u64; 3];

#[derive(Default)]
pub struct Owners {
    /// The owner that the worker was last told of.
    announced: HashMap<CgroupIds, Service>,
    /// The cgroups and contexts that have been looked at under the names of `generation`. Each
    /// context counts, because a plain cgroup belongs to the unit that started its processes.
    reviewed: HashSet<(CgroupIds, u64)>,
    generation: u64,
    /// Execs in cgroups that have no owner yet.
    waiting: Vec<Origin>,
}

impl Owners {
    /// A new cgroup cannot wait for its first credit, since it may be gone by then.
    pub fn note_exec(&mut self, origin: &Origin) {
        if !self.announced.contains_key(&origin.cgroups)
            && self.waiting.iter().all(|known| known.cgroups != origin.cgroups)
            && Limit::PressureQueue.allows(self.waiting.len() < MAX_WAITING)
        {
            self.waiting.push(*origin);
        }
    }

    /// Reviews the execs whose names have come.
    pub fn advance(&mut self, namer: &mut Namer) {
        let mut waiting = std::mem::take(&mut self.waiting);
        waiting.retain(|origin| self.review(origin, namer).is_err());
        self.waiting = waiting;
    }

    /// Asks for the cgroup of `origin` to be watched, if its owner is new.
    pub fn review(&mut self, origin: &Origin, namer: &mut Namer) -> Result<(), Pending> {
        if self.generation != namer.generation() || self.reviewed.len() >= MAX_REVIEWED {
            self.reviewed.clear();
            self.generation = namer.generation();
        }
        let cgroup = origin.cgroups;
        if cgroup == [0; 3] || self.reviewed.contains(&(cgroup, origin.context)) {
            return Ok(());
        }
        let owner = namer.cgroup_owner(origin)?;
        self.reviewed.insert((cgroup, origin.context));
        if let Some(owner) = owner.filter(|it| self.announced.get(&cgroup) != Some(&it.service)) {
            self.announced.insert(cgroup, owner.service.clone());
            namer.questions.push_back(Question::WatchCgroup(cgroup, owner.into()));
        }
        Ok(())
    }

    /// The worker was not told after all. It is told again after the next garbage collection, or
    /// the next new command there.
    pub fn take_refusal(&mut self, cgroup: CgroupIds) {
        self.announced.remove(&cgroup);
    }

    /// Forgets all. The cgroups that are still in use are announced again.
    pub fn collect_garbage(&mut self) {
        (self.announced, self.reviewed) = Default::default();
    }
}
