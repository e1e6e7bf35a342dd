//! The host's root, as container runtimes use it.

use super::state_file;
use crate::{
    model::{ContainerNames, Lookup},
    source::{files::Root, machine},
};
use serde::de::DeserializeOwned;
use std::path::{Path, PathBuf};

pub struct RuntimeFiles {
    pub(super) rootfs: PathBuf,
    /// The names that this node may have in a cluster.
    pub(super) nodes: Vec<String>,
}

impl RuntimeFiles {
    pub fn new(rootfs: &Path) -> Self {
        let nodes = machine::names(rootfs).iter().map(|name| name.to_lowercase()).collect();
        Self { rootfs: rootfs.to_owned(), nodes }
    }

    /// `path` is as the host has it.
    fn path(&self, path: &str) -> PathBuf {
        self.rootfs.join(path.trim_start_matches('/'))
    }

    pub(super) fn json<T: DeserializeOwned>(&self, path: &str) -> Option<T> {
        state_file::read(&Root::at(&self.rootfs)?, path)
    }

    pub(super) fn names_in(&self, folder: &str) -> impl Iterator<Item = String> + use<> {
        let entries = std::fs::read_dir(self.path(folder)).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().into_string().ok())
    }

    /// Nothing was found. It may yet be written, if the runtime keeps its files in sight.
    pub(super) fn missing(&self, folders: &[&str]) -> Lookup {
        if folders.iter().any(|folder| self.path(folder).exists()) {
            Lookup::NotYet(ContainerNames::default())
        } else {
            Lookup::Done(ContainerNames::default())
        }
    }
}
