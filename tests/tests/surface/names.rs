//! Flags, metrics, JSON and log keys, and config keys. A release may add to them, but drop none.

use crate::{leaves, released};
use observer_tests::*;
use serde_json::Value;
use std::{collections::BTreeSet, fs, process::Stdio};

#[track_caller]
fn assert_has_released(file: &str, found: BTreeSet<String>) {
    let released =
        released(file, &found.iter().map(|line| format!("{line}\n")).collect::<String>());
    let missing: Vec<&str> = released.lines().filter(|line| !found.contains(*line)).collect();
    assert!(missing.is_empty(), "these of {file} are gone: {missing:#?}");
}

#[test]
fn every_command_keeps_its_flags_and_their_defaults() {
    let mut found = BTreeSet::new();
    for command in ["serve", "top", "events", "run", "profile", "explain", "doctor"] {
        let help = output_of(observer().args([command, "-h"]));
        let mut flag = "";
        for line in help.split("\n  ").map(str::trim).filter(|line| !line.is_empty()) {
            if line.starts_with('-') {
                flag = line.split("  ").next().unwrap().trim();
                found.insert(format!("{command} {flag}"));
            }
            let default = line.split_once("[default: ").and_then(|(_, rest)| rest.split_once(']'));
            let is_value = |(value, _): &(&str, &str)| !value.contains(' ');
            found
                .extend(default.filter(is_value).map(|(it, _)| format!("{command} {flag} = {it}")));
        }
    }
    assert_has_released("flags.txt", found);
}

/// Each key of `objects`, with the type of its value. The items of a list count as one.
fn keys_of(name: &str, objects: &[Value]) -> impl Iterator<Item = String> {
    objects.iter().flat_map(move |object| leaves(name, object)).filter_map(|(path, value)| {
        let kind = match value {
            Value::Bool(_) => "boolean",
            Value::Number(_) => "number",
            Value::String(_) => "string",
            _ => return None,
        };
        let parts = path.split(['[', ']']).step_by(2);
        Some(format!("{} {kind}", parts.collect::<Vec<_>>().join("[]")))
    })
}

/// A daemon with the released config, under which something of every kind has happened. Its one
/// process is still running.
pub fn eventful(sandbox: &Sandbox) -> (Daemon, Running) {
    let config = include_str!("released/observer.toml");
    let config = config.replace("FOLDER", sandbox.path("").to_str().unwrap());
    let (id, uid) = ("c".repeat(64), "0badcafe-2c4e-4526-ae0c-35ffceb91544");
    sandbox.write(format!("root/var/log/containers/web-0_shop_app-{id}.log"), "");
    let root = sandbox.path("root");
    let daemon = Daemon::with(sandbox, &config, &["--path.rootfs", root.to_str().unwrap()]);
    let container = sandbox.unit(&format!("kubepods/pod{uid}/{id}"));
    let io = format!("write-and-read-mib 1 {}", sandbox.path("file").display());
    let job = |name: &str, steps: &str| {
        let mut job = container.workload(name, steps);
        job.envs([("METHOD", "Fetch"), ("REPO", "shop.git"), ("REQUEST", name)]);
        Running::start(&mut job)
    };
    job("git-gc", &format!("hold-mib 20 burn 0.1 {io}")).finish();
    job("fails", "burn 0.05 exit 3").reap();
    job("cheap", "").finish();
    let mut server = job("server", "burn 0.05 say wait burn 0.2 say wait");
    server.hear();
    daemon.settled(&[], 3);
    (daemon, server)
}

#[test]
fn the_daemon_takes_every_config_key_and_keeps_its_metrics_and_keys() {
    let sandbox = Sandbox::new();
    let (mut daemon, _server) = eventful(&sandbox);
    let metrics = daemon.scrape_until(|metrics| metrics.has("service_cgroups"));
    let types = metrics.text.lines().filter_map(|line| line.strip_prefix("# TYPE "));
    let mut found: BTreeSet<String> = types.map(String::from).collect();
    for sample in &metrics.samples {
        // The values of the others come from the workload or the build.
        let is_ours = |label: &str| {
            ["mode", "outcome", "ctxswitchtype", "reason", "collector", "stack"].contains(&label)
        };
        let labels = sample.labels.iter().map(|(label, value)| match is_ours(label) {
            true => format!("{label}={value}"),
            false => label.clone(),
        });
        found.insert(format!("{}{{{}}}", sample.name, labels.collect::<Vec<_>>().join(",")));
    }
    // Not every kernel accounts for interrupts.
    found.retain(|line| !line.contains("_irq_"));
    assert_has_released("metrics.txt", found);

    let mut top = observer();
    top.args(["top", "--json", "-n1", "-d0.5", "--connect", &daemon.address]);
    let (snapshot, top) = (daemon.snapshot(), json_lines(&output_of(&mut top)));
    assert!(daemon.stop(rustix::process::Signal::TERM).success());
    let log = json_lines(&fs::read_to_string(sandbox.path("requests.log")).unwrap());
    let mut found: BTreeSet<String> = keys_of("snapshot", &[snapshot]).collect();
    found.extend(keys_of("top", &top).chain(keys_of("requests", &log)));
    // The first needs a busy host.
    found.retain(|line| !line.contains("accounted_share") && !line.contains(".irq_"));
    assert_has_released("daemon-keys.txt", found);
}

#[test]
fn run_events_and_explain_keep_their_keys() {
    let sandbox = Sandbox::new();
    let config = include_str!("released/observer.toml");
    let config = sandbox.write("observer.toml", config);
    let command = |words: &str| {
        let mut command = observer();
        command.arg(words.split(' ').next().unwrap()).arg("--config").arg(&config);
        command.args(words.split(' ').skip(1)).stderr(Stdio::null());
        command.envs([("METHOD", "Fetch"), ("REPO", "shop.git"), ("REQUEST", "r1")]);
        command
    };
    let workload = program("OBSERVER_WORKLOAD");
    let run = output_of(command("run --json - --").arg(workload).args(["hold-mib", "50"]));
    let explain = output_of(&mut command("explain -- git gc --tenant=a --job=b"));

    let scope = &sandbox.scope.path;
    let mut events = command(&format!("events --json --args --log.level=info --cgroup {scope}"));
    let log = sandbox.path("events.log");
    let events = events.stdout(Stdio::piped()).stderr(fs::File::create(&log).unwrap());
    let events = events.spawn().unwrap();
    eventually(|| {
        let log = fs::read_to_string(&log).unwrap();
        if log.contains("ready") { Ok(()) } else { Err(log) }
    });
    let mut job = sandbox.unit("a.service").workload("job", "hold-mib 50 say wait");
    job.envs([("METHOD", "Fetch"), ("REPO", "shop.git"), ("REQUEST", "r1")]);
    Running::run(&mut job);
    let mut killed = Running::start(&mut job);
    killed.hear();
    killed.signal(rustix::process::Signal::KILL);
    killed.reap();
    let pid = rustix::process::Pid::from_child(&events);
    rustix::process::kill_process(pid, rustix::process::Signal::INT).unwrap();
    let events = String::from_utf8(events.wait_with_output().unwrap().stdout).unwrap();

    let mut found = BTreeSet::new();
    for (name, text) in [("run", run), ("explain", explain), ("events", events)] {
        found.extend(keys_of(name, &json_lines(&text)));
    }
    assert_has_released("command-keys.txt", found);
}
