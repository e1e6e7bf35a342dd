//! Pods, from the kubelet's log folders and the annotations in a runtime's container specs.

use super::files::RuntimeFiles;
use crate::{
    model::{ContainerNames, Lookup, SANDBOX, Service},
    naming::workload_name,
    text,
};
use serde::Deserialize;

/// Holds `NAMESPACE_POD_UID/CONTAINER/`, made before the pod's first container.
const POD_LOGS: &str = "/var/log/pods";
/// Holds `POD_NAMESPACE_CONTAINER-ID.log`, made just after each container starts.
const CONTAINER_LOGS: &str = "/var/log/containers";

/// Each holds a folder for each running container; and the spec's place in that folder.
const SPECS: [(&str, &str); 3] = [
    ("/run/containerd/io.containerd.runtime.v2.task/k8s.io", "config.json"),
    ("/run/k3s/containerd/io.containerd.runtime.v2.task/k8s.io", "config.json"),
    ("/run/containers/storage/overlay-containers", "userdata/config.json"),
];

#[derive(Deserialize)]
pub(super) struct Spec {
    #[serde(default)]
    pub annotations: Annotations,
}

#[derive(Default, Deserialize)]
pub(super) struct Annotations {
    #[serde(rename = "io.kubernetes.cri.container-type")]
    containerd_kind: Option<String>,
    #[serde(rename = "io.kubernetes.cri.sandbox-namespace")]
    containerd_namespace: Option<String>,
    #[serde(rename = "io.kubernetes.cri.sandbox-name")]
    containerd_pod: Option<String>,
    #[serde(rename = "io.kubernetes.cri.container-name")]
    containerd_container: Option<String>,
    #[serde(rename = "io.kubernetes.cri-o.ContainerType")]
    cri_o_kind: Option<String>,
    #[serde(rename = "io.kubernetes.pod.namespace")]
    cri_o_namespace: Option<String>,
    #[serde(rename = "io.kubernetes.pod.name")]
    cri_o_pod: Option<String>,
    #[serde(rename = "io.kubernetes.container.name")]
    cri_o_container: Option<String>,
    #[serde(rename = "com.docker.compose.service")]
    pub compose_service: Option<String>,
    #[serde(rename = "nerdctl/name")]
    pub nerdctl_name: Option<String>,
}

struct Names {
    namespace: String,
    pod: String,
    container: String,
}

impl RuntimeFiles {
    pub(super) fn in_pod(&self, uid: &str, container_id: Option<&str>) -> Lookup {
        let of_container =
            container_id.and_then(|id| self.by_spec(id).or_else(|| self.by_link(id)));
        if let Some(names) = of_container {
            return Lookup::Done(self.fold(names, uid));
        }
        match self.by_pod_folder(uid) {
            None => self.missing(&["/var/log", SPECS[0].0, SPECS[1].0, SPECS[2].0]),
            Some(names) if container_id.is_none() => Lookup::Done(self.fold(names, uid)),
            Some(names) => Lookup::NotYet(self.fold(names, uid)),
        }
    }

    fn by_spec(&self, id: &str) -> Option<Names> {
        let spec = |(folder, file)| self.json::<Spec>(&format!("{folder}/{id}/{file}"));
        let found = SPECS.into_iter().find_map(spec)?.annotations;
        Some(Names {
            namespace: found.containerd_namespace.or(found.cri_o_namespace)?,
            pod: found.containerd_pod.or(found.cri_o_pod)?,
            container: match found.containerd_kind.or(found.cri_o_kind).as_deref() {
                Some("sandbox") => SANDBOX.to_owned(),
                _ => found.containerd_container.or(found.cri_o_container)?,
            },
        })
    }

    fn by_link(&self, id: &str) -> Option<Names> {
        let suffix = format!("-{id}.log");
        self.names_in(CONTAINER_LOGS).find_map(|link| {
            let mut parts = link.strip_suffix(&suffix)?.splitn(3, '_').map(str::to_owned);
            Some(Names { pod: parts.next()?, namespace: parts.next()?, container: parts.next()? })
        })
    }

    fn by_pod_folder(&self, uid: &str) -> Option<Names> {
        self.names_in(POD_LOGS).find_map(|folder| {
            let (namespace, pod) = folder.strip_suffix(uid)?.strip_suffix('_')?.split_once('_')?;
            Some(Names { namespace: namespace.into(), pod: pod.into(), container: String::new() })
        })
    }

    fn without_node<'a>(&self, names: &'a Names, uid: &str) -> &'a str {
        let pod = names.pod.as_str();
        let known = self.nodes.iter().filter_map(|node| pod.strip_suffix(node)?.strip_suffix('-'));
        known.min_by_key(|own| own.len()).unwrap_or_else(|| {
            // The node's name is not ours to see. The pod's own is usually that of a container.
            let containers = self.names_in(&format!("{POD_LOGS}/{}_{pod}_{uid}", names.namespace));
            let containers = containers.chain([names.container.clone()]);
            let own = containers.filter(|name| pod.starts_with(&format!("{name}-")));
            &pod[..own.map(|name| name.len()).max().or(pod.rfind('-')).unwrap_or(pod.len())]
        })
    }

    fn fold(&self, names: Names, uid: &str) -> ContainerNames {
        let pod = names.pod.as_str();
        // Only a static pod has a hash for its uid, and the name of its node after its own.
        let workload = match uid.contains('-') {
            true => workload_name(pod),
            false => self.without_node(&names, uid).to_owned(),
        };
        let service = Service {
            service_name: text::name(&workload),
            k8s_namespace: text::name(&names.namespace),
            k8s_container: text::name(&names.container),
        };
        ContainerNames { service, pod_name: text::name(pod) }
    }
}
