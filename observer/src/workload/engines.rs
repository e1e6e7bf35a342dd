//! Containers outside Kubernetes: Docker's, Podman's and containerd's.

use super::{Lookup, Workloads, kubernetes::Spec};
use crate::{attribute::Metadata, host::users, model::Service, text};
use serde::Deserialize;
use std::collections::HashMap;

const COMPOSE_SERVICE: &str = "com.docker.compose.service";
const CONTAINERD_TASKS: &str = "/run/containerd/io.containerd.runtime.v2.task";

fn named(name: &str) -> Lookup {
    Lookup::Done(Metadata { service: Service::named(text::name(name)), ..Metadata::default() })
}

impl Workloads {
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
            labels: Option<HashMap<String, String>>,
        }

        let daemon = self.json::<Daemon>("/etc/docker/daemon.json");
        let root = daemon.as_ref().map_or("/var/lib/docker", |daemon| &daemon.data_root);
        let Some(container) =
            self.json::<Container>(&format!("{root}/containers/{id}/config.v2.json"))
        else {
            return self.missing(&[root]);
        };
        let labels = container.config.and_then(|config| config.labels).unwrap_or_default();
        // Compose, Swarm and ECS each number or hash the names of the containers that they make.
        let keys =
            [COMPOSE_SERVICE, "com.docker.swarm.service.name", "com.amazonaws.ecs.container-name"];
        let service = keys.iter().find_map(|key| labels.get(*key));
        named(service.unwrap_or(&container.name).trim_start_matches('/'))
    }

    pub(super) fn podman(&self, id: &str, cgroup: &str) -> Lookup {
        #[derive(Deserialize)]
        struct Container {
            id: String,
            #[serde(default)]
            names: Vec<String>,
        }

        // A rootless container runs under its user's manager, and is stored in that user's home.
        let uid =
            cgroup.split_once("/user@").and_then(|(_, rest)| rest.split('.').next()?.parse().ok());
        let user =
            uid.and_then(|uid: u32| users::find(&self.rootfs, |user| user.uid == uid && uid != 0));
        let store = match user {
            Some(user) => format!("{}/.local/share/containers/storage", user.home),
            None => "/var/lib/containers/storage".to_owned(),
        };
        // The folders are named after the storage driver.
        let folders = self.names_in(&store).filter(|folder| folder.ends_with("-containers"));
        let lists = folders.flat_map(|folder| {
            ["containers", "volatile-containers"]
                .map(|list| format!("{store}/{folder}/{list}.json"))
        });
        let mut containers = lists.filter_map(|list| self.json::<Vec<Container>>(&list)).flatten();
        let found = containers.find(|container| container.id == id);
        found
            .and_then(|found| Some(named(found.names.first()?)))
            .unwrap_or_else(|| self.missing(&[&store]))
    }

    /// The spec is written before the cgroup is made, so there is nothing to wait for.
    pub(super) fn containerd(&self, id: &str) -> Lookup {
        let spec = |namespace| {
            self.json::<Spec>(&format!("{CONTAINERD_TASKS}/{namespace}/{id}/config.json"))
        };
        let annotations =
            self.names_in(CONTAINERD_TASKS).find_map(spec).map(|spec| spec.annotations);
        let name = annotations.as_ref().and_then(|annotations| {
            annotations.get(COMPOSE_SERVICE).or_else(|| annotations.get("nerdctl/name"))
        });
        match name {
            Some(name) => named(name),
            // Docker with a `--cgroup-parent` leaves a bare id in the path.
            None => match self.docker(id) {
                Lookup::Done(metadata) | Lookup::NotYet(metadata) => Lookup::Done(metadata),
            },
        }
    }
}
