//! Sums the throttled time, the limits and the memory of each service's cgroups.

use super::{MAX_CGROUPS, quota_files::Hierarchy};
use crate::{
    model::{Quotas, Service, ServiceQuotas, ServiceTable},
    source::{Paths, cgroups_under},
};
use foldhash::HashMap;
use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

/// A cgroup's throttled time when it was last read.
#[derive(Clone, Copy)]
pub struct LastThrottled {
    /// Changes when the cgroup is made again, and its count restarts.
    inode: u64,
    throttled_ns: u64,
}

#[derive(Default)]
pub struct Sum {
    throttled_ns: u64,
    /// The last report had `throttled_ns`.
    is_reported: bool,
    /// Of the cgroups that have been read for the next report. Its `throttled_ns` says only whether
    /// that of one with a limit could be.
    now: Option<Quotas>,
}

pub struct QuotaSums {
    cpu: Option<Hierarchy>,
    memory: Option<Hierarchy>,
    /// The cgroups that had been throttled before the observer started, by inode.
    baselines: HashMap<u64, u64>,
    /// False if there were too many cgroups to look at all of them.
    has_all_baselines: bool,
    pub sums: ServiceTable<Sum>,
}

impl QuotaSums {
    /// `roots`, like every cgroup here, are paths from the root of a hierarchy.
    pub fn new(paths: &Paths, roots: &[PathBuf]) -> Self {
        let [cpu, memory] = ["cpu", "memory"].map(|controller| Hierarchy::of(controller, paths));
        let (mut baselines, mut has_all_baselines) = (HashMap::default(), true);
        if let Some(cpu) = &cpu {
            let mut folders = cgroups_under(roots.iter().map(|root| cpu.root.join(root)).collect());
            baselines.extend(folders.by_ref().take(MAX_CGROUPS).filter_map(|folder| {
                let throttled_ns = cpu.throttled_ns(&folder).filter(|ns| *ns > 0)?;
                Some((fs::metadata(folder).ok()?.ino(), throttled_ns))
            }));
            has_all_baselines = folders.next().is_none();
        }
        Self { cpu, memory, baselines, has_all_baselines, sums: ServiceTable::default() }
    }

    pub fn has(&self, cgroup: &Path) -> bool {
        self.cpu.iter().chain(&self.memory).any(|tree| tree.root.join(cgroup).exists())
    }

    /// How much longer `cgroup` has been throttled than at `last`, which is brought up to date.
    fn throttled_since(&mut self, cgroup: &Path, last: &mut Option<LastThrottled>) -> Option<u64> {
        let cpu = self.cpu.as_ref()?;
        let folder = cpu.root.join(cgroup);
        let (inode, throttled_ns) = (fs::metadata(&folder).ok()?.ino(), cpu.throttled_ns(&folder)?);
        let before_ns = match last.replace(LastThrottled { inode, throttled_ns }) {
            Some(last) if last.inode == inode => last.throttled_ns,
            Some(_) => 0,
            None => {
                let otherwise_ns = if self.has_all_baselines { 0 } else { throttled_ns };
                self.baselines.remove(&inode).unwrap_or(otherwise_ns)
            }
        };
        Some(throttled_ns.saturating_sub(before_ns))
    }

    /// Adds the new throttled time of `cgroup` to that of `service`, and says whether it is known.
    pub fn add_throttling(
        &mut self,
        (cgroup, last): (&Path, &mut Option<LastThrottled>),
        service: &Service,
        max_services: usize,
        now_ns: u64,
    ) -> bool {
        let rise_ns = self.throttled_since(cgroup, last);
        if let Some(rise_ns @ 1..) = rise_ns {
            let sum = self.sums.touch(service, max_services, now_ns);
            sum.throttled_ns = sum.throttled_ns.saturating_add(rise_ns);
        }
        rise_ns.is_some()
    }

    /// Adds the limits and the memory of `cgroup` to the next report.
    pub fn add_limits(
        &mut self,
        (cgroup, knows_throttling): (&Path, bool),
        service: &Service,
        max_services: usize,
        now_ns: u64,
    ) {
        let cpu_limit_cores =
            self.cpu.as_ref().and_then(|it| it.cpu_limit_cores(&it.root.join(cgroup)));
        let memory = self.memory.as_ref().map(|it| it.memory(&it.root.join(cgroup)));
        let throttled_ns = (knows_throttling && cpu_limit_cores.is_some()).then_some(0);
        let quotas = Quotas { throttled_ns, cpu_limit_cores, ..memory.unwrap_or_default() };
        // One that has just been removed must not take the service's limit with it.
        if quotas != Quotas::default() || self.has(cgroup) {
            let sum = self.sums.touch(service, max_services, now_ns);
            sum.now = Some(sum.now.map_or(quotas, |others| others.plus(quotas)));
        }
    }

    /// For the snapshot of `time_ns`.
    pub fn take_report(&mut self, time_ns: u64) -> Vec<ServiceQuotas> {
        let rows = self.sums.0.iter_mut().filter_map(|(service, slot)| {
            let now = slot.value.now.take().unwrap_or_default();
            // The count outlasts its cgroups, so that its last rise can be scraped.
            let throttled_ns =
                Some(slot.value.throttled_ns).filter(|ns| *ns > 0).or(now.throttled_ns);
            // The count is new to a scraper when it first appears, which may be long after the rest.
            let was_reported =
                std::mem::replace(&mut slot.value.is_reported, throttled_ns.is_some());
            if !was_reported {
                slot.born_ns = time_ns;
            }
            let quotas = Quotas { throttled_ns, ..now };
            let row = ServiceQuotas { service: service.clone(), born_ns: slot.born_ns, quotas };
            (quotas != Quotas::default()).then_some(row)
        });
        rows.collect()
    }
}
