//! The image on a host that has a container engine and no Kubernetes.

use observer_tests::guest::{await_exits, busybox_root, sh, sh_until_ok, try_sh};

/// The flags that docs/deploy.md gives.
const RUN: &str = "run --detach --name observer --pid host --network host --read-only --privileged \
    --volume observer:/var/lib/observer --volume /:/host:ro,rslave";
const SERVE: &str = "serve --path.rootfs /host --path.cgroupfs /host/sys/fs/cgroup \
    --web.listen-address 127.0.0.1:10104";

fn assert_serves(engine: &str, image: &str) {
    sh(&format!("{engine} {RUN} {image} {SERVE}"));
    sh_until_ok(&format!(
        "curl -fsS http://127.0.0.1:10104/-/ready || {{ {engine} logs observer; false; }}"
    ));
    let root = busybox_root();
    sh(&format!("podman run --rm --network none --name neighbour --rootfs {root} usleep 50000"));
    let labels = [("service_name", "neighbour"), ("cmd", "usleep")];
    await_exits("http://127.0.0.1:10104/metrics", &labels, 1);
    sh(&format!("{engine} stop --time 100 observer"));
    assert_eq!(sh(&format!("{engine} wait observer")), "0");
    sh(&format!("{engine} rm observer"));
}

#[test]
#[ignore = "needs a guest"]
fn docker_loads_and_runs_the_image() {
    let loaded = sh(r#"systemctl start docker; docker load --quiet --input "$OBSERVER_IMAGE""#);
    assert_serves("docker", loaded.rsplit(' ').next().unwrap());
    sh("systemctl stop docker.socket docker containerd");
}

/// A guest can neither pull the Rust image nor compile in time, so the builder here is a stand-in
/// whose `cargo` copies the binary under test. All else in the Containerfile is run as it is.
#[test]
#[ignore = "needs a guest"]
fn podman_builds_and_runs_the_containerfile() {
    sh(r#"mkdir -p /var/tmp/builder /var/tmp/context
        cd /var/tmp/builder
        /payload/deploy/image-root "$OBSERVER_BIN" .
        for program in /bin/{sh,bash,grep} /usr/bin/install; do
            /payload/deploy/image-root $program .
        done
        ln -s usr/bin bin
        install -D /dev/null etc/ssl/certs/ca-certificates.crt
        cp /usr/bin/ldd usr/bin
        printf '#!/bin/sh\ninstall -D /usr/bin/observer target/release/observer\n' > usr/bin/cargo
        chmod +x usr/bin/cargo
        tar -c . | podman import --quiet - localhost/builder
        cd ../context
        cp -r /payload/deploy .
        podman build --quiet --layers=false --network none --build-arg BUILDER=localhost/builder \
            --file deploy/Containerfile --tag localhost/built ."#);
    assert_serves("podman", "localhost/built");
}

/// CRI-O takes its default profile from the same project as Podman.
#[test]
#[ignore = "needs a guest"]
fn a_seccomp_profile_that_forbids_bpf_is_named_with_a_cure_that_works() {
    let loaded = sh(r#"podman load --quiet --input "$OBSERVER_IMAGE""#);
    let doctor = |flags: &str| {
        let image = loaded.rsplit(' ').next().unwrap();
        try_sh(&format!(
            "podman run --rm --pid host --network none --cap-drop ALL --cap-add BPF,PERFMON \
             {flags} {image} doctor"
        ))
    };
    let (refusal, cure) = (doctor("").unwrap_err(), "--security-opt seccomp=unconfined");
    assert!(refusal.contains("FAIL  probes") && refusal.contains(cure), "{refusal}");
    assert!(doctor(cure).unwrap().contains("ok    probes"));
}
