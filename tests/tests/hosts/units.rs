//! systemd's units, and runit's services inside one of them.

use crate::watchers::{MARKER, Tally, WATCHERS, Watcher, markers};
use observer_tests::guest::{busybox_root, sh, sh_until_ok};
use std::fs;

fn install_marker() {
    sh(&format!("ln -sf {}/bin/{MARKER} /bin", busybox_root()));
}

#[test]
#[ignore = "needs a guest"]
fn each_unit_has_its_name() {
    install_marker();
    let template = format!("[Service]\nType=oneshot\nExecStart=sh -c '{}'\n", markers(2));
    fs::write("/run/systemd/system/worker@.service", template).unwrap();
    let tally = Tally::start();
    let [one, three, five] = [1, 3, 5].map(markers);
    sh(&format!(
        "systemd-run --wait --unit backup sh -c '{five}'
        systemd-run --wait --unit backup sh -c '{five}'
        systemd-run --wait --unit blink {MARKER} 1
        systemd-run --wait --unit x --slice acme sh -c '{three}'
        systemd-run --wait sh -c '{three}'
        systemd-run --scope sh -c '{one}'
        systemd-run --scope sh -c '{one}'
        systemctl start worker@eu-main worker@17 worker@18"
    ));
    tally.assert_markers(&[
        ("backup.service", 10),
        ("blink.service", 1),
        ("x.service", 3),
        ("run.service", 3),
        ("run.scope", 2),
        ("worker@eu-main.service", 2),
        ("worker@.service", 4),
    ]);
}

#[test]
#[ignore = "needs a guest"]
fn what_ran_before_the_observer_has_its_name() {
    for watcher in &*WATCHERS {
        let metrics = watcher.scrape();
        for (service, cmd) in [
            ("dbus.service", "dbus-daemon"),
            ("systemd-journald.service", "systemd-journald"),
            ("init.scope", "init"),
            ("kernel", "kthreadd"),
        ] {
            let mut found = metrics.sum_by("service_name", "command_running", &[("cmd", cmd)]);
            found.retain(|_, running| *running > 0.0);
            assert_eq!(found, [(service.to_owned(), 1.0)].into(), "{cmd}, by {}", watcher.unit);
        }
    }
}

/// As on a GitLab Omnibus host. One service predates the latecomer, and one does not.
#[test]
#[ignore = "needs a guest"]
fn runit_services_inside_one_unit_are_told_apart() {
    install_marker();
    for (name, count) in [("gitaly", 4), ("puma", 3)] {
        sh(&format!("mkdir -p /run/staged/{name} /run/services; mkfifo /run/{name}.go"));
        let work = markers(count);
        let script = format!(
            "#!/bin/sh\ntouch /run/{name}.up\nread _ < /run/{name}.go\n({work})\nexec sleep infinity\n"
        );
        fs::write(format!("/run/staged/{name}/run"), script).unwrap();
    }
    sh("chmod +x /run/staged/*/run
        mv /run/staged/gitaly /run/services
        systemd-run --collect --unit omnibus -p KillSignal=KILL runsvdir -P /run/services");
    sh_until_ok("test -e /run/gitaly.up");
    let latecomer = Watcher::start("latecomer", 10103, "");
    let tally = Tally::of(WATCHERS.iter().chain([&latecomer]));
    sh("mv /run/staged/puma /run/services");
    sh_until_ok("test -e /run/puma.up");
    sh("echo > /run/gitaly.go; echo > /run/puma.go");
    tally.assert_markers(&[("gitaly", 4), ("puma", 3)]);
    let supervisor = [("service_name", "omnibus.service"), ("cmd", "runsvdir")];
    assert_eq!(latecomer.scrape().sum("command_running", &supervisor), 1.0);
    sh("systemctl stop omnibus");
}
