//! Hands what is shipped to the tests that prove it.

use super::{Args, programs::Programs};
use crate::{
    architecture::Architecture,
    guest::Payload,
    package::{chart, deb, image},
    released,
    tools::{self, workspace},
};
use anyhow::Result;
use std::path::Path;
use xshell::{Shell, cmd};

const KUBERNETES: &str = "1.34.3";
const CLUSTER_PROGRAMS: [&str; 6] =
    ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kubectl"];

/// Adds what the test binary `name` needs beyond the usual programs.
pub fn provide(
    sh: &Shell,
    name: &str,
    architecture: Architecture,
    payload: &mut Payload,
) -> Result<()> {
    if name == "migration" {
        let exporter = tools::exporter(sh, "process-exporter")?;
        return payload.add("bin/process-exporter", &exporter).map(drop);
    } else if !matches!(name, "package" | "upgrade" | "kubernetes") {
        return Ok(());
    }
    if name != "package" {
        payload.add("released", &released::build(sh)?)?;
    }
    payload.add("deploy", Path::new("deploy"))?;
    let image = payload.add("image.tar", &image::build(sh, architecture)?)?;
    payload.export("OBSERVER_IMAGE", &image);
    if name != "kubernetes" {
        let deb = payload.add("observer.deb", &deb::build(sh, architecture)?)?;
        payload.export("OBSERVER_DEB", &deb);
        return Ok(());
    }
    let [server, node, client] =
        ["server", "node", "client"].map(|part| format!("kubernetes-{part}={KUBERNETES}"));
    let packages = ["etcd", &server, &node, &client];
    let folder = tools::conda(sh, &format!("kubernetes-{KUBERNETES}"), &packages)?;
    for program in CLUSTER_PROGRAMS {
        payload.add(&format!("bin/{program}"), &folder.join("bin").join(program))?;
    }
    payload.add("bin/helm", &chart::helm(sh)?).map(drop)
}

/// Installs the last commit as a user would, from outside the checkout, and tests the result.
pub fn cargo_install(sh: &Shell, args: &Args) -> Result<()> {
    let programs = Programs::build(sh, Architecture::Amd64, &["accounting", "incidents"])?;
    let home = sh.create_temp_dir()?;
    let _outside = sh.push_dir(home.path());
    let url = format!("file://{}", workspace().display());
    // In the checkout's target folder, cargo would take the checkout's build for the commit's.
    cmd!(sh, "cargo install --locked --git {url} observer --root . --target-dir target").run()?;
    let installed = format!("OBSERVER_BIN={}", home.path().join("bin/observer").display());
    for (name, filter) in [("accounting", None), ("incidents", Some("a_flapping_burst"))] {
        let test = programs.on_host(sh, name)?.arg(&installed).arg(&programs.tests[name]);
        test.args(args.for_libtest()).args(filter).run()?;
    }
    Ok(())
}
