//! Where the host's file systems are mounted, and its cgroups in them.

use anyhow::{Context, Result};
use std::path::{Path, PathBuf};
use walkdir::WalkDir;

/// Where the host's trees are mounted.
#[derive(Clone, Debug)]
pub struct Paths {
    pub procfs: PathBuf,
    pub cgroupfs: PathBuf,
    pub rootfs: PathBuf,
}

impl Paths {
    /// The root of the cgroup v2 tree, which a hybrid host keeps in a subfolder.
    pub fn unified(&self) -> Result<PathBuf> {
        let trees = [self.cgroupfs.clone(), self.cgroupfs.join("unified")];
        trees.into_iter().find(|tree| tree.join("cgroup.controllers").exists()).with_context(|| {
            format!(
                "there is no cgroup v2 tree at {}: point --path.cgroupfs at one \
                 (`mount -t cgroup2 none DIR` makes one on any host)",
                self.cgroupfs.display()
            )
        })
    }
}

/// The folder of a cgroup in `tree`. A user may already have given that.
pub fn folder_of(tree: &Path, cgroup: &Path) -> PathBuf {
    tree.join(cgroup.strip_prefix(tree).or(cgroup.strip_prefix("/")).unwrap_or(cgroup))
}

/// The folders of the cgroups in `roots` and of those below them, each after its parent. Whoever
/// has been delegated a cgroup chooses how many there are, so they are listed one at a time.
pub fn cgroups_under(roots: Vec<PathBuf>) -> impl Iterator<Item = PathBuf> {
    /// Each level holds a descriptor open.
    const MAX_DEPTH: usize = 64;
    let walk = |root| WalkDir::new(root).max_depth(MAX_DEPTH).max_open(MAX_DEPTH + 1);
    let entries = roots.into_iter().flat_map(walk).flatten();
    entries.filter(|entry| entry.file_type().is_dir()).map(walkdir::DirEntry::into_path)
}
