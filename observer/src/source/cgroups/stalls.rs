//! Reads just enough pressure to notice an incident, which is cheap enough to do each second.

use super::pressure_files::parse;
use crate::{
    model::{RESOURCES, SECOND_NS, StallShares},
    source::{Paths, folder_of, read_text},
};
use std::path::{Path, PathBuf};

/// An average over more than this says little of the present.
const MAX_AGE_NS: u64 = 15 * SECOND_NS;

/// When each file of a cgroup or of the host was last read, and its total then.
#[derive(Default)]
pub struct LastStalls([Option<(u64, u64)>; 3]);

impl LastStalls {
    fn read(
        &mut self,
        file: impl Fn(&str) -> PathBuf,
        wanted: [bool; 3],
        now_ns: u64,
    ) -> StallShares {
        std::array::from_fn(|at| {
            let text = wanted[at].then(|| read_text(&file(RESOURCES[at]), 1024).ok())??;
            let total_us = parse(&text).waiting_us?;
            let (then_ns, then_us) = self.0[at].replace((now_ns, total_us))?;
            let elapsed_ns = Some(now_ns - then_ns).filter(|ns| (1..MAX_AGE_NS).contains(ns))?;
            Some((total_us.checked_sub(then_us)? as f64 * 1e3 / elapsed_ns as f64).min(1.0))
        })
    }

    /// Since the last call that `wanted` each resource.
    pub fn of_cgroup(&mut self, folder: &Path, wanted: [bool; 3], now_ns: u64) -> StallShares {
        self.read(|resource| folder.join(format!("{resource}.pressure")), wanted, now_ns)
    }
}

/// The pressure on all that is observed: the host, or with `--cgroup`, the worst of those cgroups.
pub struct OverallStalls {
    procfs: PathBuf,
    host: LastStalls,
    scope: Vec<(PathBuf, LastStalls)>,
}

impl OverallStalls {
    pub fn new(paths: &Paths, scope: &[PathBuf]) -> Self {
        let tree = paths.unified().unwrap_or_default();
        let scope = scope.iter().map(|it| (folder_of(&tree, it), LastStalls::default())).collect();
        Self { procfs: paths.procfs.clone(), host: LastStalls::default(), scope }
    }

    /// Since the last call.
    pub fn read(&mut self, now_ns: u64) -> StallShares {
        let each = self.scope.iter_mut().map(|(it, last)| last.of_cgroup(it, [true; 3], now_ns));
        let worst = |one: StallShares, other: StallShares| {
            std::array::from_fn(|at| one[at].into_iter().chain(other[at]).reduce(f64::max))
        };
        let file = |resource: &str| self.procfs.join("pressure").join(resource);
        each.reduce(worst).unwrap_or_else(|| self.host.read(file, [true; 3], now_ns))
    }
}
