//! The cgroups that the probes have met, with the names of their containers and pods.

use super::lookups::Lookups;
use crate::{
    attribute::{Metadata, Place},
    limits::Limit,
    model::SECOND_NS,
    probe::Probes,
    workload::{Lookup, SANDBOX},
};
use foldhash::HashMap;
use std::{collections::VecDeque, sync::Arc};

/// Credit waits this long for a new container's name, so that no series has the wrong one.
const NAME_WAIT_NS: u64 = 10 * SECOND_NS;
const MIN_RETRY_NS: u64 = SECOND_NS / 100;
/// While credit waits. Later, lookups slow down to `MAX_RETRY_NS`.
const WAITING_RETRY_NS: u64 = SECOND_NS / 2;
const MAX_RETRY_NS: u64 = 60 * SECOND_NS;
/// Searches for root's containers, for those of one rootless user, and for those of all such users.
const MAX_SEARCHES: (usize, usize, usize) = (8192, 512, 4096);
/// A rootless user's new cgroup is forgotten if no process has been seen in it by the time that the
/// user has made this many more. The probes have room for only 8,192 paths.
const MAX_BIRTHS: usize = 2048;

struct Cgroup {
    place: Arc<Place>,
    /// It was made while the observer ran.
    is_new: bool,
    has_had_process: bool,
    epoch: u32,
}

/// The search for the name of a container or pod, which has a cgroup in each hierarchy.
struct Search {
    place: Arc<Place>,
    metadata: Metadata,
    began_ns: u64,
    /// Until then, credit waits.
    wait_until_ns: Option<u64>,
    /// `None` while a lookup is under way, and once there is nothing more to find.
    retry_ns: Option<u64>,
    is_new: bool,
    /// For a new pod: none of its containers has been made yet.
    is_empty: bool,
    /// For a container: it was the first of its pod, as the pause container is.
    is_first: bool,
    has_paused: bool,
    epoch: u32,
}

/// Counts the searches, so that no user's containers leave root's without one.
#[derive(Default)]
struct Quota {
    of_root: usize,
    of_users: usize,
    by_user: HashMap<u32, usize>,
}

impl Quota {
    /// Says whether there was room for a search for `place`.
    fn take(&mut self, place: &Place) -> bool {
        let (most_of_root, most_of_one, most_of_users) = MAX_SEARCHES;
        let Some(user) = place.rootless_user() else {
            self.of_root += 1;
            return self.of_root <= most_of_root;
        };
        let fits = self.of_users < most_of_users && self.by_user.get(&user) < Some(&most_of_one);
        if fits {
            self.of_users += 1;
            *self.by_user.entry(user).or_default() += 1;
        }
        fits
    }
}

pub struct Places {
    cgroups: HashMap<u64, Cgroup>,
    searches: HashMap<String, Search>,
    quota: Quota,
    /// The latest cgroups that each rootless user has made since the last collection.
    births: HashMap<u32, VecDeque<u64>>,
    lookups: Lookups,
    unknown: Arc<Place>,
    epoch: u32,
    /// When a search next needs attention.
    due_ns: u64,
    waiting: bool,
    /// Cgroups met since the last collection.
    pub growth: usize,
    /// Since then, a cgroup's path was wanted, and the probes had had no room for it.
    pub lacked_path: bool,
}

fn search_key(place: &Place) -> Option<&str> {
    let in_pod = place.pod.as_ref().map(|pod| pod.container_id.as_ref().unwrap_or(&pod.uid));
    let key = in_pod.or(place.container.as_ref().map(|container| &container.id));
    key.map(String::as_str).filter(|_| place.wants_metadata())
}

impl Places {
    pub fn new(lookups: Lookups) -> Self {
        let unknown = Arc::new(Place { owner_end: 0, ..Place::parse("/unknown") });
        let (cgroups, searches, births) = Default::default();
        Self {
            cgroups,
            searches,
            quota: Quota::default(),
            births,
            lookups,
            unknown,
            epoch: 0,
            due_ns: u64::MAX,
            waiting: false,
            growth: 0,
            lacked_path: false,
        }
    }

    fn cgroup(&mut self, id: u64, probes: &Probes) -> Option<&mut Cgroup> {
        if id != 0 && !self.cgroups.contains_key(&id) {
            let place = Arc::new(Place::parse(&probes.cgroup_path(id)?));
            self.cgroups
                .insert(id, Cgroup { place, is_new: false, has_had_process: false, epoch: 0 });
            self.growth += 1;
        }
        let cgroup = self.cgroups.get_mut(&id)?;
        cgroup.epoch = self.epoch;
        Some(cgroup)
    }

    /// Starts the search for a new container's name, whose files may not last.
    pub fn note_birth(&mut self, id: u64, probes: &mut Probes, now_ns: u64) -> Option<Arc<Place>> {
        let cgroup = self.cgroup(id, probes)?;
        cgroup.is_new = true;
        let place = cgroup.place.clone();
        self.search(&place, true, now_ns);
        if let Some(user) = place.rootless_user() {
            self.limit_births(user, id, probes);
        }
        Some(place)
    }

    fn limit_births(&mut self, user: u32, newest: u64, probes: &mut Probes) {
        let births = self.births.entry(user).or_default();
        births.push_back(newest);
        if births.len() > MAX_BIRTHS
            && let Some(oldest) = births.pop_front()
            && self.cgroups.get(&oldest).is_some_and(|cgroup| !cgroup.has_had_process)
        {
            Limit::ContainerLookups.hit();
            self.cgroups.remove(&oldest);
            probes.forget_cgroup(oldest);
        }
    }

    fn search(&mut self, place: &Arc<Place>, is_new: bool, now_ns: u64) -> Option<&mut Search> {
        let key = search_key(place)?;
        if !self.searches.contains_key(key) {
            Limit::ContainerLookups.allows(self.quota.take(place)).then_some(())?;
            let pod = place.pod.as_ref().and_then(|pod| self.searches.get_mut(&pod.uid));
            let is_first = pod.is_some_and(|pod| std::mem::take(&mut pod.is_empty));
            let search = Search {
                place: place.clone(),
                metadata: Metadata::default(),
                began_ns: now_ns,
                wait_until_ns: Some(now_ns + NAME_WAIT_NS),
                retry_ns: Some(now_ns),
                is_new,
                is_empty: is_new,
                is_first,
                has_paused: false,
                epoch: 0,
            };
            self.searches.insert(key.to_owned(), search);
            (self.due_ns, self.waiting) = (now_ns, true);
        }
        let search = self.searches.get_mut(key)?;
        search.epoch = self.epoch;
        Some(search)
    }

    /// The place of a process in `cgroups`, whether it is new, and whether its name is settled.
    pub fn find(
        &mut self,
        cgroups: [u64; 3],
        probes: &Probes,
        now_ns: u64,
    ) -> (Arc<Place>, bool, bool) {
        let found = cgroups.map(|id| {
            let cgroup = self.cgroup(id, probes)?;
            cgroup.has_had_process = true;
            Some((cgroup.place.clone(), cgroup.is_new))
        });
        self.lacked_path |= cgroups[0] != 0 && found[0].is_none();
        let chosen =
            Place::choose(found.each_ref().map(|found| found.as_ref().map(|found| &*found.0)));
        let Some((at, (mut place, is_new))) = chosen.and_then(|at| Some((at, found[at].clone()?)))
        else {
            return (self.unknown.clone(), false, true);
        };
        let Some(search) = self.search(&place, is_new, now_ns) else {
            return (place, is_new, true);
        };
        let settled = search.wait_until_ns.is_none();
        if place.metadata != search.metadata {
            Arc::make_mut(&mut place).metadata = search.metadata.clone();
            self.cgroups.entry(cgroups[at]).and_modify(|cgroup| cgroup.place = place.clone());
        }
        (place, is_new, settled)
    }

    /// The pause container has no log, so no link will ever name it. But any other container may
    /// run a program of that name too, as placeholder pods do.
    pub fn note_pause(&mut self, place: &Place) {
        let search = search_key(place).and_then(|key| self.searches.get_mut(key));
        let Some(search) = search else { return };
        search.has_paused = true;
        if search.is_first && !search.metadata.pod_name.is_empty() {
            search.give_up_waiting();
        }
    }

    /// Says whether a name that has been used has changed.
    pub fn answer(&mut self, key: &str, lookup: Lookup, now_ns: u64) -> bool {
        let Some(search) = self.searches.get_mut(key) else { return false };
        let (was_settled, before) = (search.wait_until_ns.is_none(), search.metadata.clone());
        match lookup {
            Lookup::Done(metadata) => (search.metadata, search.wait_until_ns) = (metadata, None),
            Lookup::NotYet(metadata) => {
                if !metadata.pod_name.is_empty() {
                    search.metadata = metadata;
                }
                if was_settled || !search.is_new {
                    search.give_up_waiting();
                }
                let most_ns = search.wait_until_ns.map_or(MAX_RETRY_NS, |_| WAITING_RETRY_NS);
                let delay_ns = ((now_ns - search.began_ns) / 2).clamp(MIN_RETRY_NS, most_ns);
                search.retry_ns = Some(now_ns + delay_ns);
            }
        }
        self.due_ns = now_ns;
        was_settled && search.metadata != before
    }

    /// Sends the lookups that are due, and ends waits that have lasted long enough.
    pub fn maintain(&mut self, now_ns: u64) {
        if now_ns < self.due_ns {
            return;
        }
        (self.due_ns, self.waiting) = (u64::MAX, false);
        for (key, search) in &mut self.searches {
            if search.retry_ns.is_some_and(|at| at <= now_ns) {
                let is_asked = self.lookups.ask(key, &search.place);
                search.retry_ns = (!is_asked).then_some(now_ns + MIN_RETRY_NS);
            }
            if search.wait_until_ns.is_some_and(|at| at <= now_ns) {
                search.give_up_waiting();
            }
            self.waiting |= search.wait_until_ns.is_some();
            self.due_ns =
                search.retry_ns.into_iter().chain(search.wait_until_ns).fold(self.due_ns, u64::min);
        }
    }

    pub fn is_waiting(&self) -> bool {
        self.waiting
    }

    pub fn keep(&mut self, cgroups: [u64; 3]) {
        for id in cgroups {
            if let Some(cgroup) = self.cgroups.get_mut(&id) {
                cgroup.epoch = self.epoch;
                if let Some(search) =
                    search_key(&cgroup.place).and_then(|key| self.searches.get_mut(key))
                {
                    search.epoch = self.epoch;
                }
            }
        }
    }

    /// Forgets what was not used or kept: first in the kernel, and a round later here, because a
    /// probe may have seen the kernel's entry just before it went.
    pub fn collect_garbage(&mut self, probes: &mut Probes) {
        let epoch = self.epoch;
        for id in probes.cgroup_ids() {
            let in_use = match self.cgroups.get(&id) {
                Some(cgroup) => cgroup.epoch == epoch,
                None => self.cgroup(id, probes).is_some(),
            };
            if !in_use {
                probes.forget_cgroup(id);
            }
        }
        self.cgroups.retain(|_, cgroup| epoch - cgroup.epoch <= 1);
        self.searches
            .retain(|_, search| epoch - search.epoch <= 1 || search.wait_until_ns.is_some());
        self.quota = Quota::default();
        self.searches.values().for_each(|search| _ = self.quota.take(&search.place));
        self.births.clear();
        self.epoch += 1;
        (self.growth, self.lacked_path) = (0, false);
    }
}

impl Search {
    fn give_up_waiting(&mut self) {
        self.wait_until_ns = None;
        // Any other new container only has a link that is late.
        let is_sandbox = !self.is_new || self.is_first || self.has_paused;
        let metadata = &mut self.metadata;
        if is_sandbox && !metadata.pod_name.is_empty() && metadata.service.k8s_container.is_empty()
        {
            metadata.service.k8s_container = SANDBOX.into();
        }
    }
}
