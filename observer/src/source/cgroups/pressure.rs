//! Sums the pressure of each service's cgroups.

use super::{
    pressure_baselines::Baselines,
    pressure_files::{read_cgroup, read_host},
};
use crate::{
    model::{Pressure, PressureReport, Service, ServicePressure, ServiceTable, add_rise},
    source::Paths,
};
use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

/// A cgroup's pressure when it was last read.
#[derive(Default)]
pub struct LastPressure {
    /// Changes when the cgroup is made again, and its counters restart.
    inode: u64,
    pressure: Pressure,
    /// Some of its stall time is in a service's sum.
    pub is_counted: bool,
}

#[derive(Default)]
pub struct Sum {
    pressure: Pressure,
    cgroups: u64,
}

pub struct PressureSums {
    procfs: PathBuf,
    tree: Option<PathBuf>,
    baselines: Baselines,
    pub sums: ServiceTable<Sum>,
    warned: bool,
}

impl PressureSums {
    /// `roots`, like every cgroup here, are paths from the root of the hierarchy.
    pub fn new(paths: &Paths, roots: &[PathBuf]) -> Self {
        let tree = paths.unified().ok();
        let roots = roots.iter().filter_map(|root| Some(tree.as_ref()?.join(root)));
        Self {
            procfs: paths.procfs.clone(),
            baselines: Baselines::take(roots.collect()),
            tree,
            sums: ServiceTable::default(),
            warned: false,
        }
    }

    /// Its folder and inode.
    fn locate(&self, cgroup: &Path) -> Option<(PathBuf, u64)> {
        let folder = self.tree.as_ref()?.join(cgroup);
        let inode = fs::metadata(&folder).ok()?.ino();
        Some((folder, inode))
    }

    pub fn has(&self, cgroup: &Path) -> bool {
        self.locate(cgroup).is_some()
    }

    /// Where the count of a cgroup starts. `holds_new` is as in [`Baselines::of`], and `is_counted`
    /// says that some of its past has been counted through a descendant.
    pub fn begin(&mut self, cgroup: &Path, holds_new: bool, is_counted: bool) -> LastPressure {
        let Some((folder, inode)) = self.locate(cgroup) else { return LastPressure::default() };
        let baseline = self.baselines.of(inode, holds_new).filter(|_| !is_counted);
        LastPressure {
            inode,
            pressure: baseline.unwrap_or_else(|| read_cgroup(&folder)),
            is_counted,
        }
    }

    /// Adds the rise since `last` to the sum of `service`, or with none, passes over it.
    pub fn add(
        &mut self,
        (cgroup, last): (&Path, &mut LastPressure),
        service: Option<&Service>,
        max_services: usize,
        now_ns: u64,
    ) {
        let Some((folder, inode)) = self.locate(cgroup) else { return };
        let now = read_cgroup(&folder);
        if now == Pressure::default() {
            return;
        }
        if inode != last.inode {
            (last.inode, last.pressure) = (inode, Pressure::default());
        }
        if let Some(service) = service {
            let sum = self.sums.touch(service, max_services, now_ns);
            add_rise(&mut sum.pressure, &now, &last.pressure);
            sum.cgroups += 1;
            last.is_counted = true;
        }
        last.pressure = now;
    }

    /// Call it before every cgroup is added for a report.
    pub fn clear_cgroup_counts(&mut self) {
        self.sums.0.values_mut().for_each(|slot| slot.value.cgroups = 0);
    }

    /// For the snapshot of `time_ns`. `None` if the kernel has no PSI.
    pub fn report(&mut self, time_ns: u64) -> Option<PressureReport> {
        let host = read_host(&self.procfs);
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
