//! No user's files delay another's names, and no secret becomes one.

use crate::scale;
use observer_tests::{
    faults::{block_opens, make_fifo},
    memory::{Capped, PROMISE_MIB},
    *,
};
use std::{
    fs::{self, File},
    os::unix::process::CommandExt,
};

fn id(number: usize) -> String {
    format!("{number:064x}")
}

fn store(user: usize) -> String {
    format!("root/home/{user}/.local/share/containers/storage")
}

#[test]
fn hostile_stores_leave_root_and_other_users_their_names() {
    let sandbox = Sandbox::new();
    let passwd: String =
        (1..=5).map(|uid| format!("u{uid}:x:{uid}:1::/home/{uid}:/bin/sh\n")).collect();
    sandbox.write("root/etc/passwd", passwd);
    let list = |user, driver: &str| format!("{}/{driver}-containers/containers.json", store(user));
    for driver in (0..3000 * scale()).map(|number| number.to_string()).chain(["overlay".into()]) {
        fs::create_dir_all(sandbox.path(list(1, &driver)).parent().unwrap()).unwrap();
        sandbox.link(list(1, &driver), "/dev/zero");
    }
    make_fifo(&sandbox.write(list(2, "overlay"), ""));
    File::set_len(&File::create(sandbox.write(list(2, "vfs"), "")).unwrap(), 1 << 40).unwrap();
    let _blocked = block_opens(&sandbox.write(list(3, "overlay"), "[]"));
    for driver in ["overlay", "vfs", "btrfs", "zfs"] {
        sandbox.write(
            list(4, driver),
            format!("[{}{{}}]", r#"{"id":"","names":["",""]},"#.repeat(80_000)),
        );
    }
    sandbox.write(list(5, "overlay"), format!(r#"[{{"id": "{}", "names": ["blog"]}}]"#, id(1)));
    sandbox.write(
        format!("root/var/lib/docker/containers/{}/config.v2.json", id(2)),
        r#"{"Name": "/shop"}"#,
    );

    let rootfs = format!("--path.rootfs={}", sandbox.path("root").display());
    let daemon = Capped::start(&sandbox, "", &[&rootfs]);
    for (user, number) in (1..=4).flat_map(|user| (0..40 * scale()).map(move |at| (user, at))) {
        sandbox.unit(&format!("user@{user}.service/libpod-{}.scope", id((user << 16) + number)));
    }
    for (cgroup, cmd) in [("user@5.service/libpod-", 1), ("docker-", 2)] {
        Running::run(&mut sandbox.unit(&format!("{cgroup}{}.scope", id(cmd))).workload("job", ""));
    }
    let metrics = daemon.settled(&[("cmd", "job")], 2);
    assert_eq!(metrics.values("service_name", &[("cmd", "job")]), ["blog", "shop"]);
    daemon.scrape_until(|metrics| metrics.limit_hits("state_file") > 0.0);
    daemon.assert_peak_under(PROMISE_MIB / 4.0);
}

#[test]
fn no_secret_in_an_interpreters_arguments_is_served() {
    let sandbox = Sandbox::new();
    let (daemon, unit) = (Daemon::start(&sandbox), sandbox.unit("a.service"));
    let lines: [&[&str]; 8] = [
        &["java", "--module=shop/shop.Main", "--password", "hunter2"],
        &["java", "--future=shop", "--password", "hunter2"],
        &["fish", "-C", "set -x API_TOKEN hunter2"],
        &["php", "--run", "login(\"hunter2\");"],
        &["php", "--define", "db.password=hunter2", "artisan"],
        &["perl", "-de", "login(q(hunter2))"],
        &["node", "--future-token", "hunter2", "app.js"],
        &["ruby", "-W0e", "hunter2"],
    ];
    for argv in lines {
        Running::run(unit.command("true").arg0(argv[0]).args(&argv[1..]));
    }
    let metrics = daemon.settled(&[], lines.len());
    let expected = ["artisan", "fish", "java", "node", "perl", "php", "ruby", "shop.Main"];
    assert_eq!(metrics.values("cmd", &[]), expected);
    assert!(
        !metrics.text.contains("hunter2") && !daemon.snapshot().to_string().contains("hunter2")
    );
}
