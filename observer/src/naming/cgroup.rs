//! What a cgroup's path says about the processes in it.

use super::{
    generated::{Place, fold, is_hex},
    machines,
    unit::{self, is_uuid},
};
use crate::{
    model::{ContainerNames, ContainerQuery, ContainerRuntime, Name, Service},
    text,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Root,
    /// Neither a unit nor a container.
    Plain,
    Unit,
    /// A pod, a container, a virtual machine or a runtime's monitor.
    Container,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Container {
    pub id: String,
    pub runtime: ContainerRuntime,
    /// The length of the part of the path that ends with it.
    pub end: usize,
    /// It runs inside a unit of its own, or in a machine whose files are out of sight.
    pub named_by_path: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pod {
    pub uid: String,
    pub end: usize,
    /// The container that Kubernetes made, which may have others inside it.
    pub container_id: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cgroup {
    pub path: String,
    pub kind: Kind,
    /// The name that the path alone gives.
    pub name: Name,
    /// The length of the part of the path that `name` stands for.
    pub owner_end: usize,
    pub container: Option<Container>,
    pub pod: Option<Pod>,
    pub names: ContainerNames,
}

impl Cgroup {
    pub fn parse(path: &str) -> Self {
        let mut cgroup = Self {
            path: path.to_owned(),
            kind: Kind::Root,
            name: Name::default(),
            owner_end: 0,
            container: None,
            pod: None,
            names: ContainerNames::default(),
        };
        let (mut start, mut parent, mut depth) = (0, "", 0);
        let mut in_manager = false;
        for component in path.split('/') {
            let end = start + component.len();
            if !component.is_empty() {
                depth += 1;
                if cgroup.enter_container(&path[..start], parent, component) {
                    in_manager = false;
                } else if unit::is_unit(component)
                    && (in_manager || matches!(cgroup.kind, Kind::Root | Kind::Plain))
                {
                    cgroup.set(Kind::Unit, &unit::fold(component), end);
                    in_manager = unit::is_manager(component);
                } else if depth == 1 {
                    cgroup.set(Kind::Plain, &fold(component, Place::Elsewhere), end);
                } else if depth == 2
                    && cgroup.kind == Kind::Plain
                    && !component.contains(|c: char| c.is_ascii_digit())
                {
                    let name = format!("{}/{}", cgroup.name, fold(component, Place::Elsewhere));
                    cgroup.set(Kind::Plain, &name, end);
                }
                parent = component;
            }
            start = end + 1;
        }
        cgroup
    }

    /// Which of a process's cgroups names it: that in v2, unless it is the root or one in v1 is
    /// a container's.
    pub fn choose(cgroups: [Option<&Self>; 3]) -> Option<usize> {
        let first = |wanted: fn(&Self) -> bool| {
            cgroups.iter().position(|cgroup| cgroup.is_some_and(wanted))
        };
        first(|cgroup| cgroup.container.is_some())
            .or_else(|| first(|cgroup| cgroup.kind == Kind::Container))
            .or_else(|| first(|cgroup| cgroup.kind != Kind::Root))
            .or_else(|| first(|_| true))
    }

    fn set(&mut self, kind: Kind, name: &str, end: usize) {
        (self.kind, self.name, self.owner_end) = (kind, text::name(name), end);
    }

    /// Takes `component` as a pod, a container or the like, if it is one.
    fn enter_container(&mut self, above: &str, parent: &str, component: &str) -> bool {
        let end = above.len() + component.len();
        // Without a slice to put it in, containerd names one cgroup `POD.slice:RUNTIME:ID`.
        let (head, tail) = component.split_once(':').unwrap_or((component, component));
        let pod = pod_uid(head).map(|uid| Pod { uid, end, container_id: None });
        let is_pod = pod.is_some();
        if is_pod {
            (self.pod, self.container) = (pod, None);
            self.set(Kind::Container, "kubernetes", end);
        }

        if let Some((prefix, id)) = split_id(tail) {
            if prefix.ends_with("conmon") {
                self.container = None;
                self.set(Kind::Container, "conmon", end);
                return true;
            }
            let Some(runtime) = runtime(prefix, above) else { return is_pod };
            let named_by_unit = self.pod.is_none()
                && self.kind == Kind::Unit
                && parent.ends_with(".service")
                && !unit::is_manager(parent)
                && !["containerd", "docker", "crio", "podman"]
                    .iter()
                    .any(|p| parent.starts_with(p));
            let in_machine = self.is_machine();
            if let Some(pod) = &mut self.pod {
                if pod.container_id.is_none() {
                    pod.container_id = Some(id.to_owned());
                    self.set(Kind::Container, "kubernetes", end);
                }
            } else if named_by_unit {
                self.kind = Kind::Container;
            } else if in_machine {
                self.set(Kind::Container, &format!("{}/{}", self.name, default_name(runtime)), end);
            } else {
                self.set(Kind::Container, default_name(runtime), end);
            }
            let named_by_path = named_by_unit || in_machine;
            self.container = Some(Container { id: id.to_owned(), runtime, end, named_by_path });
            return true;
        }
        if self.pod.is_none()
            && let Some(name) = machines::name(above, parent, component)
            && !name.is_empty()
        {
            self.container = None;
            self.set(Kind::Container, &name, end);
            return true;
        }
        is_pod
    }

    /// The service of a process here that no rule or ancestor names.
    pub fn service(&self) -> Service {
        let mut service = self.names.service.clone();
        if service.service_name.is_empty() || self.is_monitor() {
            service.service_name = self.name.clone();
        }
        service
    }

    /// Whether it is in an LXC container or the like, and in nothing within that.
    fn is_machine(&self) -> bool {
        self.kind == Kind::Container && self.pod_or_container().is_none() && !self.is_monitor()
    }

    pub fn is_monitor(&self) -> bool {
        self.kind == Kind::Container
            && self.container.is_none()
            && matches!(&*self.name, "conmon" | "lxc.monitor")
    }

    /// The id of its container or pod, if files outside the cgroup tree may hold a better name.
    pub fn lookup_key(&self) -> Option<&str> {
        let unnamed = self.container.as_ref().is_some_and(|container| !container.named_by_path);
        let in_pod = self.pod.as_ref().map(|pod| pod.container_id.as_ref().unwrap_or(&pod.uid));
        let key = in_pod.or(self.container.as_ref().map(|container| &container.id));
        key.map(String::as_str).filter(|_| unnamed || self.pod.is_some() && !self.is_monitor())
    }

    /// What to look for in those files.
    pub fn query(&self) -> Option<ContainerQuery> {
        self.lookup_key()?;
        if let Some(Pod { uid, container_id, .. }) = self.pod.clone() {
            return Some(ContainerQuery::Pod { uid, container_id });
        }
        let Container { id, runtime, .. } = self.container.clone()?;
        Some(ContainerQuery::Standalone { id, runtime })
    }

    /// The uid of its pod, or outside a pod the id of its container. With the length of the part
    /// of the path that ends with that.
    pub fn pod_or_container(&self) -> Option<(&str, usize)> {
        let pod = self.pod.as_ref().map(|pod| (&*pod.uid, pod.end));
        pod.or_else(|| self.container.as_ref().map(|container| (&*container.id, container.end)))
    }

    /// The user, other than root, whose service manager this is under. That user can make cgroups
    /// here at will, and keeps the names of their containers in their own home.
    pub fn rootless_user(&self) -> Option<u32> {
        let (_, after) = self.path.split_once("/user@")?;
        after.split('.').next()?.parse().ok().filter(|uid| *uid != 0)
    }

    /// The same for two cgroups exactly if no container's boundary lies between them.
    pub fn boundary(&self) -> &str {
        match (&self.container, self.kind) {
            (Some(container), _) => &container.id,
            (None, Kind::Container) => &self.path[..self.owner_end],
            (None, _) => "",
        }
    }
}

/// The service of a container that nothing else names.
fn default_name(runtime: ContainerRuntime) -> &'static str {
    match runtime {
        ContainerRuntime::Docker => "docker",
        ContainerRuntime::Podman => "podman",
        ContainerRuntime::Containerd => "containerd",
        ContainerRuntime::CriO => "kubernetes",
    }
}

/// From `podUID` or `kubepods-…-podUID.slice`. A static pod has a hash in place of a UUID.
fn pod_uid(component: &str) -> Option<String> {
    let (prefix, uid) = component.strip_suffix(".slice").unwrap_or(component).rsplit_once("pod")?;
    let is_uid = is_uuid(uid) || uid.len() == 32 && is_hex(uid);
    (is_uid && (prefix.is_empty() || prefix.ends_with('-'))).then(|| uid.replace('_', "-"))
}

/// Splits `PREFIX-ID.scope`, `PREFIX:ID` or a bare id.
fn split_id(component: &str) -> Option<(&str, &str)> {
    let stem = component.strip_suffix(".scope").unwrap_or(component);
    let (prefix, id) = stem.rsplit_once(['-', ':']).unwrap_or(("", stem));
    (id.len() == 64 && is_hex(id)).then_some((prefix, id))
}

fn runtime(prefix: &str, above: &str) -> Option<ContainerRuntime> {
    let below = |words: &[&str]| words.iter().any(|word| above.contains(word));
    Some(match prefix {
        "docker" => ContainerRuntime::Docker,
        "libpod" | "libpod-payload" => ContainerRuntime::Podman,
        "cri-containerd" | "containerd" | "nerdctl" => ContainerRuntime::Containerd,
        "crio" => ContainerRuntime::CriO,
        "" if below(&["libpod", "podman"]) => ContainerRuntime::Podman,
        "" if below(&["/docker", "/ecs", "/actions_job"]) => ContainerRuntime::Docker,
        "" => ContainerRuntime::Containerd,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_samples_get_their_names() {
        for row in crate::testing::rows(include_str!("../../data/cgroup-paths.tsv")) {
            let cgroup = Cgroup::parse(row[0]);
            let container = cgroup.container.as_ref().map_or("-", |container| &container.id);
            let pod = cgroup.pod.as_ref().map_or("-", |pod| &pod.uid);
            assert_eq!([&*cgroup.name, container, pod], row[1..], "{}", row[0]);
        }
    }

    #[test]
    fn the_owner_is_the_cgroup_that_gives_the_name() {
        let id = "ab".repeat(32);
        for (path, owner) in [
            ("/system.slice/a.service/worker/1".to_owned(), "/system.slice/a.service".to_owned()),
            ("/gitaly/gitaly-1/repos-0".to_owned(), "/gitaly".to_owned()),
            (format!("/docker/{id}/init.scope"), format!("/docker/{id}")),
            (format!("/web.service/libpod-payload-{id}"), "/web.service".to_owned()),
        ] {
            assert_eq!(path[..Cgroup::parse(&path).owner_end], owner);
        }
    }
}
