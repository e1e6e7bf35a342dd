//! A user's way from the last release's package to an explained incident, with the manual's
//! commands: `cargo xtask test upgrade`.

use observer_tests::guest::{await_exits, sh, sh_until_ok};

const METRICS: &str = "http://localhost:10091/metrics";
const CONFIG: &str = "/etc/observer/observer.toml";

/// The one in /payload/bin is not the package's.
fn observer(args: &str) -> String {
    let output = sh(&format!("/usr/bin/observer {args}"));
    println!("$ observer {args}\n{output}\n");
    output
}

fn assert_the_rule_holds(unit: &str) {
    sh(&format!("systemd-run --wait --unit {unit} /bin/true"));
    await_exits(METRICS, &[("service_name", "mine"), ("cmd", "true")], 1);
}

#[test]
#[ignore = "needs a guest"]
fn the_package_replaces_the_last_release_s_and_explains_an_incident() {
    sh(&format!(
        r#"apt-get install -y /payload/released/observer.deb
        printf '[[service]]\nname = "mine"\ncgroup = "edited"\n' >> {CONFIG}
        systemctl restart observer"#
    ));
    assert_the_rule_holds("edited-1");
    let (old, edited) = (observer("--version"), sh(&format!("cat {CONFIG}")));

    sh(r#"apt-get install -y -o Dpkg::Options::=--force-confold "$OBSERVER_DEB""#);
    assert_ne!(observer("--version"), old);
    assert_eq!(sh(&format!("cat {CONFIG}")), edited);
    assert_the_rule_holds("edited-2");
    observer(&format!("doctor --config {CONFIG}"));

    sh(&format!(
        r#"echo 'process_names: [{{name: "jobs:{{{{.Comm}}}}", comm: [sha256sum]}}]' > /tmp/pe.yml
        /usr/bin/observer import process-exporter /tmp/pe.yml >> {CONFIG}
        sysctl kernel.perf_event_paranoid=2
        systemctl restart observer
        sleep 45
        systemd-run --wait --unit backup sh -c \
            'for n in 1 2 3 4 5 6; do timeout 30 sha256sum /dev/zero & done; wait'"#
    ));
    let culprit = "sha256sum in jobs:sha256sum went from";
    sh_until_ok(&format!("/usr/bin/observer report --since 10m | grep '{culprit}'"));

    assert!(observer("report --since 10m").contains(culprit));
    let remote = "setpriv --reuid 65534 /usr/bin/observer report --connect localhost --since 10m";
    assert!(sh(remote).contains(culprit));
    observer("report --since 10m -o /tmp/incident.html");
    assert!(sh("cat /tmp/incident.html").contains("<svg"));
    assert!(observer("top --at now --view incidents -n 1").contains("sha256sum"));
    sh_until_ok("/usr/bin/observer events --since 10m --failed | grep sha256sum");
    observer("profile --since 10m --service jobs:sha256sum -o /tmp/incident.folded");
    assert!(sh("cat /tmp/incident.folded").contains("sha256sum"));
}
