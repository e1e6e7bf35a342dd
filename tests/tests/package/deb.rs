//! One package's life: install, run, upgrade, remove, purge.

use observer_tests::{
    eventually,
    guest::{await_exits, scrape, sh, sh_until_ok, try_sh},
};
use std::path::Path;

const METRICS: &str = "http://127.0.0.1:10091/metrics";
const CONFIG: &str = "/etc/observer/observer.toml";

fn property(name: &str) -> String {
    sh(&format!("systemctl show --value -p {name} observer"))
}

/// Runs `true` three times in a new unit, and expects to find that under `service`.
fn assert_counts(unit: &str, service: &str) {
    sh(&format!("systemd-run --wait --unit {unit} sh -c '/bin/true; /bin/true; /bin/true; exit'"));
    await_exits(METRICS, &[("service_name", service), ("cmd", "true")], 3);
}

#[test]
#[ignore = "needs a guest"]
fn the_package_installs_upgrades_and_goes() {
    install();
    the_sandbox_hides_nothing_that_it_needs();
    edit_and_reload();
    profile();
    the_watchdog_replaces_a_stuck_daemon();
    upgrade();
    remove();
}

fn install() {
    sh(r#"dpkg --install "$OBSERVER_DEB""#);
    let journal = sh("journalctl --unit observer");
    assert_eq!(property("ActiveState"), "active", "{journal}");
    assert_eq!(property("UnitFileState"), "enabled");
    // Type=notify: active means that the probes are attached, so nothing here waits.
    assert_counts("first", "first.service");
    assert_ne!(sh(&format!("ps -o uid= -p {}", property("MainPID"))).trim(), "0");
    assert_eq!(sh("systemd-analyze verify --man=no observer.service 2>&1"), "");
    println!("{}", sh("systemd-analyze security observer | tail -n 1"));

    assert!(sh("zcat /usr/share/man/man1/observer.1.gz").contains("serve"));
    let completed = sh(r#". /usr/share/bash-completion/completions/observer
        COMP_WORDS=(observer ser) COMP_CWORD=1
        _observer observer ser observer
        echo "${COMPREPLY[@]}""#);
    assert_eq!(completed, "serve");
    sh(&format!("/usr/bin/observer doctor --config {CONFIG}"));
}

fn the_sandbox_hides_nothing_that_it_needs() {
    let root = observer_tests::guest::busybox_root();
    sh(&format!("podman run --rm --network none --name boxed --rootfs {root} usleep 50000"));
    await_exits(METRICS, &[("service_name", "boxed"), ("cmd", "usleep")], 1);
    let metrics = scrape(METRICS).unwrap();
    assert!(metrics.has("host_pressure_cpu_waiting_seconds_total"));
    assert!(metrics.has("service_pressure_cpu_waiting_seconds_total"));
}

/// Turns on every example in the shipped config, so that none can go stale, and adds a rule.
fn edit_and_reload() {
    let pid = property("MainPID");
    sh(&format!(
        r#"printf '[[service]]\nname = "renamed"\ncgroup = "edited"\n' >> {CONFIG}
        systemctl reload observer"#
    ));
    sh_until_ok("journalctl --unit observer | grep -i reloaded");
    assert_counts("edited-1", "renamed");
    await_exits(METRICS, &[("service_name", "first.service"), ("cmd", "true")], 3);
    assert_eq!(property("MainPID"), pid);

    sh(&format!(
        r#"sed -i -E 's/^#([^ ])/\1/' {CONFIG}
        systemctl restart observer
        CORRELATION_ID=request-1 /bin/true"#
    ));
    sh_until_ok("grep request-1 /var/log/observer/requests.log");
}

/// The daemon is not root, and names the functions of a program that is.
fn profile() {
    sh("sysctl kernel.perf_event_paranoid=2");
    sh("echo 'ARGS=--profile' > /etc/default/observer; systemctl restart observer");
    sh(r#"systemd-run --collect --unit hot "$OBSERVER_WORKLOAD" burn 9999"#);
    eventually(|| {
        let graph = try_sh("curl -fsS 'http://127.0.0.1:10091/debug/flamegraph?seconds=3'")?;
        let named = graph.contains("workload::burn") && graph.contains("hot.service");
        named.then_some(()).ok_or(graph)
    });
    sh("systemctl kill --signal USR2 observer");
    sh_until_ok(
        "journalctl --unit observer | grep -i 'SIGUSR2'; systemctl kill --signal USR2 observer",
    );
    sh_until_ok("ls /var/lib/observer/profiles | grep .");
    sh("systemctl stop hot");
}

fn the_watchdog_replaces_a_stuck_daemon() {
    sh(r#"mkdir -p /run/systemd/system/observer.service.d
        printf '[Service]\nWatchdogSec=8\nTimeoutAbortSec=1\nRestartSec=0\n' \
            > /run/systemd/system/observer.service.d/sooner.conf
        systemctl daemon-reload
        systemctl restart observer"#);
    let (pid, first) = (property("MainPID"), property("WatchdogTimestampMonotonic"));
    eventually(|| {
        (property("WatchdogTimestampMonotonic") != first).then_some(()).ok_or("no ping".into())
    });
    assert_eq!(property("MainPID"), pid);
    sh(&format!("kill -STOP {pid}"));
    sh_until_ok("journalctl --unit observer | grep 'Watchdog timeout'");
    eventually(|| {
        let replaced = property("MainPID") != pid && property("ActiveState") == "active";
        replaced.then_some(()).ok_or("the daemon was not replaced".into())
    });
    sh("rm -r /run/systemd/system/observer.service.d; systemctl daemon-reload");
}

fn upgrade() {
    let (pid, edited) = (property("MainPID"), sh(&format!("cat {CONFIG}")));
    sh(r#"dpkg-deb --raw-extract "$OBSERVER_DEB" /tmp/next
        sed -i '/^Version:/s/$/+next/' /tmp/next/DEBIAN/control
        dpkg-deb -Znone --build /tmp/next /tmp/next.deb
        dpkg --install /tmp/next.deb"#);
    assert!(sh("dpkg-query --show observer").ends_with("+next"));
    assert_eq!(sh(&format!("cat {CONFIG}")), edited);
    assert_ne!(property("MainPID"), pid);
    assert_counts("edited-2", "renamed");
    // History has outlived each restart, the watchdog's kill among them.
    assert!(sh("/usr/bin/observer report --service first.service").contains("\ntrue "));
}

fn remove() {
    sh("dpkg --remove observer");
    assert_eq!(property("ActiveState"), "inactive");
    assert_eq!(property("Result"), "success");
    assert!(scrape(METRICS).is_err());
    assert!(Path::new(CONFIG).exists() && !Path::new("/usr/bin/observer").exists());
    sh("dpkg --purge observer");
    let places = "/etc /var/lib /var/log /usr/share/doc /usr/lib/systemd";
    assert_eq!(sh(&format!("find {places} -name 'observer*'")), "");
}
