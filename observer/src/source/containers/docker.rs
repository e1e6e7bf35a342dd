//! Docker's containers, and containerd's outside Kubernetes.

use super::{
    files::{RuntimeFiles, named},
    kubernetes::Spec,
    state_file,
};
use crate::{
    model::{ContainerNames, Lookup},
    naming::container_name,
    source::files::Root,
};
use serde::Deserialize;

const CONTAINERD_TASKS: &str = "/run/containerd/io.containerd.runtime.v2.task";
/// The config of each way to install Docker, and the `data-root` that it has by default.
const INSTALLATIONS: [(&str, &str); 2] = [
    ("/etc/docker/daemon.json", "/var/lib/docker"),
    ("/var/snap/docker/current/config/daemon.json", "/var/snap/docker/common/var-lib-docker"),
];
/// The same for rootless Docker, in its user's home.
const ROOTLESS: (&str, &str) = (".config/docker/daemon.json", ".local/share/docker");

#[derive(Deserialize)]
struct Daemon {
    #[serde(rename = "data-root")]
    data_root: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Container {
    name: String,
    config: Option<Config>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Config {
    image: Option<String>,
    labels: Option<Labels>,
}

/// Each of these numbers or hashes the names of the containers that it makes.
#[derive(Deserialize)]
struct Labels {
    #[serde(rename = "com.docker.compose.service")]
    compose: Option<String>,
    #[serde(rename = "com.docker.swarm.service.name")]
    swarm: Option<String>,
    #[serde(rename = "com.amazonaws.ecs.container-name")]
    ecs: Option<String>,
}

impl Container {
    fn service(self) -> String {
        let Config { image, labels } = self.config.unwrap_or_default();
        let service = labels.and_then(|labels| labels.compose.or(labels.swarm).or(labels.ecs));
        let own = || container_name(self.name.trim_start_matches('/'), &image.unwrap_or_default());
        service.unwrap_or_else(own)
    }
}

impl RuntimeFiles {
    /// A rootless container is stored in the home of its `user`.
    pub(super) fn docker(&self, id: &str, user: Option<u32>) -> Lookup {
        let stores = user.map_or_else(|| self.docker_stores(), |uid| self.rootless_store(uid));
        let (file, max_bytes) =
            (format!("containers/{id}/config.v2.json"), state_file::limit(user));
        match stores.iter().find_map(|store| state_file::read(store, &file, max_bytes)) {
            Some(container) => named(&Container::service(container)),
            None if stores.is_empty() => Lookup::Done(ContainerNames::default()),
            None => Lookup::NotYet(ContainerNames::default()),
        }
    }

    fn docker_stores(&self) -> Vec<Root> {
        let roots = INSTALLATIONS.into_iter().flat_map(|(config, default)| {
            let root = self.json::<Daemon>(config).map_or(default.to_owned(), |it| it.data_root);
            // With `userns-remap`, all is one level down, in `UID.GID`.
            let is_remapped = |name: &String| name.split('.').all(|id| id.parse::<u32>().is_ok());
            let remapped = self.names_in(&root).filter(is_remapped);
            [root.clone()].into_iter().chain(remapped.map(move |ids| format!("{root}/{ids}")))
        });
        roots.filter_map(|root| Root::at(&self.rootfs)?.folder(root.as_ref())).collect()
    }

    fn rootless_store(&self, uid: u32) -> Vec<Root> {
        let store = self.home_of(uid).and_then(|home| {
            let folder = |path: &str| Root::at(&self.rootfs)?.folder_of_user(path.as_ref(), uid);
            let daemon = state_file::read::<Daemon>(&folder(&home)?, ROOTLESS.0, 1 << 16);
            folder(&daemon.map_or_else(|| format!("{home}/{}", ROOTLESS.1), |it| it.data_root))
        });
        store.into_iter().collect()
    }

    /// The spec is written before the cgroup is made, so there is nothing to wait for.
    pub(super) fn containerd(&self, id: &str, user: Option<u32>) -> Lookup {
        let spec = |namespace| {
            self.json::<Spec>(&format!("{CONTAINERD_TASKS}/{namespace}/{id}/config.json"))
        };
        let names = self.names_in(CONTAINERD_TASKS).find_map(spec).map(|spec| spec.annotations);
        // nerdctl adds five characters of the id to the name of the image.
        let own = |name: String| {
            container_name(name.strip_suffix(&format!("-{}", &id[..5])).unwrap_or(&name), "")
        };
        match names.and_then(|names| names.compose_service.or(names.nerdctl_name.map(own))) {
            Some(name) => named(&name),
            // Docker with a `--cgroup-parent` leaves a bare id in the path.
            None => Lookup::Done(self.docker(id, user).into_names()),
        }
    }
}
