//! Where the count of a cgroup's stall time starts: none of it may predate the observer.

use super::{MAX_CGROUPS, pressure_files::read_cgroup};
use crate::{
    model::{Limit, Pressure},
    source::{cgroups_under, read_text},
};
use foldhash::HashMap;
use std::{fs, os::unix::fs::MetadataExt, path::PathBuf};

pub struct Baselines {
    /// The cgroups that were there at the start, by inode, with the totals of the empty ones. A
    /// cgroup is found only by a process in it, and by then that may have stalled.
    old: HashMap<u64, Option<Box<Pressure>>>,
    is_complete: bool,
}

impl Baselines {
    pub fn take(roots: Vec<PathBuf>) -> Self {
        let (mut old, mut folders) = (HashMap::default(), cgroups_under(roots));
        for folder in folders.by_ref().take(MAX_CGROUPS) {
            let Ok(metadata) = fs::metadata(&folder) else { continue };
            let events = read_text(&folder.join("cgroup.events"), 1024).unwrap_or_default();
            let is_empty = events.contains("populated 0");
            old.insert(metadata.ino(), is_empty.then(|| Box::new(read_cgroup(&folder))));
        }
        Self { old, is_complete: Limit::PressureCgroups.allows(folders.next().is_none()) }
    }

    /// The totals of a cgroup when the observer started, if they are known. `holds_new` says that
    /// it, or a cgroup below it, has been made since.
    pub fn of(&mut self, inode: u64, holds_new: bool) -> Option<Pressure> {
        match self.old.get_mut(&inode) {
            Some(totals) => totals.take().map(|totals| *totals),
            None => (holds_new && self.is_complete).then(Pressure::default),
        }
    }
}
