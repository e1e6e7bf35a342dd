//! Containers and pods, named from the files that their runtimes would write.

use observer_tests::*;
use std::fs;

pub fn id(number: usize) -> String {
    format!("{number:064x}")
}

fn uid(number: usize) -> String {
    format!("{number:08x}-2c4e-4526-ae0c-35ffceb91544")
}

fn start(sandbox: &Sandbox, config: &str) -> Daemon {
    sandbox.write("root/etc/hostname", "node7\n");
    for folder in ["var/log/pods", "var/log/containers", "var/lib/docker"] {
        fs::create_dir_all(sandbox.path("root").join(folder)).unwrap();
    }
    Daemon::with(sandbox, config, &["--path.rootfs", sandbox.path("root").to_str().unwrap()])
}

/// Writes the kubelet's link for container `number`.
fn link(sandbox: &Sandbox, pod: &str, container: &str, number: usize) -> std::path::PathBuf {
    sandbox.write(format!("root/var/log/containers/{pod}_shop_{container}-{}.log", id(number)), "")
}

#[test]
fn a_long_path_and_a_late_link_give_one_right_series() {
    let sandbox = Sandbox::new();
    let (daemon, pod) = (start(&sandbox, ""), "checkout-7d9f8c6b54-x2k9p");
    sandbox.write(format!("root/var/log/pods/shop_{pod}_{}/app/0.log", uid(1)), "");
    let slices = "kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-burstable.slice";
    let in_node = format!("system.slice/docker-{}.scope/{slices}", id(9));
    let pod_cgroup = sandbox.unit(&format!(
        "{in_node}/kubelet-kubepods-burstable-pod{}.slice",
        uid(1).replace('-', "_")
    ));
    let [pause, app] =
        [1, 2].map(|number| pod_cgroup.child(&format!("cri-containerd-{}.scope", id(number))));
    assert!(app.path.len() > 320);
    Running::run(&mut pause.command(sandbox.link("pause", "/bin/true")));
    Running::run(&mut app.workload("server", "burn 0.05"));
    app.remove();
    for _ in 0..10 {
        assert!(daemon.scrape().values("cmd", &[]).iter().all(|cmd| cmd == "pause"));
        sleep(0.1);
    }
    link(&sandbox, pod, "app", 2);

    let metrics = daemon.settled(&[("service_name", "checkout"), ("k8s_namespace", "shop")], 2);
    assert_eq!(metrics.values("cmd", &[("k8s_container", "app")]), ["server"]);
    assert_eq!(metrics.values("cmd", &[("k8s_container", "POD")]), ["pause"]);
    assert_eq!(metrics.sum("label_sets", &[]), 2.0);
}

#[test]
fn only_a_pod_s_first_container_is_taken_for_the_pause_container() {
    let sandbox = Sandbox::new();
    let (daemon, program) = (start(&sandbox, ""), sandbox.link("pause", "/bin/true"));
    sandbox.write(format!("root/var/log/pods/shop_spare-0_{}/reserve/0.log", uid(1)), "");
    let pod = sandbox.unit(&format!("kubepods/pod{}", uid(1)));
    for number in [1, 2] {
        Running::run(&mut pod.child(&id(number)).command(&program));
    }
    daemon.settled(&[("k8s_container", "POD")], 1);
    link(&sandbox, "spare-0", "reserve", 2);
    let metrics = daemon.settled(&[("service_name", "spare")], 2);
    assert_eq!(metrics.values("k8s_container", &[]), ["POD", "reserve"]);
}

#[test]
fn a_rule_selects_pods_by_namespace_and_name() {
    let sandbox = Sandbox::new();
    let rule = |name, namespace| {
        format!(
            "[[service]]\nname = '{name}'\nk8s_namespace = '{namespace}'\nk8s_pod = '^agent-2-'\n"
        )
    };
    let daemon = start(&sandbox, &(rule("elsewhere", "bank") + &rule("agent-2", "shop")));
    for (number, pod) in [(1, "agent-2-x2k9p"), (2, "web-0")] {
        link(&sandbox, pod, "main", number);
        let cgroup = sandbox.unit(&format!("kubepods/pod{}/{}", uid(number), id(number)));
        Running::run(&mut cgroup.workload("server", ""));
    }
    assert_eq!(daemon.settled(&[], 2).values("service_name", &[]), ["agent-2", "web"]);
}

#[test]
fn a_static_pod_has_its_name() {
    let sandbox = Sandbox::new();
    let daemon = start(&sandbox, "");
    link(&sandbox, "kube-apiserver-node7", "apiserver", 1);
    let cgroup =
        sandbox.unit(&format!("kubepods/burstable/pod46378063a19e2a8c1f872972e11c0309/{}", id(1)));
    Running::run(&mut cgroup.workload("server", ""));
    daemon.settled(&[("service_name", "kube-apiserver"), ("k8s_container", "apiserver")], 1);
}

#[test]
fn a_container_that_is_soon_removed_keeps_its_name_and_one_with_no_files_gets_its_runtime_s() {
    let sandbox = Sandbox::new();
    let daemon = start(&sandbox, "");
    let file = sandbox.write(
        format!("root/var/lib/docker/containers/{}/config.v2.json", id(1)),
        r#"{"Name": "/job"}"#,
    );
    let container = sandbox.unit(&format!("docker-{}.scope", id(1)));
    // Long enough for a busy test machine to schedule the daemon; shorter than its timer.
    Running::run(&mut container.workload("task", "sleep 0.3"));
    container.remove();
    fs::remove_file(file).unwrap();
    Running::run(&mut sandbox.unit(&format!("docker-{}.scope", id(2))).workload("task", ""));
    assert_eq!(daemon.settled(&[], 2).values("service_name", &[]), ["docker", "job"]);
}

#[test]
fn samples_wait_for_a_late_name_as_the_counters_do() {
    let sandbox = Sandbox::new();
    let daemon = start(&sandbox, &profile::config(&sandbox, 99, ""));
    let folded = profile::record(&daemon, || {
        let container = sandbox.unit(&format!("docker-{}.scope", id(1)));
        let mut task = Running::start(&mut container.workload("task", "burn 1 say wait burn 0.5"));
        task.hear();
        let file = format!("root/var/lib/docker/containers/{}/config.v2.json", id(1));
        sandbox.write(file, r#"{"Name": "/web"}"#);
        task.finish();
        assert_eq!(daemon.settled(&[], 1).values("service_name", &[]), ["web"]);
    });
    let profile = profile::Folded::read(&folded);
    let named = profile.count(|stack| stack.service == "web");
    assert!(named > 100 && named == profile.total(), "{profile}");
}

#[test]
fn prepare_time_runs_from_the_pod_to_each_container_s_first_exec() {
    let sandbox = Sandbox::new();
    let daemon = start(&sandbox, "[histogram.prepare]\nbuckets = [1, 600]");
    let pod = sandbox.unit(&format!("kubepods/pod{}", uid(1)));
    sandbox.write(format!("root/var/log/pods/shop_ci-0_{}/build/0.log", uid(1)), "");
    Running::run(&mut pod.child(&id(1)).command(sandbox.link("pause", "/bin/true")));
    // The second is the first, restarted.
    for number in [2, 3] {
        link(&sandbox, "ci-0", "build", number);
        Running::run(
            &mut pod.child(&id(number)).workload("runc", "sleep 1.2 exec make fork exec cc"),
        );
    }
    let metrics = daemon.settled(&[("service_name", "ci")], 5);
    let buckets = metrics.select("service_prepare_duration_seconds_bucket", &[]);
    let buckets: Vec<_> =
        buckets.map(|sample| (&*sample.labels["k8s_container"], sample.value)).collect();
    assert_eq!(buckets, [("build", 0.0), ("build", 1.0), ("build", 1.0)]);
    metrics.assert_promtool_accepts();
}

#[test]
fn the_last_values_of_many_brief_pods_are_scraped_and_then_go() {
    const PODS: usize = 10_000;
    const AT_ONCE: usize = 250;
    let sandbox = Sandbox::new();
    // History must be at work in the early quarter too, and at 10 s it might not have begun.
    let config = "[series]\nmax = 2000\nexpire_after = '100ms'\n[history]\ninterval = '1s'";
    let daemon = start(&sandbox, config);
    let mut resident = Vec::new();
    for first in (0..PODS).step_by(AT_ONCE) {
        let links = (first..first + AT_ONCE).map(|number| {
            let link = link(&sandbox, &format!("job{number}"), "main", number);
            let pod = sandbox.unit(&format!("kubepods/pod{}", uid(number)));
            Running::run(&mut pod.child(&id(number)).command("/bin/true"));
            pod.remove();
            link
        });
        let links: Vec<_> = links.collect();
        let mut unseen: std::collections::HashSet<_> =
            (first..first + AT_ONCE).map(|n| format!("job{n}")).collect();
        eventually(|| {
            let metrics = daemon.scrape();
            assert_eq!(metrics.lost("cgroup_map_full"), 0.0);
            for sample in metrics.select("command_exits_total", &[]).filter(|it| it.value == 1.0) {
                unseen.remove(&sample.labels["service_name"]);
            }
            if unseen.is_empty() { Ok(()) } else { Err(format!("never seen: {unseen:?}")) }
        });
        links.into_iter().for_each(|link| fs::remove_file(link).unwrap());
        resident.push(daemon.resident_mib());
    }
    let metrics = daemon.scrape_until(|metrics| metrics.try_sum("label_sets", &[]) == Some(0.0));
    assert_eq!(metrics.lost("cgroup_map_full"), 0.0);
    let [early, late] =
        [1, 3].map(|quarter| resident[quarter * 10..][..10].iter().copied().fold(0.0, f64::max));
    assert!(late <= early + 3.0, "resident MiB: {resident:?}");
}
