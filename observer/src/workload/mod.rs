//! Names containers and pods from the files that their runtimes keep: no API and no socket.

mod engines;
mod kubernetes;
mod state_file;

use crate::{
    attribute::{Metadata, Place, Runtime},
    host::{self, files::Root},
};
use serde::de::DeserializeOwned;
use std::path::{Path, PathBuf};

pub use kubernetes::SANDBOX;

#[derive(Debug, PartialEq)]
pub enum Lookup {
    /// All that there is to know.
    Done(Metadata),
    /// What to go by if the rest never comes.
    NotYet(Metadata),
}

pub struct Workloads {
    rootfs: PathBuf,
    /// The names that this node may have in a cluster.
    nodes: Vec<String>,
}

impl Workloads {
    pub fn new(rootfs: &Path) -> Self {
        let names = [
            std::env::var("NODE_NAME").ok(),
            host::read_text(&rootfs.join("etc/hostname"), 256).ok(),
            rustix::system::uname().nodename().to_str().ok().map(str::to_owned),
        ];
        let names = names.into_iter().flatten().map(|name| name.trim().to_lowercase());
        Self { rootfs: rootfs.to_owned(), nodes: names.filter(|name| !name.is_empty()).collect() }
    }

    pub fn look_up(&self, place: &Place) -> Lookup {
        match (&place.pod, &place.container) {
            _ if !place.wants_metadata() => Lookup::Done(Metadata::default()),
            (Some(pod), _) => self.in_pod(&pod.uid, pod.container_id.as_deref()),
            (None, Some(container)) if container.runtime == Runtime::Docker => {
                self.docker(&container.id)
            }
            (None, Some(container)) if container.runtime == Runtime::Podman => {
                self.podman(&container.id, place.rootless_user())
            }
            (None, Some(container)) => self.containerd(&container.id),
            (None, None) => Lookup::Done(Metadata::default()),
        }
    }

    /// `path` is as the host has it.
    fn path(&self, path: &str) -> PathBuf {
        self.rootfs.join(path.trim_start_matches('/'))
    }

    fn json<T: DeserializeOwned>(&self, path: &str) -> Option<T> {
        state_file::read(&Root::at(&self.rootfs)?, path)
    }

    fn names_in(&self, folder: &str) -> impl Iterator<Item = String> + use<> {
        let entries = std::fs::read_dir(self.path(folder)).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().into_string().ok())
    }

    /// Nothing was found. It may yet be written, if the runtime keeps its files in sight.
    fn missing(&self, folders: &[&str]) -> Lookup {
        if folders.iter().any(|folder| self.path(folder).exists()) {
            Lookup::NotYet(Metadata::default())
        } else {
            Lookup::Done(Metadata::default())
        }
    }
}

#[cfg(test)]
mod tests;
