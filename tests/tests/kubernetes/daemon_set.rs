//! The observer's DaemonSet, for the length of one test.

use crate::cluster;
use observer_tests::guest::{sh, sh_until_ok, try_sh};
use serde_json::Value;
use std::{fs, thread};

pub struct DaemonSet {
    uninstall: &'static str,
}

impl DaemonSet {
    pub fn from_manifest() -> Self {
        cluster::ensure_running();
        sh("kubectl apply -f /payload/deploy/kubernetes/observer.yaml");
        let uninstall = "kubectl -n observer delete daemonset,configmap,serviceaccount observer";
        let set = Self { uninstall };
        set.await_rollout();
        set
    }

    pub fn from_chart(values: &Value) -> Self {
        cluster::ensure_running();
        let set = Self { uninstall: "helm -n observer uninstall observer" };
        set.upgrade(values);
        set
    }

    /// The last release's chart and image. `flags` are Helm's.
    pub fn from_released_chart(flags: &str) -> Self {
        cluster::ensure_running();
        let set = Self { uninstall: "helm -n observer uninstall observer" };
        sh("ctr -n k8s.io images import /payload/released/image.tar");
        set.helm(&format!("/payload/released/deploy/helm/observer {flags}"));
        set
    }

    pub fn upgrade(&self, values: &Value) {
        fs::write("/tmp/values.json", values.to_string()).unwrap();
        self.helm("/payload/deploy/helm/observer --values /tmp/values.json");
    }

    pub fn helm(&self, chart_and_flags: &str) {
        sh(&format!(
            "helm upgrade --install observer {chart_and_flags} --namespace observer --create-namespace"
        ));
        self.await_rollout();
    }

    fn await_rollout(&self) {
        sh("kubectl -n observer rollout status daemonset/observer --timeout 10m");
    }

    /// A field of its one pod, such as `.status.podIP`.
    pub fn pod(&self, field: &str) -> String {
        sh(&format!("kubectl -n observer get pods -o 'jsonpath={{.items[0]{field}}}'"))
    }

    pub fn address(&self) -> String {
        format!("{}:10091", self.pod(".status.podIP"))
    }

    /// Runs `observer ARGS` in its pod.
    pub fn exec(&self, args: &str) -> String {
        sh(&format!("kubectl -n observer exec daemonset/observer -- observer {args}"))
    }

    /// What the container's cgroup has been charged, kernel maps included. For values.yaml.
    pub fn memory(&self) -> String {
        let id = self.pod(".status.containerStatuses[0].containerID").replace("containerd://", "");
        sh(&format!(
            "cd $(find /sys/fs/cgroup -name '*{id}*')
            numfmt --to iec-i --format 'memory now: %fB' < memory.current
            numfmt --to iec-i --format 'memory at its peak: %fB' < memory.peak"
        ))
    }

    pub fn doctor(&self) {
        let paths = "--path.rootfs /host --path.cgroupfs /host/sys/fs/cgroup";
        println!("{}", self.exec(&format!("doctor {paths}")));
    }
}

impl Drop for DaemonSet {
    fn drop(&mut self) {
        if thread::panicking() {
            let state = "kubectl get pods -A; kubectl -n observer logs daemonset/observer";
            println!("{}", try_sh(state).unwrap_or_else(|failure| failure));
        }
        _ = try_sh(self.uninstall);
        _ = try_sh("kubectl delete namespace shop --wait=false; rm -f /etc/kubernetes/manifests/*");
        _ = try_sh("kubectl -n observer wait --for=delete pods --all --timeout 10m");
    }
}

/// Creates objects in the namespace `shop`, which goes when the DaemonSet does.
pub fn apply(objects: &str) {
    fs::write("/tmp/objects.yaml", objects).unwrap();
    // The last test's may still be on its way out.
    sh_until_ok("kubectl create namespace shop");
    sh_until_ok("kubectl -n shop apply -f /tmp/objects.yaml");
}
