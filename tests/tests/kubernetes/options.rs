//! The chart's options.

use crate::{
    cluster,
    daemon_set::{DaemonSet, apply},
};
use observer_tests::{
    eventually,
    guest::{scrape, sh, try_sh},
};
use serde_json::{Value, json};

const PREPARE: &str = "service_prepare_duration_seconds";

fn pod(name: &str, spec: &Value) -> String {
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}).to_string()
}

#[test]
#[ignore = "needs a guest"]
fn a_new_config_rolls_out_and_an_init_container_shows_as_prepare_time() {
    let observer = DaemonSet::from_chart(&json!({}));
    let first = observer.pod(".metadata.uid");
    observer.upgrade(&json!({"config": "[histogram.prepare]\nbuckets = [5, 600]\n"}));
    assert_ne!(observer.pod(".metadata.uid"), first);

    let image = "localhost/busybox:1";
    let spec = json!({
        "initContainers": [{"name": "clone", "image": image, "command": ["sleep", "5"]}],
        "containers": [{"name": "build", "image": image}],
    });
    apply(&pod("pipeline", &spec));
    sh("kubectl -n shop wait --for=condition=Ready pod/pipeline --timeout 10m");
    let url = format!("http://{}/metrics", observer.address());
    let of = |container| [("service_name", "pipeline"), ("k8s_container", container)];
    let (count, sum) = (format!("{PREPARE}_count"), format!("{PREPARE}_sum"));
    let metrics = eventually(|| {
        let metrics = scrape(&url)?;
        let started = metrics.try_sum(&count, &of("build")) > Some(0.0);
        started.then_some(metrics).ok_or("`build` is not in the histogram".to_owned())
    });
    let counts = metrics.sum_by("k8s_container", &count, &[("service_name", "pipeline")]);
    assert_eq!(counts, [("build".to_owned(), 1.0), ("clone".to_owned(), 1.0)].into());
    let (clone, build) = (metrics.sum(&sum, &of("clone")), metrics.sum(&sum, &of("build")));
    println!("prepare time: {clone:.1} s for the init container, {build:.1} s for the next");
    assert!(build - clone >= 5.0);
}

#[test]
#[ignore = "needs a guest"]
fn details_are_read_of_another_user_s_process() {
    let values = json!({"details": {"enabled": true}, "config": "[details]\ncmd = 'workload'\n"});
    let observer = DaemonSet::from_chart(&values);
    let container = json!({
        "name": "db",
        "image": "localhost/busybox:1",
        "command": ["workload", "hold-mib", "20", "open-files", "30", "40", "sleep", "9999"],
        "securityContext": {"runAsUser": 1000},
    });
    apply(&pod("store", &json!({"containers": [container], "terminationGracePeriodSeconds": 0})));
    sh("kubectl -n shop wait --for=condition=Ready pod/store --timeout 10m");
    let (url, store) =
        (format!("http://{}/metrics", observer.address()), [("service_name", "store")]);
    eventually(|| {
        let metrics = scrape(&url)?;
        let found = ["open_files", "proportional_bytes"]
            .map(|it| metrics.try_sum(&format!("command_{it}"), &store));
        (found[0] == Some(30.0) && found[1] > Some(2e7)).then_some(()).ok_or(format!("{found:?}"))
    });
}

/// The program is only in the pod's image, and runs as a user of its own.
fn assert_profiles_a_pod(values: &Value) {
    let observer = DaemonSet::from_chart(values);
    observer.doctor();
    let container = json!({
        "name": "spin",
        "image": "localhost/busybox:1",
        "command": ["workload", "burn", "9999"],
        "securityContext": {"runAsUser": 1000},
        "resources": {"limits": {"cpu": "500m"}},
    });
    apply(&pod("hot", &json!({"containers": [container], "terminationGracePeriodSeconds": 0})));
    sh("kubectl -n shop wait --for=condition=Ready pod/hot --timeout 10m");

    let graph =
        sh(&format!("curl -fsS 'http://{}/debug/flamegraph?seconds=10'", observer.address()));
    assert!(graph.contains("workload::burn"), "{graph}");

    observer.exec(
        "profile --path.rootfs /host --path.cgroupfs /host/sys/fs/cgroup \
        --duration 10s -o /var/lib/observer/node.folded",
    );
    let volumes = format!("/var/lib/kubelet/pods/{}/volumes", observer.pod(".metadata.uid"));
    let stacks = sh(&format!("cat {volumes}/*empty-dir/state/node.folded"));
    let hot =
        stacks.lines().find(|stack| stack.starts_with("hot;") && stack.contains("workload::burn"));
    println!("{}", hot.unwrap_or_else(|| panic!("{stacks}")));
    assert!(stacks.contains("do_syscall_64_[k]"), "kernel frames have no names:\n{stacks}");
    println!("{}", observer.memory());
}

#[test]
#[ignore = "needs a guest"]
fn a_profile_names_a_function_in_a_pod_with_the_least_capabilities() {
    sh("sysctl kernel.perf_event_paranoid=2");
    assert_profiles_a_pod(&json!({"profile": {"enabled": true}}));
}

#[test]
#[ignore = "needs a guest"]
fn a_profile_names_a_function_in_a_pod_when_privileged() {
    // Debian's default.
    sh("sysctl kernel.perf_event_paranoid=3");
    assert_profiles_a_pod(&json!({"profile": {"enabled": true}, "privileged": true}));
}

#[test]
#[ignore = "needs a guest"]
fn the_pod_becomes_ready_behind_tls_and_a_password() {
    cluster::ensure_running();
    sh(r#"mkdir /tmp/web; cd /tmp/web
        openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN=observer \
            -addext subjectAltName=DNS:observer -keyout tls.key -out tls.crt
        echo 'tls_server_config: {cert_file: tls.crt, key_file: tls.key}' > web.yml
        echo 'basic_auth_users: {prometheus: "$2b$04$erHhaGUBeLy97h36ojg1M.xPWvjMJ5/RpGLjuNZGzLBTNv2zRCSBy"}' >> web.yml
        kubectl create namespace observer || true
        kubectl -n observer create secret generic web --from-file ."#);
    let observer = DaemonSet::from_chart(&json!({"web": {"secretName": "web", "scheme": "https"}}));
    let address = observer.address();
    let tls =
        format!("--cacert /tmp/web/tls.crt --connect-to ::{address} https://observer/metrics");
    assert!(scrape(&format!("--user prometheus:secret {tls}")).unwrap().has("build_info"));
    assert!(try_sh(&format!("curl -fsS {tls}")).unwrap_err().contains("401"));
    assert!(scrape(&format!("http://{address}/metrics")).is_err());
}

#[test]
#[ignore = "needs a guest"]
fn pods_are_named_with_the_values_for_openshift_and_with_their_logs_moved() {
    cluster::ensure_running();
    sh(
        "echo 'podLogsDir: /var/pod-logs' >> /etc/kubernetes/kubelet.yaml; systemctl restart kubelet",
    );
    let observer = DaemonSet::from_chart(&json!({
        "podLogsDir": "/var/pod-logs",
        "seccompProfile": {"type": "Unconfined"},
        "serviceAccount": {"name": "watcher"},
        "openshift": true,
        "userNames": true,
        "config": "[[service]]\nname = 'etcd:${user}'\ncomm = 'etcd'",
    }));
    let bound = "kubectl -n observer get rolebinding observer -o 'jsonpath={.subjects[0].name}'";
    assert_eq!([sh(bound), observer.pod(".spec.serviceAccountName")], ["watcher"; 2]);
    sh("grep -P '^Seccomp:\\t0' /proc/$(pidof -s observer)/status");

    // Only the pod's folder names its sandbox.
    apply(&pod("moved", &json!({"containers": [{"name": "a", "image": "localhost/busybox:1"}]})));
    sh("kubectl -n shop wait --for=condition=Ready pod/moved --timeout 10m");
    sh("ls -d /var/pod-logs/shop_moved_*");
    let url = format!("http://{}/metrics", observer.address());
    let sandbox = [("service_name", "moved"), ("k8s_container", "POD"), ("cmd", "pause")];
    eventually(|| {
        let metrics = scrape(&url)?;
        let is_named = [&sandbox[..], &[("service_name", "etcd:root")]]
            .iter()
            .all(|labels| metrics.try_sum("command_running", labels) == Some(1.0));
        is_named.then_some(()).ok_or(metrics.summary())
    });
    drop(observer);
    sh("sed -i /podLogsDir/d /etc/kubernetes/kubelet.yaml; systemctl restart kubelet");
}
