//! The plain manifest, which is the chart's defaults: two capabilities and no config.

use crate::daemon_set::{DaemonSet, apply};
use observer_tests::guest::{self, await_exits, scrape, sh, sh_until_ok};
use std::fs;

#[test]
#[ignore = "needs a guest"]
fn short_lived_processes_appear_under_their_workloads() {
    let observer = DaemonSet::from_manifest();
    observer.doctor();
    apply(include_str!("workloads.yaml"));
    fs::write("/etc/kubernetes/manifests/haproxy.yaml", include_str!("static-pod.yaml")).unwrap();
    sh_until_ok("kubectl -n shop get jobs | grep Complete");
    sh(r#"kubectl -n shop patch cronjob nightly-report -p '{"spec": {"suspend": true}}'
        kubectl -n shop wait --for=condition=Complete jobs --all --timeout 10m"#);
    let jobs = sh("kubectl -n shop get jobs --no-headers").lines().count() as u32;

    // The observer waits only so long for these.
    let delays = sh(r#"cd /var/log/containers; for link in checkout*; do
        id=${link##*-}; cgroup=$(find /sys/fs/cgroup -name "*${id%.log}*" -print -quit)
        echo "${link%-*}: named $(($(stat -c %Y $link) - $(stat -c %Y $cgroup))) s after its cgroup"
    done"#);
    println!("{delays}");

    let url = format!("http://{}/metrics", observer.address());
    let expected = [
        ("shop", "checkout", "web", 40),
        ("shop", "checkout", "sidecar", 6),
        ("shop", "database", "server", 5),
        ("shop", "nightly-report", "render", jobs),
        ("kube-system", "haproxy", "proxy", 7),
    ];
    for (namespace, workload, container, exits) in expected {
        let labels = [
            ("k8s_namespace", namespace),
            ("service_name", workload),
            ("k8s_container", container),
            ("cmd", "usleep"),
        ];
        await_exits(&url, &labels, exits);
        println!("{namespace}/{workload}/{container}: {exits} exits");
    }

    let metrics = scrape(&url).unwrap();
    let all: u32 = expected.iter().map(|(.., exits)| exits).sum();
    assert_eq!(metrics.sum("command_exits_total", &[("cmd", "usleep")]), f64::from(all));
    let running = metrics.sum_by("service_name", "command_running", &[]);
    assert!(!running.contains_key("kubernetes"), "a pod went without its name: {running:?}");
    assert!(running["kubelet.service"] >= 1.0);
    let pauses = [("service_name", "checkout"), ("k8s_container", "POD"), ("cmd", "pause")];
    assert_eq!(metrics.sum("command_running", &pauses), 2.0);
    let database = [("service_name", "database"), ("k8s_container", "server")];
    assert_eq!(metrics.value("service_cpu_limit_cores", &database), 0.5);
    assert_eq!(metrics.value("service_memory_limit_bytes", &database), f64::from(64 << 20));
    assert!(metrics.value("service_memory_bytes", &database) > 0.0);
    assert_eq!(metrics.value("collector_up", &[("collector", "history")]), 1.0);
    // On the node, where it outlives the pod.
    sh_until_ok(
        r#""$OBSERVER_BIN" report --history.directory /var/lib/observer-history --service shop/checkout | grep usleep"#,
    );
    assert_eq!(observer.pod(".status.containerStatuses[0].restartCount"), "0");
    if guest::cgroups() == "v2" {
        let web = [("service_name", "checkout"), ("k8s_container", "web")];
        assert_eq!(metrics.sum("service_cgroups", &web), 2.0);
        println!("{}", observer.memory());
    }
}
