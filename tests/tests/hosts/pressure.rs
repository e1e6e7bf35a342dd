//! Pressure is exported wherever the kernel keeps it, and left out elsewhere.

use crate::watchers::WATCHERS;
use observer_tests::{
    eventually,
    guest::{self, sh, sh_until_ok},
};
use std::fs;

const HOST: &str = "host_pressure_cpu_waiting_seconds_total";
const SERVICE: &str = "service_pressure_cpu_waiting_seconds_total";

/// The `some` line's total, in seconds.
fn waiting_seconds(file: &str) -> f64 {
    let text = fs::read_to_string(file).unwrap();
    let (_, total_us) = text.lines().next().unwrap().split_once("total=").unwrap();
    total_us.parse::<f64>().unwrap() / 1e6
}

#[test]
#[ignore = "needs a guest"]
fn pressure_is_what_the_kernel_has() {
    let has_psi = !fs::read_to_string("/proc/cmdline").unwrap().contains("psi=0");
    let tree = match guest::cgroups().as_str() {
        "v2" if has_psi => Some("/sys/fs/cgroup"),
        "hybrid" if has_psi => Some("/sys/fs/cgroup/unified"),
        _ => None,
    };
    let watchers = &*WATCHERS;
    // Three loops contend for one CPU. Then the unit idles, so that its total stands still.
    sh("systemd-run --collect --unit crowded -p CPUAffinity=0 sh -c '
        for _ in 1 2 3; do timeout 2 sh -c \"while :; do :; done\" & done
        wait; touch /run/crowded; exec sleep infinity'");
    sh_until_ok("test -e /run/crowded");

    let crowded = [("service_name", "crowded.service")];
    for watcher in watchers {
        let metrics = eventually(|| {
            let metrics = watcher.scrape();
            let cpu = metrics.try_cpu(&crowded);
            if cpu > Some(0.0) { Ok(metrics) } else { Err("the unit has used no CPU".to_owned()) }
        });
        assert_eq!(metrics.has(HOST), has_psi, "{}", watcher.unit);
        if let Some(tree) = tree {
            let (seen, truth) = eventually(|| {
                let truth =
                    waiting_seconds(&format!("{tree}/system.slice/crowded.service/cpu.pressure"));
                let seen = watcher.scrape().try_sum(SERVICE, &crowded).ok_or("no series yet")?;
                let agree = (seen / truth - 1.0).abs() <= 0.02;
                agree.then_some((seen, truth)).ok_or(format!("{}: {seen} of {truth}", watcher.unit))
            });
            println!("{}: {seen:.4} s of the cgroup's {truth:.4} s", watcher.unit);
        } else {
            assert!(!metrics.has(SERVICE), "{}", watcher.unit);
        }
        if !has_psi {
            (0..3).for_each(|_| drop(watcher.scrape()));
            let log = watcher.log();
            assert_eq!(log.lines().filter(|line| line.contains("pressure")).count(), 1, "{log}");
        }
    }
    sh("systemctl stop crowded");
}
