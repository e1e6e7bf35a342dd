//! A one-node cluster of the real Kubernetes programs and containerd, inside the guest.

use observer_tests::guest::{self, sh, sh_until_ok};
use serde_json::json;
use std::{fs, sync::LazyLock};

/// On a dummy interface: the guest has no network device.
const NODE_IP: &str = "10.0.0.1";
/// One self-signed certificate is the authority, both servers and the administrator.
const CERTIFICATE: &str = "/etc/kubernetes/cluster.crt";
const KEY: &str = "/etc/kubernetes/cluster.key";
const KUBECONFIG: &str = "/root/.kube/config";

/// Starts the cluster for the first test that asks, with the images `observer` and `busybox`.
pub fn ensure_running() {
    static CLUSTER: LazyLock<()> = LazyLock::new(|| {
        configure();
        start_api_server();
        sh("systemctl start containerd");
        import_images();
        sh_until_ok(&format!("{} https://127.0.0.1:6443/readyz", curl()));
        start_the_rest();
        sh_until_ok(&format!("{} https://127.0.0.1:6443/api/v1/nodes | grep KubeletReady", curl()));
        sh_until_ok("kubectl get serviceaccount default");
    });
    *CLUSTER;
}

/// Much cheaper to poll with than kubectl.
fn curl() -> String {
    format!("curl -fsS --cacert {CERTIFICATE} --cert {CERTIFICATE} --key {KEY}")
}

fn configure() {
    sh(&format!(
        "mkdir -p /etc/kubernetes/manifests /etc/cni/net.d /root/.kube
        modprobe -a overlay dummy bridge veth
        ip link add node type dummy
        ip address add {NODE_IP}/24 dev node
        ip link set node up
        ip route add default dev node
        openssl ecparam -name prime256v1 -genkey -noout -out {KEY}
        openssl req -x509 -key {KEY} -out {CERTIFICATE} -subj /O=system:masters/CN=guest \
            -addext subjectAltName=IP:{NODE_IP},IP:127.0.0.1"
    ));
    let server = json!({"server": "https://127.0.0.1:6443", "certificate-authority": CERTIFICATE});
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "guest",
        "contexts": [{"name": "guest", "context": {"cluster": "guest", "user": "guest"}}],
        "clusters": [{"name": "guest", "cluster": server}],
        "users": [{"name": "guest", "user": {"client-certificate": CERTIFICATE, "client-key": KEY}}],
    });
    let addresses = json!({"type": "host-local", "subnet": "10.88.0.0/24"});
    let network = json!({
        "cniVersion": "1.0.0",
        "name": "pods",
        "plugins": [{"type": "bridge", "isGateway": true, "ipam": addresses}],
    });
    // Each driver gives cgroup paths of its own shape, and is usual on one layout.
    let systemd = guest::cgroups() == "v2";
    let driver = if systemd { "systemd" } else { "cgroupfs" };
    let containerd = include_str!("containerd.toml").replace("SYSTEMD", &systemd.to_string());
    for (path, text) in [
        (KUBECONFIG, kubeconfig.to_string()),
        ("/etc/cni/net.d/10-pods.conflist", network.to_string()),
        ("/etc/containerd/config.toml", containerd),
        ("/etc/kubernetes/kubelet.yaml", include_str!("kubelet.yaml").replace("DRIVER", driver)),
    ] {
        fs::write(path, text).unwrap();
    }
}

fn start(program: &str, flags: &str) {
    sh(&format!(
        "systemd-run --unit {program} -p Restart=on-failure -p RestartSec=2 {program} {flags}"
    ));
}

fn start_api_server() {
    start("etcd", "--data-dir /run/etcd");
    start(
        "kube-apiserver",
        &format!(
            "--etcd-servers http://127.0.0.1:2379 --advertise-address {NODE_IP} \
            --tls-cert-file {CERTIFICATE} --tls-private-key-file {KEY} \
            --client-ca-file {CERTIFICATE} --authorization-mode RBAC \
            --kubelet-client-certificate {CERTIFICATE} --kubelet-client-key {KEY} \
            --service-account-key-file {KEY} --service-account-signing-key-file {KEY} \
            --service-account-issuer guest --service-cluster-ip-range 10.96.0.0/24 \
            --kubelet-preferred-address-types InternalIP --allow-privileged \
            --enable-priority-and-fairness=false"
        ),
    );
}

fn start_the_rest() {
    let client = format!("--kubeconfig {KUBECONFIG}");
    let alone = format!("{client} --leader-elect=false --secure-port 0");
    start("kube-scheduler", &alone);
    start(
        "kube-controller-manager",
        &format!("{alone} --root-ca-file {CERTIFICATE} --node-monitor-grace-period 10m"),
    );
    start(
        "kubelet",
        &format!("{client} --config /etc/kubernetes/kubelet.yaml --node-ip {NODE_IP}"),
    );
}

/// With no command, `busybox` waits for SIGTERM, which also makes it the pause image.
fn import_images() {
    let root = guest::busybox_root();
    sh(&format!(
        r#"ctr -n k8s.io images import "$OBSERVER_IMAGE"
        printf '#!/bin/sh\ntrap exit TERM\n/bin/sleep 999999 & wait\n' > {root}/bin/pause
        chmod +x {root}/bin/pause
        /payload/deploy/image-root "$OBSERVER_WORKLOAD" {root}
        tar -C {root} -c . | podman import -q --change 'CMD ["/bin/pause"]' - localhost/busybox:1
        podman save -q localhost/busybox:1 | ctr -n k8s.io images import -"#
    ));
}
