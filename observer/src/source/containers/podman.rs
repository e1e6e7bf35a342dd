//! Podman's containers.

use super::{
    files::{RuntimeFiles, named},
    state_file,
};
use crate::{
    model::{ContainerNames, Lookup},
    naming::container_name,
    source::files::Root,
};
use regex::bytes::Regex;
use serde::Deserialize;
use std::sync::LazyLock;

/// Podman keeps its lists of containers in `DRIVER-containers`.
const DRIVERS: [&str; 7] = ["overlay", "vfs", "btrfs", "zfs", "overlay2", "aufs", "devicemapper"];
/// Only these hold containers' labels, as JSON within their pages.
const DATABASES: [&str; 2] = ["db.sql", "libpod/bolt_state.db"];

#[derive(Deserialize)]
struct Container {
    id: String,
    #[serde(default, rename = "names", deserialize_with = "state_file::first")]
    name: Option<String>,
    /// A [`Metadata`], as JSON.
    #[serde(default)]
    metadata: String,
}

#[derive(Default, Deserialize)]
struct Metadata {
    #[serde(rename = "image-name")]
    image: String,
}

impl RuntimeFiles {
    /// A rootless container is stored in the home of its `user`.
    pub(super) fn podman(&self, id: &str, user: Option<u32>) -> Lookup {
        let home = user.and_then(|uid| Some((uid, self.home_of(uid)?)));
        let store = Root::at(&self.rootfs).and_then(|root| match &home {
            Some((uid, home)) => root
                .folder_of_user(format!("{home}/.local/share/containers/storage").as_ref(), *uid),
            None => root.folder("/var/lib/containers/storage".as_ref()),
        });
        let Some(store) = store else { return Lookup::Done(ContainerNames::default()) };
        let max_bytes = state_file::limit(home.map(|(uid, _)| uid));
        let mut lists = DRIVERS.into_iter().flat_map(|driver| {
            ["containers", "volatile-containers"]
                .map(|list| format!("{driver}-containers/{list}.json"))
        });
        let is_it = |container: &Container| container.id == id;
        let found = lists.find_map(|list| state_file::find(&store, &list, max_bytes, is_it));
        let Some(Container { name: Some(name), metadata, .. }) = found else {
            return Lookup::NotYet(ContainerNames::default());
        };
        let Metadata { image } = serde_json::from_str(&metadata).unwrap_or_default();
        let service = compose_service(&name, &store, max_bytes);
        named(&service.unwrap_or_else(|| container_name(&name, &image)))
    }
}

/// Compose names a container `PROJECT_SERVICE_N`, or the same with `-`. Either part may hold those
/// characters too, so the services that Podman knows of say where one ends.
fn compose_service(name: &str, store: &Root, max_bytes: u64) -> Option<String> {
    static LABEL: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r#"(?-u)"com\.docker\.compose\.service": ?"([\w.-]+)""#).ok());
    let (stem, number) = name.rsplit_once(['_', '-'])?;
    number.parse::<u16>().ok()?;
    let Some(database) = DATABASES.iter().find_map(|it| state_file::bytes(store, it, max_bytes))
    else {
        let (_, service) = stem.split_once('_').filter(|_| name[stem.len()..].starts_with('_'))?;
        return Some(service.to_owned());
    };
    let services = LABEL.as_ref()?.captures_iter(&database).filter_map(|it| it.get(1));
    let services = services.filter_map(|service| str::from_utf8(service.as_bytes()).ok());
    let ends_stem =
        |it: &&str| stem.strip_suffix(it).is_some_and(|rest| rest.ends_with(['_', '-']));
    services.filter(ends_stem).max_by_key(|service| service.len()).map(str::to_owned)
}
