//! Names that come from the kernel.

use observer_tests::*;
use std::{
    ffi::OsStr,
    fs,
    os::unix::{ffi::OsStrExt, fs::PermissionsExt},
};

#[test]
fn hostile_names_stay_text_and_long_ones_stay_whole() {
    let sandbox = Sandbox::new();
    let (daemon, unit) = (Daemon::start(&sandbox), sandbox.unit("a\"\\.service"));
    let names: [&[u8]; 7] = [
        b"bad\xff",
        b"bad\xfe",
        b"a\"b",
        b"a\\b",
        b"a\nb",
        b"report-generator-daily",
        b"report-generator-weekly",
    ];
    for name in names {
        Running::run(&mut unit.workload(OsStr::from_bytes(name), ""));
    }
    let filter = &[("service_name", "a\"\\.service")];
    let metrics = daemon.settled(filter, 7);
    metrics.assert_promtool_accepts();
    let expected = [
        "a\nb",
        "a\"b",
        "a\\b",
        "bad\u{fffd}",
        "report-generator-daily",
        "report-generator-weekly",
    ];
    assert_eq!(metrics.values("cmd", filter), expected);
    assert_eq!(metrics.exits(&[("cmd", "bad\u{fffd}")]), 2);
}

#[test]
fn cgroups_that_are_long_gone_have_their_names() {
    let (sandbox, count) = (Sandbox::new(), scaled(1000, 60));
    let daemon = Daemon::with(&sandbox, "[series]\nmax = 2000", &[]);
    daemon.while_stopped(|| {
        for number in 0..count {
            let unit = sandbox.unit(&format!("job-{number}.service"));
            Running::run(&mut unit.command("/bin/true"));
            unit.remove();
        }
    });
    let mut expected: Vec<String> =
        (0..count).map(|number| format!("job-{number}.service")).collect();
    expected.sort();
    assert_eq!(
        daemon.settled(&[("cmd", "true")], count).values("service_name", &[("cmd", "true")]),
        expected
    );
}

#[test]
fn scripts_and_forks_are_named_by_what_they_run() {
    let sandbox = Sandbox::new();
    let (daemon, unit) = (Daemon::start(&sandbox), sandbox.unit("a.service"));
    for (name, first_line) in
        [("nightly-backup-of-everything", "#!/usr/bin/env sh"), ("shown", "#!/bin/cat -u")]
    {
        let script = sandbox.write(name, format!("{first_line}\n"));
        fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
        // Through a shell that is already in the unit: a thread of this test may hold the file open.
        output_of(&mut unit.shell(&format!("until {}; do :; done", script.display())));
    }
    Running::run(&mut unit.workload("server", "fork burn 0.01"));
    let metrics = daemon.scrape_until(|metrics| metrics.try_exits(&[("cmd", "server")]) == Some(2));
    let expected = ["nightly-backup-of-everything", "server", "sh", "shown"];
    assert_eq!(metrics.values("cmd", &[("service_name", "a.service")]), expected);
}

#[test]
fn a_plain_cgroup_is_named_by_the_unit_that_fills_it_or_by_its_path() {
    let sandbox = Sandbox::new();
    let (daemon, plain) = (Daemon::start(&sandbox), sandbox.unit("gitaly-7/repos-0"));
    let steps = format!("spawn 3 1 @moved enter {} fork exec helper", plain.folder.display());
    Running::spawned(&mut sandbox.unit("gitaly.service").workload("gitaly", &steps));
    daemon.settled(&[("service_name", "gitaly.service"), ("cmd", "helper")], 3);
    daemon.settled(&[("service_name", "gitaly.service"), ("cmd", "moved")], 3);
    if !is_guest() {
        // In a guest this test runs in a unit, and that is where its children were started.
        Running::run(&mut plain.workload("native", ""));
        daemon.settled(&[("service_name", "observer-test/scope"), ("cmd", "native")], 1);
    }
}

#[test]
#[ignore = "needs the whole host, so it runs in a guest"]
fn kernel_threads_and_the_root_cgroup_have_their_rules() {
    assert!(is_guest(), "this test would observe the whole host");
    let sandbox = Sandbox::new();
    let daemon = Daemon::start(&sandbox);
    let root = Cgroup { path: "/".into(), folder: sandbox::unified_tree().into() };
    // An orphan whose ancestors the observer never saw has only pid 1 above it.
    let mut orphan =
        Running::start(&mut root.workload("eldest", "orphan say wait fork exec youngest"));
    orphan.hear();
    let metrics = daemon.scrape_until(|metrics| metrics.try_exits(&[("cmd", "eldest")]) == Some(1));
    let kernel = metrics.values("cmd", &[("service_name", "kernel")]);
    assert!(
        ["kworker", "ksoftirqd"].iter().all(|cmd| kernel.contains(&(*cmd).to_owned())),
        "{kernel:?}"
    );
    drop(daemon);

    let daemon = Daemon::start(&sandbox);
    orphan.finish();
    daemon.settled(&[("service_name", "eldest"), ("cmd", "youngest")], 1);
}
