use super::RuntimeFiles;
use crate::{model::Lookup, naming::Cgroup};
use std::{fs, path::Path};

const UID: &str = "4e399805-2c4e-4526-ae0c-35ffceb91544";

fn id() -> String {
    "ab".repeat(32)
}

fn look_up_in(rootfs: &Path, cgroup: &str) -> Lookup {
    let cgroup = Cgroup::parse(cgroup);
    super::look_up(&RuntimeFiles::new(rootfs), &cgroup.query().unwrap(), cgroup.rootless_user())
}

/// Looks `cgroup` up in a root of `files`, where `ID` and `UID` stand for the long forms. Gives
/// `service/namespace/container`, with a `?` if more may come.
fn look_up(cgroup: &str, files: &[(&str, &str)]) -> String {
    let expand = |text: &str| text.replace("UID", UID).replace("ID", &id());
    let root = tempfile::tempdir().unwrap();
    for (path, content) in files {
        let path = root.path().join(expand(path));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, expand(content)).unwrap();
    }
    let (metadata, mark) = match look_up_in(root.path(), &expand(cgroup)) {
        Lookup::Done(metadata) => (metadata, ""),
        Lookup::NotYet(metadata) => (metadata, "?"),
    };
    let service = metadata.service;
    format!("{}/{}/{}{mark}", service.service_name, service.k8s_namespace, service.k8s_container)
}

#[test]
fn a_pod_is_named_by_whichever_file_exists() {
    let cgroup = "/kubepods/podUID/ID";
    let folder = ("var/log/pods/shop_web-7d9f8c6b54-x2k9p_UID/app/0.log", "");
    let link = ("var/log/containers/web-7d9f8c6b54-x2k9p_shop_app-ID.log", "");
    let sandbox = (
        "run/containerd/io.containerd.runtime.v2.task/k8s.io/ID/config.json",
        r#"{"annotations": {"io.kubernetes.cri.container-type": "sandbox",
            "io.kubernetes.cri.sandbox-name": "db-0", "io.kubernetes.cri.sandbox-namespace": "shop"}}"#,
    );
    assert_eq!(look_up(cgroup, &[]), "//");
    assert_eq!(look_up(cgroup, &[folder]), "web/shop/?");
    assert_eq!(look_up("/kubepods/podUID", &[folder]), "web/shop/");
    assert_eq!(look_up(cgroup, &[folder, link]), "web/shop/app");
    assert_eq!(look_up(cgroup, &[sandbox]), "db/shop/POD");
    let cri_o = (
        "run/containers/storage/overlay-containers/ID/userdata/config.json",
        r#"{"annotations": {"io.kubernetes.container.name": "server",
            "io.kubernetes.pod.name": "db-0", "io.kubernetes.pod.namespace": "shop"}}"#,
    );
    assert_eq!(look_up("/kubepods/podUID/crio-ID", &[cri_o]), "db/shop/server");
}

#[test]
fn a_static_pod_loses_its_node_with_or_without_the_hostname() {
    let cgroup = format!("/kubepods/pod{}/ID", "c0".repeat(16));
    let link =
        |container| format!("var/log/containers/etcd-main-cp-1_kube-system_{container}-ID.log");
    assert_eq!(look_up(&cgroup, &[(&link("etcd-main"), "")]), "etcd-main/kube-system/etcd-main");
    let files = [(&*link("db"), ""), ("etc/hostname", "CP-1\n")];
    assert_eq!(look_up(&cgroup, &files), "etcd-main/kube-system/db");
}

#[test]
fn no_other_pod_loses_the_name_of_its_node() {
    let link = ("var/log/containers/airflow-worker-0_etl_main-ID.log", "");
    let files = [link, ("etc/hostname", "worker-0")];
    assert_eq!(look_up("/kubepods/podUID/ID", &files), "airflow-worker/etl/main");
}

#[test]
fn docker_is_found_wherever_it_keeps_its_files() {
    let name_in = |cgroup, root: &str, more: (&str, &str)| {
        let file = format!("{root}/containers/ID/config.v2.json");
        let json = r#"{"Name": "/zen_wu", "Config": {"Image": "redis:7", "Labels": null}}"#;
        look_up(cgroup, &[(&file, json), ("etc/passwd", "a:x:7:7::/home/a:/bin/sh"), more])
    };
    let (rootless, none) = ("/user@7.service/user.slice/docker-ID.scope", ("none", ""));
    for root in ["var/snap/docker/common/var-lib-docker", "var/lib/docker/165536.165536"] {
        assert_eq!(name_in("/docker/ID", root, none), "redis//");
    }
    let moved = r#"{"data-root": "/data"}"#;
    assert_eq!(name_in("/docker/ID", "data/7.7", ("etc/docker/daemon.json", moved)), "redis//");
    assert_eq!(name_in(rootless, "home/a/.local/share/docker", none), "redis//");
    assert_eq!(name_in(rootless, "data", ("home/a/.config/docker/daemon.json", moved)), "redis//");
}

#[test]
fn podman_s_containers_are_named_by_compose_or_their_image() {
    let name_of = |name: &str, database: &str| {
        let metadata = r#""{\"image-name\": \"localhost/shop:1\"}""#;
        let list = format!(r#"[{{"id": "ID", "names": ["{name}"], "metadata": {metadata}}}]"#);
        let files = [
            ("var/lib/containers/storage/overlay-containers/containers.json", &*list),
            ("var/lib/containers/storage/db.sql", database),
        ];
        look_up("/libpod-ID.scope", &files)
    };
    let labels = r#""com.docker.compose.service":"db" "com.docker.compose.service":"main_db""#;
    assert_eq!(name_of("my_shop_main_db_1", labels), "main_db//");
    assert_eq!(name_of("my-shop-db-2", labels), "db//");
    assert_eq!(name_of("my_cache_1", labels), "my_cache_1//");
    assert_eq!(name_of("shop_web_1", ""), "web//");
    assert_eq!(name_of("zen_wu", ""), "shop//");
}

#[test]
fn containers_are_named_by_their_runtimes_files() {
    let file = "var/lib/docker/containers/ID/config.v2.json";
    let compose =
        r#"{"Name": "/a-web-1", "Config": {"Labels": {"com.docker.compose.service": "web"}}}"#;
    assert_eq!(look_up("/docker/ID", &[(file, r#"{"Name": "/cache"}"#)]), "cache//");
    assert_eq!(look_up("/docker/ID", &[(file, compose)]), "web//");
    assert_eq!(look_up("/docker/ID", &[(file, "{\"Na")]), "//?");

    let list = "home/a/.local/share/containers/storage/overlay-containers/volatile-containers.json";
    let files =
        [(list, r#"[{"id": "ID", "names": ["job"]}]"#), ("etc/passwd", "a:x:7:7::/home/a:/bin/sh")];
    assert_eq!(look_up("/user@7.service/user.slice/libpod-ID.scope", &files), "job//");
}

#[test]
fn no_link_leads_out_of_a_users_store_or_into_anothers() {
    const STORE: &str = "home/a/.local/share/containers/storage";
    const LIST: &str = "overlay-containers/containers.json";
    let name_with_link = |link: &str, target: &str| {
        let root = tempfile::tempdir().unwrap();
        let place = |path: &str| {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            path
        };
        fs::write(place("etc/passwd"), "a:x:54321:7::/home/a:/bin/sh").unwrap();
        std::os::unix::fs::symlink(target, place(link)).unwrap();
        let list = format!(r#"[{{"id": "{}", "names": ["job", "alias"]}}]"#, id());
        fs::write(place(&format!("other/{LIST}")), &list).unwrap();
        if link != STORE {
            fs::write(place(&format!("{STORE}/own.json")), &list).unwrap();
        }
        let cgroup = format!("/user@54321.service/libpod-{}.scope", id());
        look_up_in(root.path(), &cgroup).into_names().service.service_name.to_string()
    };
    let list = format!("{STORE}/{LIST}");
    assert_eq!(name_with_link(&list, "../own.json"), "job");
    assert_eq!(name_with_link(&list, &format!("/other/{LIST}")), "");
    assert_eq!(name_with_link(&list, &format!("{}other/{LIST}", "../".repeat(7))), "");
    assert_eq!(name_with_link(STORE, "/other"), "");
}
