//! The Helm chart's checks, and the plain manifest that is generated from it.

use super::VERSION;
use crate::tools;
use anyhow::{Context, Result, ensure};
use std::path::PathBuf;
use xshell::{Shell, cmd};

pub const CHART: &str = "deploy/helm/observer";
pub const MANIFEST: &str = "deploy/kubernetes/observer.yaml";
/// Fixed, because the manifest is compared byte for byte.
const HELM: &str = "4.2.0";
/// Turns on every part that is off by default.
const EVERYTHING: &str = "--set=privileged=true,profile.enabled=true,podMonitor.enabled=true,\
    prometheusRule.enabled=true,web.secretName=web,web.scheme=https,profile.pushSecretName=push,\
    openshift=true";

pub fn helm(sh: &Shell) -> Result<PathBuf> {
    let package = format!("kubernetes-helm={HELM}");
    Ok(tools::conda(sh, &format!("helm-{HELM}"), &[&package])?.join("bin/helm"))
}

fn manifest(sh: &Shell) -> Result<String> {
    let helm = helm(sh)?;
    let objects = cmd!(sh, "{helm} template observer {CHART} --namespace observer").read()?;
    Ok(format!(
        "# Generated from {CHART} by `cargo xtask manifest`. Change the chart, not this file.
apiVersion: v1
kind: Namespace
metadata:
  name: observer
  labels:
    pod-security.kubernetes.io/enforce: privileged
{objects}
"
    ))
}

pub fn write_manifest(sh: &Shell) -> Result<()> {
    Ok(sh.write_file(MANIFEST, manifest(sh)?)?)
}

pub fn check(sh: &Shell) -> Result<()> {
    let helm = helm(sh)?;
    cmd!(sh, "{helm} lint --strict --quiet {CHART}").run()?;
    cmd!(sh, "{helm} lint --strict --quiet {CHART} {EVERYTHING}").run()?;
    check_rules(sh)?;
    ensure!(
        sh.read_file(format!("{CHART}/Chart.yaml"))?.contains(&format!("appVersion: {VERSION}\n")),
        "the chart's appVersion is not {VERSION}"
    );
    ensure!(
        sh.read_file(MANIFEST)? == manifest(sh)?,
        "{MANIFEST} is not what the chart gives: run `cargo xtask manifest` and commit it"
    );
    Ok(())
}

/// The PrometheusRule's `spec` must be a valid rule file that holds every shipped rule.
fn check_rules(sh: &Shell) -> Result<()> {
    let (helm, promtool) = (helm(sh)?, tools::prometheus(sh)?.join("promtool"));
    let template =
        cmd!(sh, "{helm} template {CHART} {EVERYTHING} -s templates/prometheusrule.yaml");
    let object = template.ignore_stderr().read()?;
    let (_, rules) = object.split_once("\nspec:\n").context("the PrometheusRule has no spec")?;
    cmd!(sh, "{promtool} check rules /dev/stdin").stdin(rules).ignore_stdout().run()?;
    let mut shipped = 0;
    for file in sh.read_dir("deploy/prometheus")? {
        if file.to_string_lossy().ends_with(".rules.yml") {
            shipped += sh.read_file(file)?.matches(" expr:").count();
        }
    }
    ensure!(rules.matches(" expr:").count() == shipped, "{CHART}/rules lacks a link to some rules");
    Ok(())
}
