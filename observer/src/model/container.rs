//! What naming asks about a container or pod, and what it is told.

use super::labels::{Name, Service};

/// The `k8s_container` of the pause container.
pub const SANDBOX: &str = "POD";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ContainerRuntime {
    Docker,
    Podman,
    Containerd,
    CriO,
}

/// Whose name to look up.
#[derive(Clone, Debug, PartialEq)]
pub enum ContainerQuery {
    /// A pod, or one of its containers.
    Pod { uid: String, container_id: Option<String> },
    /// A container outside Kubernetes.
    Standalone { id: String, runtime: ContainerRuntime },
}

/// Names from the files of a container runtime or the kubelet; empty where unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ContainerNames {
    pub service: Service,
    pub pod_name: Name,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Lookup {
    /// All that there is to know.
    Done(ContainerNames),
    /// What to go by if the rest never comes.
    NotYet(ContainerNames),
}

impl Lookup {
    pub fn into_names(self) -> ContainerNames {
        let (Self::Done(names) | Self::NotYet(names)) = self;
        names
    }
}

/// An exec of a container's own program, which may be the first and so end its prepare time.
pub struct ContainerStart {
    /// The uid of its pod, or outside a pod its own id.
    pub group: String,
    /// Tells it from the others of its pod. A restart has the same.
    pub container: String,
    /// `None` unless `[histogram.prepare]` selects it.
    pub service: Option<Service>,
}
