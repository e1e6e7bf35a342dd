//! What the daemon keeps of root's rights, and that its work goes on with no more.

use observer_tests::*;
use rustix::{process::Signal, thread::CapabilitySet as Set};
use std::{
    fs,
    os::unix::fs::{PermissionsExt, chown},
    process::Command,
};

const ACCOUNTING: Set = Set::BPF.union(Set::PERFMON).union(Set::DAC_READ_SEARCH);

/// Starts threads of every kind, and then checks each.
#[track_caller]
fn assert_accounts_with(sandbox: &Sandbox, daemon: &Daemon, kept: Set, bounding: Option<Set>) {
    let mut burner =
        Running::start(&mut sandbox.unit("a.service").workload("burner", "burn 0.2 say wait"));
    let used = burner.hear();
    // Only the sweep sees the usage of a running process.
    daemon.scrape_until(|metrics| metrics.try_cpu(&[("cmd", "burner")]) >= Some(0.9 * used));
    burner.finish();
    daemon.settled(&[("cmd", "burner")], 1);

    let threads = fs::read_dir(format!("/proc/{}/task", daemon.pid())).unwrap();
    let threads: Vec<_> = threads
        .filter_map(|task| fs::read_to_string(task.ok()?.path().join("status")).ok())
        .collect();
    assert!(threads.len() > 3);
    for status in threads {
        let set = |key: &str| {
            let digits = status.split_once(key).unwrap().1.split_whitespace().next().unwrap();
            Set::from_bits_retain(u64::from_str_radix(digits, 16).unwrap())
        };
        assert_eq!([set("CapEff:"), set("CapPrm:")], [kept; 2], "{status}");
        assert_eq!([set("CapInh:"), set("CapAmb:")], [Set::empty(); 2], "{status}");
        assert!(bounding.is_none_or(|bounding| set("CapBnd:") == bounding), "{status}");
        assert!(status.contains("NoNewPrivs:\t1"), "{status}");
    }
}

#[test]
fn every_thread_keeps_only_what_accounting_and_profiles_need() {
    let sandbox = Sandbox::new();
    let config = format!("[profile]\ndirectory = {:?}", sandbox.path("profiles"));
    let level = fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap();
    let mut kept = ACCOUNTING | Set::SYS_PTRACE | Set::CHECKPOINT_RESTORE | Set::SYSLOG;
    kept.set(Set::SYS_ADMIN, level.trim().parse::<i32>().unwrap() > 2);
    assert_accounts_with(&sandbox, &Daemon::with(&sandbox, &config, &[]), kept, Some(kept));
}

#[test]
fn without_profiles_three_are_enough_to_name_other_users_processes() {
    let sandbox = Sandbox::new();
    let id = "c0ffee".repeat(11)[..64].to_owned();
    let folder = format!("root/var/lib/docker/containers/{id}");
    let state = sandbox.write(format!("{folder}/config.v2.json"), r#"{"Name": "/shop"}"#);
    chown(&state, Some(65534), None).unwrap();
    fs::set_permissions(&state, fs::Permissions::from_mode(0o600)).unwrap();
    let mut older = sandbox.unit(&format!("docker-{id}.scope")).command("setpriv");
    let mut older =
        Running::start(older.args(["--reuid=65534", "sh", "-c", "echo 0; read line; true"]));
    older.hear();

    let rootfs = format!("--path.rootfs={}", sandbox.path("root").display());
    let daemon = Daemon::with(&sandbox, "", &["--no-profile", &rootfs]);
    daemon.scrape_until(|metrics| metrics.values("cmd", &[("service_name", "shop")]) == ["sh"]);
    assert_accounts_with(&sandbox, &daemon, ACCOUNTING, Some(ACCOUNTING));
    older.finish();
}

#[test]
fn it_starts_with_the_least_and_without_setpcap() {
    for (granted, kept) in [
        ("+bpf,+perfmon,+net_admin", Set::BPF | Set::PERFMON),
        ("+sys_admin,+net_admin", Set::SYS_ADMIN),
    ] {
        let sandbox = Sandbox::new();
        let serve = Daemon::command(&sandbox, "", &[]);
        let mut serve =
            behind(&format!("setpriv --inh-caps=-all --bounding-set=-all,{granted}"), &serve);
        let daemon = Daemon::spawn(&sandbox, &mut serve);
        assert_accounts_with(&sandbox, &daemon, kept, None);
        assert!(!daemon.log().contains("capabilit"), "{}", daemon.log());
    }
}

#[test]
fn a_request_log_can_be_made_again_in_another_users_folder() {
    let sandbox = Sandbox::new();
    let log = sandbox.write("logs/requests.log", "");
    chown(sandbox.path("logs"), Some(65534), None).unwrap();
    let daemon =
        Daemon::with(&sandbox, &format!("[requests]\noutput = {log:?}"), &["--no-profile"]);
    fs::remove_file(&log).unwrap();
    daemon.reload("reloaded");
    eventually(|| fs::metadata(&log).map_err(|error| error.to_string()));
    assert_accounts_with(&sandbox, &daemon, ACCOUNTING | Set::DAC_OVERRIDE, None);
}

#[test]
fn what_is_kept_profiles_another_users_deleted_program() {
    let sandbox = Sandbox::new();
    let (program, folder) = (sandbox.path("private"), sandbox.path("profiles"));
    output_of(
        Command::new("install")
            .args(["-m700", "-o65534"])
            .arg(self::program("OBSERVER_WORKLOAD"))
            .arg(&program),
    );
    fs::create_dir(&folder).unwrap();
    chown(&folder, Some(65534), None).unwrap();
    let steps = format!("say wait burn 0.5 catch-signals {}", scaled(300_000, 10_000));
    let mut burner = sandbox.unit("a.service").command("setpriv");
    let mut burner =
        Running::start(burner.arg("--reuid=65534").arg(&program).args(steps.split(' ')));
    burner.hear();
    fs::remove_file(&program).unwrap();

    let mut daemon =
        Daemon::with(&sandbox, &format!("[profile]\ndirectory = {folder:?}\nfrequency = 99"), &[]);
    daemon.signal(Signal::USR2);
    eventually(
        || if daemon.log().contains("profile started") { Ok(()) } else { Err(daemon.log()) },
    );
    burner.finish();
    assert!(daemon.stop(Signal::TERM).success());
    let mut files = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path());
    let stacks = files.find(|file| file.extension().is_some_and(|kind| kind == "folded"));
    let stacks = fs::read_to_string(stacks.expect("a profile")).unwrap();
    assert!(stacks.contains("workload::") && stacks.contains("signal_[k]"), "{stacks}");
}
