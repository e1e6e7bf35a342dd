//! `observer doctor`, on a sound host and with each fault that a test can bring about.

use observer_tests::{peers::*, *};
use std::process::Command;

fn doctor(args: &[&str]) -> Command {
    let mut command = observer();
    command.arg("doctor").args(args);
    command
}

/// The report must have a line that starts with `start` and holds `words`.
#[track_caller]
fn assert_reports(mut command: Command, status: i32, start: &str, words: &str) -> String {
    let output = command.output().unwrap();
    let report = String::from_utf8(output.stdout).unwrap();
    let lines = report.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
    let found = lines.into_iter().any(|line| line.starts_with(start) && line.contains(words));
    assert!(
        found,
        "no `{start} … {words}` in\n{report}{}",
        String::from_utf8_lossy(&output.stderr)
    );
    assert_eq!(output.status.code(), Some(status), "{report}");
    report
}

/// The doctor in a mount namespace that `script` has changed.
fn after_mounting(script: &str) -> Command {
    let mut command = Command::new("unshare");
    command.args(["-m", "sh", "-c", &format!("{script} && exec \"$0\" doctor \"$@\"")]);
    command.arg(program("OBSERVER_BIN"));
    command
}

#[test]
fn a_sound_host_passes_every_check() {
    let sandbox = with_certificates();
    let config = sandbox.write("observer.toml", "[series]\nmax = 9");
    let web = sandbox.write("web.yml", format!("{TLS}{CLIENTS}{USERS}"));
    let args = ["--config", config.to_str().unwrap(), "--web.config.file", web.to_str().unwrap()];
    let mut doctor = after_mounting(
        "mountpoint -q /sys/kernel/security || mount -t securityfs none /sys/kernel/security",
    );
    doctor.args(args);
    let report = assert_reports(doctor, 0, "ok web config", "TLS, client certificates, basic auth");
    println!("{report}");
    for name in [
        "kernel",
        "BTF",
        "capabilities",
        "lockdown",
        "pid namespace",
        "probes",
        "PSI",
        "config",
        "profiles",
    ] {
        assert!(report.contains(&format!("ok    {name} ")), "{name}:\n{report}");
    }
}

#[test]
fn what_would_stop_the_daemon_fails_with_its_cure() {
    let powerless = behind("setpriv --inh-caps=-all --bounding-set=-all", &doctor(&[]));
    let report = assert_reports(powerless, 1, "FAIL capabilities", "sudo");
    assert!(report.contains("skip  probes") && report.contains("ok    PSI"), "{report}");
    assert_reports(behind("unshare -r", &doctor(&[])), 1, "FAIL capabilities", "rootless");
    assert_reports(
        behind("unshare -pf --mount-proc", &doctor(&[])),
        1,
        "FAIL pid namespace",
        "hostPID",
    );
    let no_btf = after_mounting("mount -t tmpfs none /sys/kernel/btf");
    assert_reports(no_btf, 1, "FAIL BTF", "CONFIG_DEBUG_INFO_BTF");
    let locked_down = after_mounting(
        "mount -t tmpfs none /sys/kernel/security && \
         echo 'none integrity [confidentiality]' > /sys/kernel/security/lockdown",
    );
    assert_reports(locked_down, 1, "FAIL lockdown", "lockdown=integrity");
    assert_reports(doctor(&["--cgroup", "/no/such"]), 1, "FAIL cgroups", "create it");

    let sandbox = Sandbox::new();
    let with = |flag, content| doctor(&[flag, sandbox.write("file", content).to_str().unwrap()]);
    assert_reports(with("--config", "[series]\nmaks = 1"), 2, "FAIL config", "file:2: unknown key");
    assert_reports(
        with("--config", "[requests]\noutput = '/no/such/log'"),
        1,
        "FAIL config",
        "make it",
    );
    assert_reports(with("--web.config.file", "tls: {}"), 2, "FAIL web config", "unsupported key");
}

#[test]
fn what_would_only_limit_the_daemon_is_a_warning() {
    let sandbox = Sandbox::new();
    assert_reports(after_mounting("mount -t tmpfs none /proc/pressure"), 0, "warn PSI", "psi=1");
    let at = |folder: &std::path::Path| doctor(&["--path.cgroupfs", folder.to_str().unwrap()]);
    assert_reports(at(&sandbox.path("")), 0, "warn cgroups", "no cgroup v2 tree");
    assert_reports(at(&sandbox.scope.folder), 0, "warn cgroups", "a container's part");
    let config = format!("[profile]\ndirectory = {:?}", sandbox.write("file", "").join("below"));
    let config = sandbox.write("observer.toml", config);
    assert_reports(doctor(&["--config", config.to_str().unwrap()]), 0, "warn config", "SIGUSR2");
    let least = behind("setpriv --inh-caps=-all --bounding-set=-all,+bpf,+perfmon", &doctor(&[]));
    assert!(assert_reports(least, 0, "warn profiles", "grant CAP_").contains("ok    probes"));
}

#[test]
fn what_could_not_be_checked_is_not_vouched_for() {
    let hidden = after_mounting("mount -t tmpfs none /sys/kernel/security");
    assert_reports(hidden, 0, "skip lockdown", "could not check");
    let no_btf = after_mounting("mount -t tmpfs none /sys/kernel/btf");
    assert_reports(no_btf, 1, "skip profiles", "could not check");
    let no_cpus = after_mounting("mount --bind /dev/null /sys/devices/system/cpu/online");
    assert_reports(no_cpus, 0, "warn profiles", "none can be taken");
}

#[test]
#[ignore = "needs Linux 5.10"]
fn a_limit_on_locked_memory_is_lifted_or_named() {
    let limited = "prlimit --memlock=65536";
    assert_reports(behind(limited, &doctor(&[])), 0, "ok probes", "loaded");
    let fixed = format!("{limited} setpriv --inh-caps=-all --bounding-set=-sys_resource");
    assert_reports(behind(&fixed, &doctor(&[])), 1, "FAIL probes", "CAP_SYS_RESOURCE");
    let sandbox = Sandbox::new();
    Daemon::spawn(&sandbox, &mut behind(limited, &Daemon::command(&sandbox, "", &[]))).scrape();
}
