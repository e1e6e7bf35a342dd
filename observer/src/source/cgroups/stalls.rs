//! Reads just enough pressure to notice an incident, which is cheap enough to do each second.

use super::pressure_files::parse;
use crate::{
    model::{RESOURCES, SECOND_NS, StallShares},
    source::{Paths, folder_of, read::open_to_read, read_text},
};
use std::{
    fs::File,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

/// An average over more than this says little of the present.
const MAX_AGE_NS: u64 = 15 * SECOND_NS;

/// When each file of a cgroup or of the host was last read, and its total then.
#[derive(Default)]
pub struct LastStalls([Option<(u64, u64)>; 3]);

impl LastStalls {
    /// `text_of` reads the file of the resource at an index, if that is wanted.
    fn read(
        &mut self,
        mut text_of: impl FnMut(usize) -> Option<String>,
        now_ns: u64,
    ) -> StallShares {
        std::array::from_fn(|at| {
            let total_us = parse(&text_of(at)?).waiting_us?;
            let (then_ns, then_us) = self.0[at].replace((now_ns, total_us))?;
            let elapsed_ns = Some(now_ns - then_ns).filter(|ns| (1..MAX_AGE_NS).contains(ns))?;
            Some((total_us.checked_sub(then_us)? as f64 * 1e3 / elapsed_ns as f64).min(1.0))
        })
    }

    /// Since the last call that `wanted` each resource.
    pub fn of_cgroup(&mut self, folder: &Path, wanted: [bool; 3], now_ns: u64) -> StallShares {
        let text_of = |at: usize| wanted[at].then(|| read_text(&file_in(folder, at), 1024).ok())?;
        self.read(text_of, now_ns)
    }
}

fn file_in(cgroup: &Path, resource: usize) -> PathBuf {
    cgroup.join(format!("{}.pressure", RESOURCES[resource]))
}

/// A file that stays open, since opening it costs more than reading it.
struct Held(PathBuf, Option<File>);

impl Held {
    /// After a failure it is opened anew: its cgroup may have been made again.
    fn text(&mut self) -> Option<String> {
        let (file, mut bytes) = (self.1.take().or_else(|| open_to_read(&self.0).ok())?, [0; 256]);
        let len = file.read_at(&mut bytes, 0).ok()?;
        self.1 = Some(file);
        Some(String::from_utf8_lossy(&bytes[..len]).into_owned())
    }
}

/// The pressure on all that is observed: the host, or with `--cgroup`, the worst of those cgroups.
pub struct OverallStalls(Vec<([Held; 3], LastStalls)>);

impl OverallStalls {
    pub fn new(paths: &Paths, scope: &[PathBuf]) -> Self {
        let tree = paths.unified().unwrap_or_default();
        let of_cgroup =
            |cgroup: &PathBuf| [0, 1, 2].map(|at| file_in(&folder_of(&tree, cgroup), at));
        let of_host = scope
            .is_empty()
            .then(|| [0, 1, 2].map(|at| paths.procfs.join("pressure").join(RESOURCES[at])));
        let files = scope.iter().map(of_cgroup).chain(of_host);
        Self(
            files
                .map(|paths| (paths.map(|path| Held(path, None)), LastStalls::default()))
                .collect(),
        )
    }

    /// Since the last call.
    pub fn read(&mut self, now_ns: u64) -> StallShares {
        let each = self.0.iter_mut().map(|(files, last)| last.read(|at| files[at].text(), now_ns));
        let worst = |one: StallShares, other: StallShares| {
            std::array::from_fn(|at| one[at].into_iter().chain(other[at]).reduce(f64::max))
        };
        each.reduce(worst).unwrap_or_default()
    }
}
