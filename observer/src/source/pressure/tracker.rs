//! Sums the pressure of each service's cgroups.

use super::{
    baselines::{Baselines, MAX_CGROUPS},
    files::{read_cgroup, read_host},
};
use crate::{
    model::{
        CgroupOwner, Fetches, Limit, Pressure, PressureReport, SECOND_NS, SeriesLimits, Service,
        ServicePressure, ServiceTable,
    },
    source::{Paths, folder_of},
};
use std::{collections::BTreeMap, fs, os::unix::fs::MetadataExt, path::PathBuf};

/// A cgroup takes its unread stall time with it, so a new one, which may go soon, is read often.
const YOUNG_NS: u64 = 30 * SECOND_NS;

fn add_rise(sum: &mut Pressure, now: &Pressure, before: &Pressure) {
    let add = |sum: &mut Option<u64>, now: Option<u64>, before: Option<u64>| {
        if let Some(now) = now {
            *sum = Some(sum.unwrap_or(0).saturating_add(now.saturating_sub(before.unwrap_or(0))));
        }
    };
    for ((sum, now), before) in sum.iter_mut().zip(now).zip(before) {
        add(&mut sum.waiting_us, now.waiting_us, before.waiting_us);
        add(&mut sum.stalled_us, now.stalled_us, before.stalled_us);
    }
}

struct Watched {
    service: Service,
    /// The first unit that was seen to fill a plain cgroup, and whether another has been.
    unit: Option<Service>,
    is_shared: bool,
    /// Changes when the cgroup is made again, and its counters restart.
    inode: u64,
    last: Pressure,
    /// Some of its stall time is in a service's sum.
    is_counted: bool,
    young_until_ns: u64,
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

#[derive(Default)]
struct Sum {
    pressure: Pressure,
    cgroups: u64,
}

pub struct Tracker {
    procfs: PathBuf,
    tree: Option<PathBuf>,
    /// The folders of `--cgroup`.
    scope: Vec<PathBuf>,
    /// By folder.
    watched: BTreeMap<PathBuf, Watched>,
    baselines: Baselines,
    sums: ServiceTable<Sum>,
    pub limits: SeriesLimits,
    pub fetches: Fetches,
    warned: bool,
}

impl Tracker {
    pub fn new(paths: &Paths, scope: &[PathBuf], limits: SeriesLimits) -> Self {
        let (procfs, tree) = (paths.procfs.clone(), paths.unified().ok());
        let scope: Vec<PathBuf> =
            scope.iter().filter_map(|cgroup| Some(folder_of(tree.as_ref()?, cgroup))).collect();
        let roots = if scope.is_empty() { Vec::from_iter(tree.clone()) } else { scope.clone() };
        Self {
            baselines: Baselines::take(roots),
            procfs,
            tree,
            scope,
            watched: BTreeMap::new(),
            sums: ServiceTable::default(),
            limits,
            fetches: Fetches::default(),
            warned: false,
        }
    }

    pub fn watch(&mut self, owner: CgroupOwner) {
        let Some(tree) = &self.tree else { return };
        let [whole, owned_part] = [&*owner.path, &owner.path[..owner.owned_len]]
            .map(|path| folder_of(tree, path.as_ref()));
        // A cgroup above the scope also holds what is not to be observed.
        let root = self.scope.iter().filter(|root| whole.starts_with(root)).min();
        let folder =
            root.filter(|root| root.starts_with(&owned_part)).cloned().unwrap_or(owned_part);
        let young_until_ns = owner.new_since_ns.map_or(0, |since_ns| since_ns + YOUNG_NS);
        if let Some(watched) = self.watched.get_mut(&folder) {
            watched.claim(owner.service, owner.by_path);
            watched.young_until_ns = watched.young_until_ns.max(young_until_ns);
        } else if let Ok(metadata) = fs::metadata(&folder)
            && Limit::PressureCgroups.allows(self.watched.len() < MAX_CGROUPS)
        {
            let (inode, service) = (metadata.ino(), owner.service.clone());
            // After a reload, some of its past may have been counted through a descendant.
            let after = self.watched.range(folder.clone()..);
            let mut below = after.take_while(|(next, _)| next.starts_with(&folder));
            let is_counted = below.any(|(_, below)| below.is_counted);
            let last =
                self.baselines.of(inode, owner.new_since_ns.is_some()).filter(|_| !is_counted);
            let last = last.unwrap_or_else(|| read_cgroup(&folder));
            let (unit, is_shared) = (None, false);
            let mut watched =
                Watched { service, unit, is_shared, inode, last, is_counted, young_until_ns };
            watched.claim(owner.service, owner.by_path);
            self.watched.insert(folder, watched);
        }
    }

    /// Reads the new cgroups, and says whether there are any.
    pub fn poll_young(&mut self, now_ns: u64) -> bool {
        self.poll(now_ns, |watched| watched.young_until_ns > now_ns);
        self.watched.values().any(|watched| watched.young_until_ns > now_ns)
    }

    fn poll(&mut self, now_ns: u64, wanted: impl Fn(&Watched) -> bool) {
        let wanted = self.watched.iter().filter(|(_, watched)| wanted(watched));
        for folder in wanted.map(|(folder, _)| folder.clone()).collect::<Vec<_>>() {
            // A cgroup's files already cover its descendants.
            let service = &self.watched[&folder].service;
            let mut above = folder.ancestors().skip(1).filter_map(|above| self.watched.get(above));
            let covered = above.any(|above| above.service == *service);
            let inode = fs::metadata(&folder).map(|metadata| metadata.ino());
            let (Ok(inode), Some(watched)) = (inode, self.watched.get_mut(&folder)) else {
                self.watched.remove(&folder);
                continue;
            };
            let now = read_cgroup(&folder);
            if now == Pressure::default() {
                continue;
            }
            if inode != watched.inode {
                (watched.inode, watched.last) = (inode, Pressure::default());
            }
            if !covered {
                let sum = self.sums.touch(&watched.service, self.limits.max, now_ns);
                add_rise(&mut sum.pressure, &now, &watched.last);
                sum.cgroups += 1;
                watched.is_counted = true;
            }
            watched.last = now;
        }
    }

    /// Drops the sums that are idle, once their last values have been fetched.
    pub fn expire(&mut self, now_ns: u64) {
        self.sums.expire(self.limits.expire_after_ns, &self.fetches, now_ns);
    }

    /// Reads every file, for the snapshot of `time_ns`. `None` if the kernel has no PSI.
    pub fn read(&mut self, time_ns: u64) -> Option<PressureReport> {
        let host = read_host(&self.procfs);
        self.sums.0.values_mut().for_each(|slot| slot.value.cgroups = 0);
        self.poll(time_ns, |_| true);
        let services = self.sums.0.iter_mut().map(|(service, slot)| {
            // A sum that began since the snapshot is in it, and so must not be new at the next.
            slot.born_ns = slot.born_ns.min(time_ns);
            let Sum { pressure, cgroups } = slot.value;
            ServicePressure { service: service.clone(), born_ns: slot.born_ns, cgroups, pressure }
        });
        let services: Vec<ServicePressure> = services.collect();

        if host == Pressure::default() && services.is_empty() {
            if !std::mem::replace(&mut self.warned, true) {
                tracing::warn!(
                    "{} has no pressure (PSI) to export: boot with psi=1 and CONFIG_PSI=y, or mend \
                     --path.procfs",
                    self.procfs.display()
                );
            }
            return None;
        }
        Some(PressureReport { host, services })
    }
}

#[cfg(test)]
mod tests;
