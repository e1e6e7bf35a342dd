//! Turns a `--cgroup` path into what the probes match.

use crate::{
    model::Invalid,
    source::{Paths, folder_of},
};
use anyhow::{Context, Result, bail};
use bytemuck::Zeroable;
use observer_common::{CGROUP_DEPTH_MAX, ScopeKey};
use std::{
    fs,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Component, Path},
};

pub fn key(paths: &Paths, cgroup: &Path) -> Result<ScopeKey> {
    let tree = paths.unified().context("--cgroup needs cgroup v2")?;
    let folder = folder_of(&tree, cgroup);
    let inside = folder.strip_prefix(&tree)?;
    let shown = cgroup.display();
    if inside.components().any(|part| part == Component::ParentDir) {
        bail!(Invalid(format!("--cgroup {shown} has a `..`: give the path from the root")));
    } else if inside.components().count() > CGROUP_DEPTH_MAX {
        let limit = CGROUP_DEPTH_MAX;
        bail!(Invalid(format!("--cgroup {shown} is over {limit} levels deep: give an ancestor")));
    }
    if !folder.join("cgroup.procs").exists() {
        bail!(
            "there is no cgroup {shown} under {}: create it first, or give a path as it stands \
             after `0::` in /proc/PID/cgroup",
            tree.display()
        );
    }
    // A cgroup's id is the inode number of its folder.
    let mut key = ScopeKey::zeroed();
    match (inside.file_name(), folder.parent()) {
        (Some(name), Some(parent)) if name.len() < key.name.len() => {
            key.parent = fs::metadata(parent)?.ino();
            key.name[..name.len()].copy_from_slice(name.as_bytes());
        }
        _ => key.parent = fs::metadata(&folder)?.ino(),
    }
    Ok(key)
}
