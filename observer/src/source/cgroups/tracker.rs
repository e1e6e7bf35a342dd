//! Knows which cgroups each service owns, and has their files read.

use super::{
    MAX_CGROUPS,
    pressure::{LastPressure, PressureSums},
    quotas::{LastThrottled, QuotaSums},
    stalls::LastStalls,
};
use crate::{
    model::{
        CgroupOwner, Fetches, Limit, PressureReport, SECOND_NS, SeriesLimits, Service,
        ServiceQuotas, StallShares,
    },
    source::{Paths, folder_of},
};
use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

/// A cgroup takes its unread counts with it, so a new one, which may go soon, is read often.
const YOUNG_NS: u64 = 30 * SECOND_NS;

#[derive(Default)]
pub struct CgroupReport {
    /// `None` if the kernel has no PSI.
    pub pressure: Option<PressureReport>,
    pub quotas: Vec<ServiceQuotas>,
    /// The CPU time that it took.
    pub cost_ns: u64,
}

#[derive(Default)]
struct Watched {
    service: Service,
    /// The first unit that was seen to fill a plain cgroup, and whether another has been.
    unit: Option<Service>,
    is_shared: bool,
    young_until_ns: u64,
    pressure: LastPressure,
    throttled: Option<LastThrottled>,
    stalls: LastStalls,
}

impl Watched {
    fn claim(&mut self, service: Service, by_path: Option<Service>) {
        let Some(by_path) = by_path else { return self.service = service };
        if service != by_path {
            self.is_shared |= *self.unit.get_or_insert_with(|| service.clone()) != service;
        }
        self.service = self.unit.clone().filter(|_| !self.is_shared).unwrap_or(by_path);
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Poll {
    /// Only the counters of new cgroups.
    Young,
    All,
}

/// A cgroup is known by its path from the root, which is taken to be the same in each hierarchy.
pub struct Tracker {
    /// The v2 hierarchy.
    tree: PathBuf,
    /// Those of `--cgroup`, or else the root.
    roots: Vec<PathBuf>,
    watched: BTreeMap<PathBuf, Watched>,
    pressure: PressureSums,
    quotas: QuotaSums,
    pub limits: SeriesLimits,
    pub fetches: Fetches,
}

impl Tracker {
    pub fn new(paths: &Paths, scope: &[PathBuf], limits: SeriesLimits) -> Self {
        let tree = paths.unified().unwrap_or_default();
        let from_root =
            |it: &PathBuf| Some(folder_of(&tree, it).strip_prefix(&tree).ok()?.to_owned());
        let roots = if scope.is_empty() {
            vec![PathBuf::new()]
        } else {
            scope.iter().filter_map(from_root).collect()
        };
        Self {
            pressure: PressureSums::new(paths, &roots),
            quotas: QuotaSums::new(paths, &roots),
            tree,
            roots,
            watched: BTreeMap::new(),
            limits,
            fetches: Fetches::default(),
        }
    }

    fn exists(&self, cgroup: &Path) -> bool {
        self.pressure.has(cgroup) || self.quotas.has(cgroup)
    }

    pub fn watch(&mut self, owner: CgroupOwner) {
        let [whole, owned_part] = [&*owner.path, &owner.path[..owner.owned_len]]
            .map(|path| Path::new(path.trim_start_matches('/')));
        // A cgroup above the scope also holds what is not to be observed.
        let root = self.roots.iter().filter(|root| whole.starts_with(root)).min();
        let cgroup =
            root.filter(|root| root.starts_with(owned_part)).map_or(owned_part, |it| it).to_owned();
        if !self.watched.contains_key(&cgroup) {
            if !self.exists(&cgroup)
                || !Limit::PressureCgroups.allows(self.watched.len() < MAX_CGROUPS)
            {
                return;
            }
            // After a reload, some of its past may have been counted through a descendant.
            let after = self.watched.range(cgroup.clone()..);
            let mut below = after.take_while(|(next, _)| next.starts_with(&cgroup));
            let is_counted = below.any(|(_, below)| below.pressure.is_counted);
            let pressure = self.pressure.begin(&cgroup, owner.new_since_ns.is_some(), is_counted);
            self.watched.insert(cgroup.clone(), Watched { pressure, ..Watched::default() });
        }
        let watched = self.watched.entry(cgroup).or_default();
        watched.claim(owner.service, owner.by_path);
        let young_until_ns = owner.new_since_ns.map_or(0, |since_ns| since_ns + YOUNG_NS);
        watched.young_until_ns = watched.young_until_ns.max(young_until_ns);
    }

    /// Reads the new cgroups, and says whether there are any.
    pub fn poll_young(&mut self, now_ns: u64) -> bool {
        self.poll(Poll::Young, now_ns);
        self.watched.values().any(|watched| watched.young_until_ns > now_ns)
    }

    fn poll(&mut self, poll: Poll, now_ns: u64) {
        let wanted =
            self.watched.iter().filter(|(_, it)| poll == Poll::All || it.young_until_ns > now_ns);
        for cgroup in wanted.map(|(cgroup, _)| cgroup.clone()).collect::<Vec<_>>() {
            if !self.exists(&cgroup) {
                self.watched.remove(&cgroup);
                continue;
            }
            // A cgroup's pressure, memory and limits cover its descendants. Its throttling does not.
            let service = &self.watched[&cgroup].service;
            let mut above = cgroup.ancestors().skip(1).filter_map(|above| self.watched.get(above));
            let is_covered = above.any(|above| above.service == *service);
            let Some(Watched { service, pressure, throttled, .. }) = self.watched.get_mut(&cgroup)
            else {
                continue;
            };
            let max = self.limits.max;
            self.pressure.add((&cgroup, pressure), (!is_covered).then_some(service), max, now_ns);
            let knows_throttling =
                self.quotas.add_throttling((&cgroup, throttled), service, max, now_ns);
            if poll == Poll::All && !is_covered {
                self.quotas.add_limits((&cgroup, knows_throttling), service, max, now_ns);
            }
        }
    }

    /// Drops the sums that are idle, once their last values have been fetched.
    pub fn expire(&mut self, now_ns: u64) {
        self.pressure.sums.expire(self.limits.expire_after_ns, &self.fetches, now_ns);
        self.quotas.sums.expire(self.limits.expire_after_ns, &self.fetches, now_ns);
    }

    /// Reads every file, for the snapshot of `time_ns`.
    pub fn read(&mut self, time_ns: u64) -> CgroupReport {
        self.pressure.clear_cgroup_counts();
        self.poll(Poll::All, time_ns);
        CgroupReport {
            pressure: self.pressure.report(time_ns),
            quotas: self.quotas.take_report(time_ns),
            cost_ns: 0,
        }
    }

    /// Those of each service's average cgroup, since each `wanted` resource was last asked for.
    pub fn stalls(&mut self, wanted: [bool; 3], now_ns: u64) -> Vec<(Service, StallShares)> {
        let mut sums = BTreeMap::<&Service, [(f64, f64); 3]>::new();
        for (cgroup, Watched { service, stalls, .. }) in &mut self.watched {
            let shares = stalls.of_cgroup(&self.tree.join(cgroup), wanted, now_ns);
            for ((sum, count), share) in sums.entry(service).or_default().iter_mut().zip(shares) {
                (*sum, *count) = share.map_or((*sum, *count), |share| (*sum + share, *count + 1.0));
            }
        }
        let mean = |(sum, count): (f64, f64)| (count > 0.0).then(|| sum / count);
        sums.into_iter().map(|(service, sums)| (service.clone(), sums.map(mean))).collect()
    }
}

#[cfg(test)]
mod tests;
