//! The searches for the names of containers and pods, which their runtimes may write late.

use super::cgroup::Cgroup;
use crate::model::{ContainerNames, ContainerQuery, Limit, Lookup, Question, SANDBOX, SECOND_NS};
use foldhash::HashMap;
use std::collections::VecDeque;

/// Credit waits this long for a new container's name, so that no series has the wrong one.
const NAME_WAIT_NS: u64 = 10 * SECOND_NS;
/// A pod's container is named by a link that the kubelet makes only once the container has started,
/// which on a busy node is long after its cgroup was made.
pub const POD_NAME_WAIT_NS: u64 = 30 * SECOND_NS;
const MIN_RETRY_NS: u64 = SECOND_NS / 100;
/// While credit waits. Later, lookups slow down to `MAX_RETRY_NS`.
const WAITING_RETRY_NS: u64 = SECOND_NS / 2;
const MAX_RETRY_NS: u64 = 60 * SECOND_NS;
const MAX_SEARCHES_OF_ROOT: usize = 8192;
const MAX_SEARCHES_OF_ONE_USER: usize = 512;
const MAX_SEARCHES_OF_ALL_USERS: usize = 4096;

/// One container or pod. It may have a cgroup in each hierarchy.
pub struct Search {
    query: ContainerQuery,
    rootless_user: Option<u32>,
    pub names: ContainerNames,
    began_ns: u64,
    /// Until then, credit waits.
    wait_until_ns: Option<u64>,
    /// `None` while a lookup is under way, and once there is nothing more to find.
    retry_ns: Option<u64>,
    /// It was made while the observer ran.
    is_new: bool,
    /// For a new pod: none of its containers has been made yet.
    is_empty: bool,
    /// For a container: it was the first of its pod, as the pause container is.
    is_first: bool,
    has_run_pause: bool,
    /// The last round of garbage collection in which it was used.
    round: u32,
}

impl Search {
    pub fn is_awaited(&self) -> bool {
        self.wait_until_ns.is_some()
    }

    /// The pause container has no log, so no link will ever name it. But any other container may
    /// run a program of that name too, as placeholder pods do.
    pub fn note_pause(&mut self) {
        self.has_run_pause = true;
        if self.is_first && !self.names.pod_name.is_empty() {
            self.stop_waiting();
        }
    }

    fn stop_waiting(&mut self) {
        self.wait_until_ns = None;
        // Any other new container only has a link that is late.
        let is_sandbox = !self.is_new || self.is_first || self.has_run_pause;
        let names = &mut self.names;
        if is_sandbox && !names.pod_name.is_empty() && names.service.k8s_container.is_empty() {
            names.service.k8s_container = SANDBOX.into();
        }
    }
}

/// Counts the searches, so that no user's containers leave root's without one.
#[derive(Default)]
struct Quota {
    of_root: usize,
    of_users: usize,
    by_user: HashMap<u32, usize>,
}

impl Quota {
    /// Says whether there was room for one more.
    fn take(&mut self, rootless_user: Option<u32>) -> bool {
        let Some(user) = rootless_user else {
            self.of_root += 1;
            return self.of_root <= MAX_SEARCHES_OF_ROOT;
        };
        let fits = self.of_users < MAX_SEARCHES_OF_ALL_USERS
            && self.by_user.get(&user) < Some(&MAX_SEARCHES_OF_ONE_USER);
        if fits {
            self.of_users += 1;
            *self.by_user.entry(user).or_default() += 1;
        }
        fits
    }
}

#[derive(Default)]
pub struct Searches {
    /// By [`Cgroup::lookup_key`].
    by_key: HashMap<String, Search>,
    quota: Quota,
    round: u32,
    /// When a search next needs attention.
    due_ns: u64,
    is_waiting: bool,
}

impl Searches {
    /// The search for the name of `cgroup`, which starts now if it has not yet. `None` if there is
    /// nothing to look for, or no room.
    pub fn of(&mut self, cgroup: &Cgroup, is_new: bool, now_ns: u64) -> Option<&mut Search> {
        let key = cgroup.lookup_key()?;
        if !self.by_key.contains_key(key) {
            let rootless_user = cgroup.rootless_user();
            Limit::ContainerLookups.allows(self.quota.take(rootless_user)).then_some(())?;
            let pod = cgroup.pod.as_ref().and_then(|pod| self.by_key.get_mut(&pod.uid));
            let is_in_pod = cgroup.pod.as_ref().is_some_and(|pod| pod.container_id.is_some());
            let wait_ns = if is_in_pod { POD_NAME_WAIT_NS } else { NAME_WAIT_NS };
            let search = Search {
                query: cgroup.query()?,
                rootless_user,
                names: ContainerNames::default(),
                began_ns: now_ns,
                wait_until_ns: Some(now_ns + wait_ns),
                retry_ns: Some(now_ns),
                is_new,
                is_empty: is_new,
                is_first: pod.is_some_and(|pod| std::mem::take(&mut pod.is_empty)),
                has_run_pause: false,
                round: 0,
            };
            self.by_key.insert(key.to_owned(), search);
            (self.due_ns, self.is_waiting) = (now_ns, true);
        }
        self.keep(cgroup)
    }

    /// Keeps the search for `cgroup`, if there is one, through the next garbage collection.
    pub fn keep(&mut self, cgroup: &Cgroup) -> Option<&mut Search> {
        let search = self.by_key.get_mut(cgroup.lookup_key()?)?;
        search.round = self.round;
        Some(search)
    }

    /// Says whether a name that may have been used has changed.
    pub fn answer(&mut self, key: &str, lookup: Lookup, now_ns: u64) -> bool {
        let Some(search) = self.by_key.get_mut(key) else { return false };
        let (was_awaited, before) = (search.is_awaited(), search.names.clone());
        match lookup {
            Lookup::Done(names) => (search.names, search.wait_until_ns) = (names, None),
            Lookup::NotYet(names) => {
                if !names.pod_name.is_empty() {
                    search.names = names;
                }
                if !was_awaited || !search.is_new {
                    search.stop_waiting();
                }
                let most_ns = if search.is_awaited() { WAITING_RETRY_NS } else { MAX_RETRY_NS };
                let delay_ns = ((now_ns - search.began_ns) / 2).clamp(MIN_RETRY_NS, most_ns);
                search.retry_ns = Some(now_ns + delay_ns);
            }
        }
        self.due_ns = now_ns;
        !was_awaited && search.names != before
    }

    /// The lookup could not be queued.
    pub fn retry_soon(&mut self, key: &str, now_ns: u64) {
        if let Some(search) = self.by_key.get_mut(key) {
            search.retry_ns = Some(now_ns + MIN_RETRY_NS);
            self.due_ns = self.due_ns.min(now_ns + MIN_RETRY_NS);
        }
    }

    /// Asks for the lookups that are due, and ends the waits that have lasted long enough.
    pub fn advance(&mut self, now_ns: u64, questions: &mut VecDeque<Question>) {
        if now_ns < self.due_ns {
            return;
        }
        (self.due_ns, self.is_waiting) = (u64::MAX, false);
        for (key, search) in &mut self.by_key {
            if search.retry_ns.take_if(|at| *at <= now_ns).is_some() {
                let (query, rootless_user) = (search.query.clone(), search.rootless_user);
                let key = key.clone();
                questions.push_back(Question::ContainerName { key, query, rootless_user });
            }
            if search.wait_until_ns.is_some_and(|at| at <= now_ns) {
                search.stop_waiting();
            }
            self.is_waiting |= search.is_awaited();
            self.due_ns =
                search.retry_ns.into_iter().chain(search.wait_until_ns).fold(self.due_ns, u64::min);
        }
    }

    /// Whether credit is waiting for any name.
    pub fn is_waiting(&self) -> bool {
        self.is_waiting
    }

    pub fn collect_garbage(&mut self) {
        // No credit waits for one that is idle, so it must not keep a new container from a search.
        let has_room = self.quota.of_root < MAX_SEARCHES_OF_ROOT / 2;
        self.by_key.retain(|_, it| self.round - it.round <= 1 || has_room && it.is_awaited());
        self.quota = Quota::default();
        self.by_key.values().for_each(|search| _ = self.quota.take(search.rootless_user));
        self.round += 1;
    }
}
