//! The host's root, as container runtimes use it.

use super::state_file;
use crate::{
    model::{ContainerNames, Lookup, Service},
    source::{files::Root, machine, users},
    text,
};
use serde::de::DeserializeOwned;
use std::path::{Path, PathBuf};

/// An empty `name` leaves the container with that of its runtime.
pub(super) fn named(name: &str) -> Lookup {
    let service = Service::named(text::name(name));
    Lookup::Done(ContainerNames { service, ..ContainerNames::default() })
}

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
        state_file::read(&Root::at(&self.rootfs)?, path, state_file::limit(None))
    }

    pub(super) fn home_of(&self, uid: u32) -> Option<String> {
        users::find(&self.rootfs, |user| user.uid == uid).map(|user| user.home)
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
