//! A user's way from the last release's chart to an explained incident.

use crate::daemon_set::{DaemonSet, apply};
use observer_tests::guest::{sh, sh_until_ok};
use serde_json::json;

const CHART: &str = "/payload/deploy/helm/observer";

/// What the chart's alerts tell their reader to run, for this node.
fn line_of_an_alert() -> String {
    let rules = sh(&format!(
        "helm template observer {CHART} -n observer -s templates/prometheusrule.yaml \
         --set prometheusRule.enabled=true,podMonitor.enabled=true"
    ));
    let rules = rules.split_whitespace().collect::<Vec<_>>().join(" ");
    let line = rules.split('`').find(|part| part.starts_with("kubectl ")).expect(&rules);
    line.split_once(" --since").unwrap().0.replace("{{ $labels.instance }}", "guest")
}

#[test]
#[ignore = "needs a guest"]
fn the_chart_replaces_the_last_release_s_and_an_alert_s_line_explains_an_incident() {
    let observer = DaemonSet::from_released_chart("--set podLabels.team=sre");
    let old = observer.exec("--version");
    observer.helm(&format!("{CHART} --reuse-values"));
    assert_ne!(observer.exec("--version"), old);
    assert_eq!(observer.pod(".metadata.labels.team"), "sre");
    assert_eq!(observer.pod(".spec.serviceAccountName"), "observer");
    assert_eq!(
        observer.pod(".spec.containers[0].securityContext.seccompProfile.type"),
        "RuntimeDefault"
    );

    let container = json!({
        "name": "render",
        "image": "localhost/busybox:1",
        "command": ["workload", "sleep", "10", "burn", "9999"],
        "resources": {"limits": {"cpu": "200m"}},
    });
    let spec = json!({"containers": [container], "terminationGracePeriodSeconds": 0});
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "thumbnails"}, "spec": spec});
    apply(&pod.to_string());
    sh_until_ok("grep -h 'incident: .*thumbnails' /var/log/containers/observer-*");
    let report = format!("{} --since 10m", line_of_an_alert());
    println!("{}", sh_until_ok(&format!("{report} | grep -B3 -A6 'cause .*thumbnails'")));
}
