//! The limits that systemd sets are exported under every cgroup layout.

use crate::watchers::WATCHERS;
use observer_tests::{
    close, eventually,
    guest::{self, sh, sh_until_ok},
};

#[test]
#[ignore = "needs a guest"]
fn limits_throttling_and_memory_are_what_the_kernel_has() {
    let watchers = &*WATCHERS;
    // After its work the unit idles, so that its figures stand still.
    sh(r#"systemd-run --collect --unit capped -p CPUQuota=25% -p MemoryMax=64M sh -c "
        exec $OBSERVER_WORKLOAD hold-mib 48 burn 0.5 write-and-read-mib 0 /run/capped sleep 9999""#);
    sh_until_ok("test -e /run/capped");
    let (cpu_stat, key, per_second, memory) = match guest::cgroups().as_str() {
        "v2" => (
            "system.slice/capped.service/cpu.stat",
            "throttled_usec",
            1e6,
            "system.slice/capped.service/memory.current",
        ),
        _ => (
            "cpu/system.slice/capped.service/cpu.stat",
            "throttled_time",
            1e9,
            "memory/system.slice/capped.service/memory.usage_in_bytes",
        ),
    };
    let number = |script: String| sh(&script).parse::<f64>().unwrap();
    let capped = &[("service_name", "capped.service")];
    for watcher in watchers {
        let metrics = eventually(|| {
            let throttled =
                number(format!("sed -n 's/^{key} //p' /sys/fs/cgroup/{cpu_stat}")) / per_second;
            assert!(throttled > 0.5, "{throttled}");
            let metrics = watcher.scrape();
            let seen =
                |name| metrics.try_sum(name, capped).ok_or(format!("{}: no {name}", watcher.unit));
            close(
                "throttled",
                seen("service_cpu_throttled_seconds_total")?,
                throttled,
                0.001,
                0.0,
            )?;
            let used = number(format!("cat /sys/fs/cgroup/{memory}"));
            close("memory", seen("service_memory_bytes")?, used, 0.02, 0.0)?;
            Ok(metrics)
        });
        assert_eq!(metrics.value("service_cpu_limit_cores", &[]), 0.25);
        assert_eq!(metrics.value("service_memory_limit_bytes", capped), f64::from(64 << 20));
        assert!((0.75..0.85).contains(&metrics.value("service_memory_worst_ratio", capped)));
        // Throttling is part of the wait for a CPU.
        let throttled = metrics.value("service_cpu_throttled_seconds_total", &[]);
        assert!(metrics.sum("command_cpu_wait_seconds_total", capped) > 0.9 * throttled);
        let unlimited = &[("service_name", "on-host.service")];
        assert!(metrics.value("service_memory_bytes", unlimited) > 0.0);
        assert_eq!(metrics.try_sum("service_memory_limit_bytes", unlimited), None);
    }
    sh("systemctl stop capped");
}
