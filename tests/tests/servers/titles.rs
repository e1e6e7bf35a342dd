//! Servers whose processes differ only in their titles. Each is watched by a daemon that saw it
//! start and by one that came later, and the two must agree.

use crate::{as_labels, await_file, free_address, nginx, unpacked};
use observer_tests::*;
use std::{
    os::unix::process::CommandExt,
    path::Path,
    process::{Command, Stdio},
};

fn start_later(sandbox: &Sandbox, config: &str) -> Daemon {
    Daemon::with(sandbox, config, &["--no-history", "--no-profile"])
}

/// Waits until the running processes of `cmd` have just these values of `label`, so many each.
#[track_caller]
fn assert_running(daemon: &Daemon, cmd: &str, label: &str, expected: &[(&str, f64)]) {
    daemon.scrape_until(|metrics| {
        let counts = metrics.sum_by(label, "command_running", &[("cmd", cmd)]);
        let counts = counts.iter().filter(|(_, count)| **count > 0.0);
        counts.map(|(value, count)| (value.as_str(), *count)).eq(expected.iter().copied())
    });
}

#[test]
fn postgresql_s_backends_and_workers() {
    const NOBODY: u32 = 65534;
    let sandbox = Sandbox::new();
    let config = as_labels(include_str!("../../../deploy/examples/postgresql.toml"));
    let (data, unit) = (sandbox.path("pg/data"), sandbox.unit("postgresql.service"));
    // It does not run as root, and so cannot reach root's cache.
    output_of(Command::new("cp").arg("-r").arg(unpacked("usr")).arg(sandbox.path("")));
    std::fs::create_dir(sandbox.path("pg")).unwrap();
    std::os::unix::fs::chown(sandbox.path("pg"), Some(NOBODY), None).unwrap();
    let tool = |name| sandbox.path(format!("usr/lib/postgresql/15/bin/{name}"));
    let mut initdb = Command::new(tool("initdb"));
    output_of(
        initdb.uid(NOBODY).current_dir("/").args(["-N", "-U", "app", "-A", "trust"]).arg(&data),
    );

    let first = Daemon::with(&sandbox, &config, &[]);
    let mut postgres = unit.command("setpriv");
    postgres.arg(format!("--reuid={NOBODY}")).arg(tool("postgres")).arg("-D").arg(&data);
    postgres.arg("-k").arg(&data).current_dir("/").stderr(Stdio::null());
    let settings = "--listen-addresses= --cluster-name=15/main --autovacuum-naptime=1 --jit=off";
    let _postgres = Running::start(postgres.args(settings.split(' ')));
    let sql = |database: &str, query: &str| {
        let mut psql = Command::new(tool("psql"));
        let done = psql.arg("-h").arg(&data).args(["-U", "app", database, "-c", query]).output();
        done.ok().filter(|it| it.status.success()).map(drop).ok_or(query.to_owned())
    };
    eventually(|| sql("postgres", "CREATE DATABASE shop"));

    let later = start_later(&sandbox, &config);
    sql("shop", "CREATE TABLE a AS SELECT generate_series(1, 500000) AS n; DELETE FROM a").unwrap();
    (0..50).for_each(|_| sql("shop", "SELECT 1").unwrap());
    for daemon in [first, later] {
        let backends = [("role", ""), ("database", "shop")];
        let metrics = daemon.scrape_until(|metrics| {
            metrics.try_cpu(&[("role", "autovacuum"), ("database", "shop")]) > Some(0.01)
                && metrics.try_exits(&backends) == Some(51)
        });
        let roles = metrics.values("role", &[("cmd", "postgres")]);
        let workers = "autovacuum,background writer,checkpointer,logical replication,walwriter";
        assert!(
            workers.split(',').all(|role| roles.contains(&role.into())),
            "{}",
            metrics.summary()
        );
    }
}

#[test]
fn nginx_s_master_and_workers() {
    let sandbox = Sandbox::new();
    let config = include_str!("../../../deploy/examples/nginx.toml");
    let first = Daemon::with(&sandbox, config, &[]);
    let _nginx =
        nginx(&sandbox, &sandbox.unit("web.service"), &format!("listen {};", free_address()));
    let expected = [("master", 1.0), ("worker", 2.0)];
    assert_running(&first, "nginx", "role", &expected);
    assert_running(&start_later(&sandbox, config), "nginx", "role", &expected);
}

#[test]
fn php_fpm_s_pools() {
    let sandbox = Sandbox::new();
    let config = include_str!("../../../deploy/examples/php-fpm.toml");
    let first = Daemon::with(&sandbox, config, &[]);
    let pools = [("shop", 2), ("wiki", 1)].map(|(name, size)| {
        let socket = sandbox.path(format!("{name}.sock"));
        format!("[{name}]\nlisten = {}\npm = static\npm.max_children = {size}\n", socket.display())
    });
    let log = sandbox.path("fpm.log");
    let file = format!("[global]\nerror_log = {}\n{}", log.display(), pools.concat());
    let mut fpm = sandbox.unit("php.service").command(unpacked("usr/sbin/php-fpm8.2"));
    let _fpm = Running::start(fpm.args(["-nRF", "-y"]).arg(sandbox.write("fpm.conf", file)));
    let expected = [("", 1.0), ("shop", 2.0), ("wiki", 1.0)];
    assert_running(&first, "php-fpm8.2", "pool", &expected);
    assert_running(&start_later(&sandbox, config), "php-fpm8.2", "pool", &expected);
}

#[test]
fn sidekiq_s_tags() {
    let sandbox = Sandbox::new();
    let config = include_str!("../../../deploy/examples/sidekiq.toml");
    let (first, socket) = (Daemon::with(&sandbox, config, &[]), sandbox.path("redis.sock"));
    // Debian's server is a link to this.
    let mut redis = sandbox.unit("redis.service").command("redis-check-rdb");
    redis.arg0("redis-server").args(["--port", "0", "--logfile", "/dev/null", "--unixsocket"]);
    let _redis = Running::start(redis.arg(&socket).current_dir(sandbox.path("")));
    await_file(&socket);
    let start = |tag, socket: &Path| {
        let mut sidekiq = sandbox.unit("jobs.service").command("sidekiq");
        sidekiq.env("REDIS_URL", format!("unix://{}", socket.display()));
        Running::start(
            sidekiq
                .stderr(Stdio::null())
                .args(["--tag", tag, "-r"])
                .arg(sandbox.write(format!("{tag}.rb"), "")),
        )
    };
    let _sidekiqs = ["mail", "urgent"].map(|tag| start(tag, &socket));
    let expected = [("mail", 1.0), ("urgent", 1.0)];
    assert_running(&first, "sidekiq", "tag", &expected);
    assert_running(&start_later(&sandbox, config), "sidekiq", "tag", &expected);
}
