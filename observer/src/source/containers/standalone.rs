//! Containers outside Kubernetes: Docker's, Podman's and containerd's.

use super::{files::RuntimeFiles, kubernetes::Spec, state_file};
use crate::{
    model::{ContainerNames, Lookup, Service},
    source::{files::Root, users},
    text,
};
use serde::Deserialize;

/// Podman keeps its lists of containers in `DRIVER-containers`.
const PODMAN_DRIVERS: [&str; 7] =
    ["overlay", "vfs", "btrfs", "zfs", "overlay2", "aufs", "devicemapper"];
const CONTAINERD_TASKS: &str = "/run/containerd/io.containerd.runtime.v2.task";

fn named(name: &str) -> Lookup {
    Lookup::Done(ContainerNames {
        service: Service::named(text::name(name)),
        ..ContainerNames::default()
    })
}

impl RuntimeFiles {
    pub(super) fn docker(&self, id: &str) -> Lookup {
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
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Config {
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

        let daemon = self.json::<Daemon>("/etc/docker/daemon.json");
        let root = daemon.as_ref().map_or("/var/lib/docker", |daemon| &daemon.data_root);
        let Some(container) =
            self.json::<Container>(&format!("{root}/containers/{id}/config.v2.json"))
        else {
            return self.missing(&[root]);
        };
        let labels = container.config.and_then(|config| config.labels);
        let service = labels.and_then(|labels| labels.compose.or(labels.swarm).or(labels.ecs));
        named(service.unwrap_or(container.name).trim_start_matches('/'))
    }

    /// A rootless container is stored in the home of its `user`.
    pub(super) fn podman(&self, id: &str, user: Option<u32>) -> Lookup {
        #[derive(Deserialize)]
        struct Container {
            id: String,
            #[serde(default, rename = "names", deserialize_with = "state_file::first")]
            name: Option<String>,
        }

        let user = user.and_then(|uid| users::find(&self.rootfs, |user| user.uid == uid));
        let store = Root::at(&self.rootfs).and_then(|root| match &user {
            Some(user) => {
                let store = format!("{}/.local/share/containers/storage", user.home);
                root.folder_of_user(store.as_ref(), user.uid)
            }
            None => root.folder("/var/lib/containers/storage".as_ref()),
        });
        let Some(store) = store else { return Lookup::Done(ContainerNames::default()) };
        let max_bytes =
            if user.is_some() { state_file::MAX_USER_BYTES } else { state_file::MAX_BYTES };
        let mut lists = PODMAN_DRIVERS.into_iter().flat_map(|driver| {
            ["containers", "volatile-containers"]
                .map(|list| format!("{driver}-containers/{list}.json"))
        });
        let is_it = |container: &Container| container.id == id;
        match lists.find_map(|list| state_file::find(&store, &list, max_bytes, is_it)?.name) {
            Some(name) => named(&name),
            None => Lookup::NotYet(ContainerNames::default()),
        }
    }

    /// The spec is written before the cgroup is made, so there is nothing to wait for.
    pub(super) fn containerd(&self, id: &str) -> Lookup {
        let spec = |namespace| {
            self.json::<Spec>(&format!("{CONTAINERD_TASKS}/{namespace}/{id}/config.json"))
        };
        let annotations =
            self.names_in(CONTAINERD_TASKS).find_map(spec).map(|spec| spec.annotations);
        match annotations.and_then(|names| names.compose_service.or(names.nerdctl_name)) {
            Some(name) => named(&name),
            // Docker with a `--cgroup-parent` leaves a bare id in the path.
            None => Lookup::Done(self.docker(id).into_names()),
        }
    }
}
