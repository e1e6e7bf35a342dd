//! Rules, labels and reloads.

use observer_tests::*;

const METHOD: &str = "[[label]]\nname = 'method'\nenv = 'GRPC_METHOD'\nmax_values = 3\n";

#[test]
fn a_variable_is_found_after_many_others_and_outlives_a_cleared_environment() {
    let sandbox = Sandbox::new();
    let (daemon, unit) = (Daemon::with(&sandbox, METHOD, &[]), sandbox.unit("a.service"));
    // A command's variables are sorted, so these come first. The long one ends like the real one.
    let many = (0..4000).map(|number| (format!("A{number}"), "x".to_owned()));
    let decoys = (0..400).map(|len| (format!("B{len}"), "x".repeat(len) + "GRPC_METHOD=decoy"));
    let mut server = unit.workload("server", "clear-env fork exec child");
    Running::run(
        server.envs(many.chain(decoys)).env("GRPC_METHO", "short").env("GRPC_METHOD", "Fetch"),
    );
    Running::run(unit.workload("plain", "").env("GRPC_METHOD_2", "long"));
    let metrics = daemon.settled(&[], 3);
    assert_eq!(metrics.values("cmd", &[("method", "Fetch")]), ["child", "server"]);
    assert_eq!(metrics.values("cmd", &[("method", "")]), ["plain"]);
}

#[test]
fn a_variable_past_the_end_of_the_search_is_reported_as_lost() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::with(&sandbox, METHOD, &[]);
    let many = (0..10_000).map(|number| (format!("A{number}"), "x"));
    let mut server = sandbox.unit("a.service").workload("server", "");
    Running::run(server.envs(many).env("GRPC_METHOD", "Fetch"));
    let metrics = daemon.settled(&[("method", "")], 1);
    assert_eq!(metrics.lost("environment_truncated"), 1.0);
}

#[test]
fn values_past_the_limit_become_other() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::with(&sandbox, METHOD, &[]);
    Running::spawned(
        &mut sandbox.unit("a.service").workload("server", "spawn 10 1 GRPC_METHOD=m{} /bin/true"),
    );
    let metrics = daemon.settled(&[("cmd", "true")], 10);
    assert_eq!(metrics.values("method", &[]).len(), 4);
    assert_eq!(metrics.exits(&[("method", "other")]), 7);
}

#[test]
fn selectors_and_supervisors_name_services() {
    let sandbox = Sandbox::new();
    let config = "[[service]]\nname = 'by-user'\nuser = 'root'\ncmd = 'git'\nsubcmd = 'gc'\n\
                  [[service]]\nname = 'by-cgroup'\ncgroup = 'b\\.service$'\n\
                  [[tool]]\ncmd = 'deploy'\nsubcommands = ['burn']\n";
    let (daemon, unit) = (Daemon::with(&sandbox, config, &[]), sandbox.unit("a.service"));
    Running::run(&mut unit.workload("git-gc", "fork exec repack"));
    Running::run(&mut sandbox.unit("b.service").workload("deploy", "burn 0"));
    // runit's service is its last argument.
    Running::run(&mut unit.workload("runsv", "fork exec puma ignore sidekiq"));
    let metrics = daemon.settled(&[], 5);
    assert_eq!(metrics.values("cmd", &[("service_name", "by-user")]), ["git", "repack"]);
    assert_eq!(metrics.values("subcmd", &[("service_name", "by-cgroup")]), ["burn"]);
    assert_eq!(metrics.values("cmd", &[("service_name", "sidekiq")]), ["puma"]);
}

#[test]
fn a_rule_reaches_the_end_of_a_long_and_fast_chain_of_execs() {
    const DEPTH: usize = 500;
    let sandbox = Sandbox::new();
    let daemon = Daemon::with(&sandbox, "[[service]]\nname = 'ruled'\ncmd = 'first'", &[]);
    let chain = || {
        Running::run(&mut sandbox.unit("a.service").workload("first", &format!("chain {DEPTH}")))
    };
    // A stopped daemon gets all of a chain at once, however slow the machine.
    daemon.while_stopped(chain);
    chain();
    let metrics = daemon.settled(&[], 2 * (DEPTH + 1));
    assert_eq!(metrics.values("service_name", &[]), ["ruled"]);
}

#[test]
fn a_reload_renames_what_runs_and_keeps_the_counters_and_a_bad_one_changes_nothing() {
    let sandbox = Sandbox::new();
    let (daemon, unit) = (Daemon::start(&sandbox), sandbox.unit("a.service"));
    let mut server =
        Running::start(&mut unit.workload("server", "fork exec worker burn 0.3 say wait burn 0.2"));
    server.hear();
    let before = daemon.scrape_until(|metrics| metrics.try_cpu(&[("cmd", "worker")]) >= Some(0.29));

    sandbox.write(
        "observer.toml",
        format!("\u{feff}[[service]]\r\nname = 'web'\r\ncmd = 'server'\r\n{METHOD}"),
    );
    daemon.reload("reloaded");
    sandbox.write("observer.toml", "[[servise]]");
    daemon.reload("did you mean `service`");
    server.finish();
    Running::run(unit.workload("server", "").env("GRPC_METHOD", "Fetch"));

    let metrics = daemon.settled(&[("service_name", "web")], 3);
    metrics.assert_none_fell_since(&before);
    assert_close(
        "after",
        metrics.cpu(&[("service_name", "web"), ("cmd", "worker")]),
        0.2,
        0.0,
        0.02,
    );
    assert_eq!(metrics.exits(&[("method", "Fetch")]), 1);
    assert_eq!(metrics.sum("collector_up", &[("collector", "config")]), 0.0);
}

#[test]
fn lifetimes_are_observed_for_the_selected_commands() {
    let sandbox = Sandbox::new();
    let config =
        "[histogram.duration]\nbuckets = [0.9, 600]\nservice_name = 'a.service'\ncmd = 'job'";
    let (daemon, unit) = (Daemon::with(&sandbox, config, &[]), sandbox.unit("a.service"));
    Running::spawned(&mut unit.workload("spawner", "spawn 2 2 @job sleep {}"));
    Running::run(&mut sandbox.unit("b.service").workload("job", ""));
    let metrics = daemon.scrape_until(|metrics| {
        metrics.try_sum("command_duration_seconds_count", &[]) == Some(2.0)
    });
    let buckets = metrics.select("command_duration_seconds_bucket", &[]).map(|sample| sample.value);
    assert_eq!(buckets.collect::<Vec<_>>(), [1.0, 2.0, 2.0]);
    let alive =
        metrics.sum("command_real_seconds_total", &[("service_name", "a.service"), ("cmd", "job")]);
    assert_eq!(metrics.sum("command_duration_seconds_sum", &[]), alive);
    metrics.assert_promtool_accepts();
}
