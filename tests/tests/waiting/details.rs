//! `[details]`, against procfs.

use observer_tests::{guest::sh, *};
use std::{fs, os::unix::process::CommandExt};

const MIB: f64 = 1_048_576.0;

fn proportional_bytes(pid: u32) -> f64 {
    let rollup = fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).unwrap();
    let kib = rollup.split_once("\nPss:").unwrap().1.split_whitespace().next().unwrap();
    kib.parse::<f64>().unwrap() * 1024.0
}

#[test]
fn what_is_selected_has_its_files_and_its_share_of_shared_memory() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::with(&sandbox, "[details]\ncmd = 'db'", &["--no-profile"]);
    let (unit, db) = (sandbox.unit("a.service"), &[("cmd", "db")]);
    let _other = Running::start(&mut unit.workload("other", "wait"));
    // Four processes share the memory. Another user's can be read only with the right capabilities.
    let mut pool = unit.workload("db", "hold-mib 64 open-files 20 100 idle-children 3");
    let mut pool = Running::start(&mut pool);
    pool.hear();
    let mut lone = unit.command(sandbox.path("workload"));
    fs::copy(program("OBSERVER_WORKLOAD"), sandbox.path("workload")).unwrap();
    let mut lone =
        Running::start(lone.arg0("db").args(["open-files", "30", "40", "say", "wait"]).uid(65534));
    lone.hear();

    let metrics = daemon.scrape_until(|it| it.try_sum("command_open_files", db) == Some(110.0));
    assert_eq!(metrics.value("command_open_files_worst_ratio", &[]), 0.75);
    assert_eq!(metrics.value("command_swapped_bytes", &[]), 0.0);
    let pids = children_of(pool.pid()).into_iter().chain([pool.pid(), lone.pid()]);
    let seen = metrics.value("command_proportional_bytes", &[]);
    assert_close("PSS", seen, pids.map(proportional_bytes).sum(), 0.02, 0.0);
    assert!(seen < 80.0 * MIB && metrics.value("command_resident_bytes", db) > 240.0 * MIB);
    assert_eq!(metrics.value("collector_up", &[("collector", "details")]), 1.0);
    metrics.assert_promtool_accepts();

    sandbox.write("observer.toml", "[details]\ncmd = 'other'");
    daemon.reload("reloaded");
    daemon.scrape_until(|it| it.sum_by("cmd", "command_open_files", &[]).into_keys().eq(["other"]));
}

#[test]
fn a_process_whose_first_thread_has_ended_is_read_through_another() {
    let sandbox = Sandbox::new();
    let steps = "open-files 50 100 leader-leaves hold-mib 32 say wait";
    let mut job = Running::start(&mut sandbox.unit("a.service").workload("job", steps));
    job.hear();
    let daemon = Daemon::with(&sandbox, "[details]\nservice_name = 'a.service'", &[]);
    let metrics = daemon.scrape_until(|metrics| metrics.has("command_open_files"));
    assert_eq!(metrics.value("command_open_files", &[]), 50.0);
    assert!(metrics.value("command_proportional_bytes", &[]) > 32.0 * MIB);
}

#[test]
fn a_file_that_cannot_be_read_drops_that_value_only() {
    let sandbox = Sandbox::new();
    let mut job = Running::start(&mut sandbox.unit("a.service").workload("job", "say wait"));
    job.hear();
    fs::create_dir_all(sandbox.path(format!("proc/{}", job.pid()))).unwrap();
    for file in ["stat", "cmdline", "fd", "limits", "status"] {
        sandbox.link(format!("proc/{}/{file}", job.pid()), format!("/proc/{}/{file}", job.pid()));
    }
    let procfs = format!("--path.procfs={}", sandbox.path("proc").display());
    let daemon = Daemon::with(&sandbox, "[details]", &[&procfs]);
    let metrics = daemon.scrape_until(|metrics| metrics.has("command_open_files"));
    assert!(metrics.has("command_swapped_bytes") && !metrics.has("command_proportional_bytes"));
    assert_eq!(metrics.value("collector_up", &[("collector", "details")]), 0.0);
    daemon.log_with("CAP_SYS_PTRACE");
}

#[test]
#[ignore = "needs a guest"]
fn swapped_memory_is_what_the_kernel_has() {
    let sandbox = Sandbox::new();
    let swap = "/var/tmp/swap";
    sh(&format!(
        "dd if=/dev/zero of={swap} bs=1M count=40; chmod 600 {swap}; mkswap {swap}; swapon {swap}"
    ));
    let daemon = Daemon::with(&sandbox, "[details]\ncmd = 'job'", &[]);
    let mut job =
        Running::start(&mut sandbox.unit("a.service").workload("job", "page-out-mib 16 say wait"));
    job.hear();
    let truth = status_mib(job.pid(), "VmSwap") * MIB;
    assert!(truth > 8.0 * MIB, "{truth}");
    daemon.scrape_until(|metrics| metrics.try_sum("command_swapped_bytes", &[]) == Some(truth));
    job.finish();
    sh(&format!("swapoff {swap}; rm {swap}"));
}
