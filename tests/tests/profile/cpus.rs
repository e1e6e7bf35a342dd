//! What the profiler holds for each CPU.

use observer_tests::{
    guest::sh,
    profile::{Bench, Folded, config, record},
    *,
};

#[test]
#[ignore = "takes a CPU offline, so it runs only in a guest"]
fn a_cpu_that_returns_or_is_new_is_sampled() {
    const SWITCH: &str = "/sys/devices/system/cpu/cpu1/online";
    for is_online_at_first in [1, 0] {
        sh(&format!("echo {is_online_at_first} > {SWITCH}"));
        let sandbox = Sandbox::new();
        let daemon = Daemon::with(&sandbox, &config(&sandbox, 99, ""), &[]);
        let profile = Folded::read(&record(&daemon, || {
            sh(&format!("echo 0 > {SWITCH}; echo 1 > {SWITCH}"));
            sleep(3.0);
            let mut pinned = sandbox.unit("a.service").command("taskset");
            Running::run(
                pinned.args(["-c", "1"]).arg(program("OBSERVER_WORKLOAD")).args(["burn", "2"]),
            );
        }));
        let named = profile.count(|it| it.service == "a.service" && it.frames[0] == "_start");
        assert!(named > 150, "{named} of 198:\n{profile}");
    }
}

#[test]
fn a_soft_limit_on_descriptors_is_raised_and_a_hard_one_is_named() {
    let bench = Bench::new();
    let attempt = |limit: String| {
        let mut profiler = bench.profiler(99, "out.folded");
        let mut limited =
            behind(&format!("prlimit --nofile={limit}"), profiler.args(["--", "true"]));
        let output = limited.current_dir(bench.path("")).output().unwrap();
        (output.status.success(), String::from_utf8_lossy(&output.stderr).into_owned())
    };
    let (works, log) = attempt("20:".into());
    assert!(works, "{log}");
    let failures =
        (20..200).step_by(3).map(|hard| attempt(hard.to_string())).take_while(|(works, _)| !works);
    let failures = Vec::from_iter(failures.map(|(_, log)| log));
    assert!(failures.len() > 5, "{failures:?}");
    assert!(failures.iter().all(|log| log.contains("ulimit -Hn")), "{failures:?}");
    assert!(!failures.iter().any(|log| log.contains("CAP_PERFMON")), "{failures:?}");
}
