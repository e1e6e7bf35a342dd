//! The cgroups that the probes have met, by id.

use super::{
    cgroup::{Cgroup, Kind},
    searches::Searches,
};
use crate::model::{Limit, Question};
use foldhash::{HashMap, HashSet};
use observer_common::Origin;
use std::{collections::VecDeque, sync::Arc};

/// A rootless user's new cgroup is forgotten if no process has been seen in it by the time that the
/// user has made this many more. The probes have room for only 8,192 paths.
const MAX_CREATED: usize = 2048;

struct Entry {
    cgroup: Arc<Cgroup>,
    /// It was made while the observer ran.
    is_new: bool,
    first_process_ns: Option<u64>,
    /// The last round of garbage collection in which it was used.
    round: u32,
}

/// The cgroup that names a process.
pub struct Found {
    pub cgroup: Arc<Cgroup>,
    /// If it was made while the observer ran: when its first process was seen.
    pub new_since_ns: Option<u64>,
    /// False while its path, or its container's name, is on its way.
    pub is_final: bool,
}

pub struct Cgroups {
    pub searches: Searches,
    by_id: HashMap<u64, Entry>,
    /// Those whose paths have been asked for.
    asked: HashSet<u64>,
    /// The latest that each rootless user has made since the last collection.
    created: HashMap<u32, VecDeque<u64>>,
    unknown: Arc<Cgroup>,
    round: u32,
    /// How many were met since the last collection.
    pub growth: usize,
    /// Since then, a path was wanted for which the probes had had no room.
    pub lacked_path: bool,
}

impl Cgroups {
    pub fn new() -> Self {
        let unknown = Arc::new(Cgroup { owner_end: 0, ..Cgroup::parse("/unknown") });
        let (searches, by_id, asked, created, round, growth, lacked_path) = Default::default();
        Self { searches, by_id, asked, created, unknown, round, growth, lacked_path }
    }

    /// Asks for the paths of those of `ids` that are unknown.
    pub fn meet(&mut self, ids: &[u64], questions: &mut VecDeque<Question>) {
        for &id in ids {
            if id != 0 && !self.by_id.contains_key(&id) && self.asked.insert(id) {
                questions.push_back(Question::CgroupPath(id));
            }
        }
    }

    pub fn answer(&mut self, id: u64, path: Option<&str>) {
        self.asked.remove(&id);
        if let Some(path) = path {
            self.insert(id, path);
        }
    }

    fn insert(&mut self, id: u64, path: &str) -> &mut Entry {
        let entry = self.by_id.entry(id).or_insert_with(|| {
            self.growth += 1;
            let cgroup = Arc::new(Cgroup::parse(path));
            Entry { cgroup, is_new: false, first_process_ns: None, round: 0 }
        });
        entry.round = self.round;
        entry
    }

    /// Starts the search for a new container's name at once, since its files may not last.
    pub fn add_new(
        &mut self,
        id: u64,
        path: &str,
        now_ns: u64,
        questions: &mut VecDeque<Question>,
    ) -> Arc<Cgroup> {
        let entry = self.insert(id, path);
        entry.is_new = true;
        let cgroup = entry.cgroup.clone();
        self.searches.of(&cgroup, true, now_ns);
        if let Some(user) = cgroup.rootless_user() {
            questions.extend(self.limit_created(user, id).map(Question::ForgetCgroup));
        }
        cgroup
    }

    /// Returns the cgroup that had to make way for `newest`, if any.
    fn limit_created(&mut self, user: u32, newest: u64) -> Option<u64> {
        let created = self.created.entry(user).or_default();
        created.push_back(newest);
        let oldest = (created.len() > MAX_CREATED).then(|| created.pop_front())??;
        self.by_id.get(&oldest).filter(|entry| entry.first_process_ns.is_none())?;
        Limit::ContainerLookups.hit();
        self.by_id.remove(&oldest);
        Some(oldest)
    }

    pub fn find(&mut self, origin: &Origin, now_ns: u64) -> Found {
        let ids = origin.cgroups;
        let has_paths = !ids.iter().any(|id| self.asked.contains(id));
        let known = ids.map(|id| {
            let entry = self.by_id.get_mut(&id)?;
            entry.round = self.round;
            let first_process_ns = *entry.first_process_ns.get_or_insert(now_ns);
            Some((entry.cgroup.clone(), entry.is_new.then_some(first_process_ns)))
        });
        let lacks_unified = ids[0] != 0 && known[0].is_none();
        self.lacked_path |= has_paths && lacks_unified;
        // Only a container's path in v1 would have been preferred to the one that is missing.
        let may_name = |cgroup: &&Cgroup| !lacks_unified || cgroup.kind == Kind::Container;
        let candidates = known.each_ref().map(|it| it.as_ref().map(|it| &*it.0).filter(may_name));
        let chosen = Cgroup::choose(candidates);
        let Some((at, (cgroup, new_since_ns))) =
            chosen.and_then(|at| Some((at, known[at].clone()?)))
        else {
            return Found { cgroup: self.unknown.clone(), new_since_ns: None, is_final: has_paths };
        };

        let mut found = Found { cgroup, new_since_ns, is_final: has_paths };
        if let Some(search) = self.searches.of(&found.cgroup, new_since_ns.is_some(), now_ns) {
            if search.is_awaited() && origin.comm.starts_with(b"pause\0") {
                search.note_pause();
            }
            found.is_final &= !search.is_awaited();
            if found.cgroup.names != search.names {
                Arc::make_mut(&mut found.cgroup).names = search.names.clone();
                self.by_id.entry(ids[at]).and_modify(|entry| entry.cgroup = found.cgroup.clone());
            }
        }
        found
    }

    /// Keeps these through the next garbage collection.
    pub fn keep(&mut self, ids: [u64; 3]) {
        for id in ids {
            if let Some(entry) = self.by_id.get_mut(&id) {
                entry.round = self.round;
                self.searches.keep(&entry.cgroup);
            }
        }
    }

    /// Forgets what was neither used nor kept. The probes, which hold the paths of `stored`, forget
    /// it a round sooner, because a probe may have seen its entry just before that went.
    pub fn collect_garbage(&mut self, stored: &[u64], questions: &mut VecDeque<Question>) {
        self.meet(stored, questions);
        // An unknown one is new, and the record of its creation may still be in the ring.
        let is_idle = |id: &u64| self.by_id.get(id).is_some_and(|entry| entry.round != self.round);
        questions.extend(stored.iter().copied().filter(is_idle).map(Question::ForgetCgroup));
        self.by_id.retain(|_, entry| self.round - entry.round <= 1);
        self.searches.collect_garbage();
        self.created.clear();
        self.round += 1;
        (self.growth, self.lacked_path) = (0, false);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_container_in_v1_stands_in_for_a_path_that_found_no_room() {
        let name_with = |v1_path: &str| {
            let mut cgroups = Cgroups::new();
            cgroups.answer(2, Some(v1_path));
            cgroups.find(&Origin { cgroups: [1, 0, 2], ..Origin::default() }, 0).cgroup.name.clone()
        };
        assert_eq!(&*name_with("/system.slice/outer.service"), "unknown");
        assert_eq!(&*name_with("/lxc/mail"), "mail");
    }

    #[test]
    fn the_probes_keep_a_new_path_until_it_has_been_idle_for_a_round() {
        let mut cgroups = Cgroups::new();
        let forgets = [(); 3].map(|()| {
            let mut questions = VecDeque::new();
            cgroups.collect_garbage(&[7], &mut questions);
            if matches!(questions.front(), Some(Question::CgroupPath(7))) {
                cgroups.answer(7, Some("/a.service"));
            }
            questions.iter().any(|question| matches!(question, Question::ForgetCgroup(7)))
        });
        assert_eq!(forgets, [false, false, true]);
    }
}
