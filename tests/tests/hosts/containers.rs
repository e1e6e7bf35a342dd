//! Real containers. Each `blink` lives 50 ms, and its runtime removes it as soon as it ends.

use crate::watchers::{MARKER, Tally, markers};
use observer_tests::guest::{self, busybox_root, sh};

const COMPOSE: &str = "--label com.docker.compose.project=shop \
    --label com.docker.compose.service=web --name shop-web-1";

#[test]
#[ignore = "needs a guest"]
fn podman_containers_have_their_names() {
    let root = busybox_root();
    let tally = Tally::start();
    let (run, three) = ("podman run --rm --network none", markers(3));
    sh(&format!(
        "{run} --name cache --rootfs {root} /bin/sh -c '{three}'
        {run} --name blink --rootfs {root} {MARKER} 50000
        {run} --label com.docker.compose.service=main_db --name my_shop_main_db_1 --rootfs {root} {MARKER} 1
        {run} --name plain --cgroup-manager cgroupfs --runtime runc --rootfs {root} /bin/sh -c '{three}'"
    ));
    let mut expected = vec![("cache", 3), ("blink", 1), ("main_db", 1), ("plain", 3)];
    // Podman puts a container inside its own unit only on v2.
    if guest::cgroups() == "v2" {
        sh(&format!(
            "systemd-run --wait --unit quadlet -p Delegate=yes \
                {run} --name inner --cgroups split --rootfs {root} /bin/sh -c '{three}'"
        ));
        expected.push(("quadlet.service", 3));
    }
    tally.assert_markers(&expected);
}

#[test]
#[ignore = "needs a guest"]
fn docker_containers_have_their_names() {
    let root = busybox_root();
    sh(&format!("systemctl start docker; tar -C {root} -c . | docker import - busybox"));
    let tally = Tally::start();
    let (run, three) = ("docker run --rm --network none", markers(3));
    sh(&format!(
        "{run} --name blink busybox {MARKER} 50000
        {run} {COMPOSE} busybox sh -c '{three}'
        {run} --name cache --detach busybox sleep 9999
        docker exec cache sh -c '{three}'
        docker kill cache
        {run} busybox sh -c '{three}'"
    ));
    tally.assert_markers(&[("blink", 1), ("web", 3), ("cache", 3), ("busybox", 3)]);
    sh("systemctl stop docker.socket docker containerd");
}

/// nerdctl gives a container a random id and keeps its name in an annotation. `ctr` takes any id,
/// and with one that is a word its cgroup is a plain one, which belongs to the unit that made it.
#[test]
#[ignore = "needs a guest"]
fn containerd_containers_have_their_names() {
    sh("systemctl start containerd");
    let tally = Tally::start();
    let (run, three) = ("ctr run --rm --rootfs", markers(3));
    let (root, id) = (busybox_root(), "$(openssl rand -hex 32)");
    sh(&format!(
        "{run} --annotation nerdctl/name=cache {root} {id} /bin/sh -c '{three}'
        {run} --annotation nerdctl/name=blink {root} {id} /bin/{MARKER} 50000
        {run} {root} {id} /bin/sh -c '{three}'
        {run} {root} queue /bin/sh -c '{three}'"
    ));
    tally.assert_markers(&[
        ("cache", 3),
        ("blink", 1),
        ("containerd", 3),
        ("containerd.service", 3),
    ]);
    sh("systemctl stop containerd");
}
