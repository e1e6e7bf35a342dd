//! The counters against `wait4`.

use observer_tests::*;
use rustix::process::Signal;

#[test]
fn a_storm_of_true_is_counted_exactly() {
    let (sandbox, count) = (Sandbox::new(), scaled(20_000, 400));
    let daemon = Daemon::start(&sandbox);
    let mut storm =
        sandbox.unit("storm.service").workload("spawner", &format!("spawn {count} 16 /bin/true"));
    let truth = Rusage::sum(&Running::spawned(&mut storm));

    let filter = &[("service_name", "storm.service"), ("cmd", "true")];
    let metrics = daemon.settled(filter, count);
    assert_eq!(metrics.sum("command_starts_total", filter), count as f64);
    assert_eq!(
        metrics.exits(&[("service_name", "storm.service"), ("outcome", "success")]),
        count + 1
    );
    assert_eq!(metrics.sum("command_running", filter), 0.0);
    let faults = metrics.sum("command_minor_page_faults_total", filter);
    assert_close("page faults", faults, truth.minor_faults, 0.001, 0.0);
    assert_close("CPU", metrics.cpu(filter), truth.cpu(), 0.005, 0.0);
    let system = metrics.cpu(&[filter[0], filter[1], ("mode", "system")]);
    assert_close("system CPU", system, truth.system, 0.0, truth.cpu() * 0.02);
    metrics.assert_promtool_accepts();
}

#[test]
fn git_is_named_behind_twenty_options() {
    let sandbox = Sandbox::new();
    for file in 0..scaled(300, 20) {
        let lines: String =
            (0..2000).map(|line| format!("{}\n", line * file * 7919 % 100_003)).collect();
        sandbox.write(format!("repo/{file}"), lines);
    }
    let commit =
        "git init -q && git add . && git -c user.name=a -c user.email=a@example.com commit -qm a";
    output_of(sandbox.unit("setup.service").shell(commit).current_dir(sandbox.path("repo")));

    let (daemon, unit) = (Daemon::start(&sandbox), sandbox.unit("system.slice/gitaly.service"));
    let options: String =
        (0..20).map(|n| format!("-c observer.option{n}=some-value-of-some-length ")).collect();
    for (subcmd, args, count) in
        [("archive", "HEAD", 100), ("log", "--stat", 40), ("rev-parse", "HEAD", 1000)]
    {
        let count = scaled(count, count / 10);
        let mut git =
            unit.workload("gitaly", &format!("spawn {count} 4 git {options} {subcmd} {args}"));
        let truth = Rusage::sum(&Running::spawned(git.current_dir(sandbox.path("repo"))));
        let filter = &[("service_name", "gitaly.service"), ("cmd", "git"), ("subcmd", subcmd)];
        assert_close(subcmd, daemon.settled(filter, count).cpu(filter), truth.cpu(), 0.01, 0.0);
    }
}

#[test]
fn a_long_process_is_credited_while_it_runs() {
    let sandbox = Sandbox::new();
    let (daemon, unit) = (Daemon::start(&sandbox), sandbox.unit("a.service"));
    let mut burner = Running::start(&mut unit.workload("burner", &"burn 0.25 say ".repeat(32)));
    let (filter, mut worst) = (&[("cmd", "burner")], 0f64);
    for _ in 0..32 {
        let truth = burner.hear();
        // Until its first credit, it has no series and is behind by all of `truth`.
        worst = worst.max(daemon.scrape().try_cpu(filter).map_or(truth, |seen| truth - seen));
    }
    println!("at most {worst:.3} s behind");
    assert!(worst <= 1.5);
    let truth = burner.finish();
    assert_close("CPU", daemon.settled(filter, 1).cpu(filter), truth.cpu(), 0.005, 0.0);
}

#[test]
fn io_switches_and_signals_match_what_was_done() {
    let sandbox = Sandbox::new();
    let (daemon, file) = (Daemon::start(&sandbox), sandbox.path("data"));
    let steps =
        format!("write-and-read-mib 16 {} napping-threads 2 100 catch-signals 500", file.display());
    let truth = Running::run(&mut sandbox.unit("a.service").workload("worker", &steps));
    assert!(
        truth.read_bytes.min(truth.written_bytes) >= f64::from(16 << 20)
            && truth.voluntary >= 150.0
    );

    let metrics = daemon.settled(&[("cmd", "worker")], 1);
    let sum = |name: &str| metrics.sum(&format!("command_{name}_total"), &[("cmd", "worker")]);
    let switches = |kind| {
        metrics.sum("command_context_switches_total", &[("cmd", "worker"), ("ctxswitchtype", kind)])
    };
    assert_eq!((sum("read_bytes"), sum("written_bytes")), (truth.read_bytes, truth.written_bytes));
    assert_eq!((sum("major_page_faults"), sum("signals_received")), (truth.major_faults, 500.0));
    // A process may switch out for the last time after its parent has read its usage.
    assert_close("voluntary", switches("voluntary"), truth.voluntary, 0.0, 2.0);
    assert_close("nonvoluntary", switches("nonvoluntary"), truth.involuntary, 0.0, 2.0);
}

#[test]
fn outcomes_are_told_apart_and_a_fatal_signal_counts_once() {
    let sandbox = Sandbox::new();
    let (daemon, unit) = (Daemon::start(&sandbox), sandbox.unit("a.service"));
    Running::start(&mut unit.workload("fails", "exit 3")).reap();
    // Each reaches the process by another path in the kernel.
    for (name, signal) in [("term", Signal::TERM), ("kill", Signal::KILL), ("abort", Signal::ABORT)]
    {
        let mut victim = Running::start(
            unit.workload(name, "idle-threads 4 say sleep 600").current_dir("/proc"),
        );
        victim.hear();
        victim.signal(signal);
        victim.reap();
        let metrics = daemon.settled(&[("cmd", name), ("outcome", "signal")], 1);
        assert_eq!(metrics.sum("command_signals_received_total", &[("cmd", name)]), 1.0, "{name}");
    }
    assert_eq!(daemon.scrape().exits(&[("cmd", "fails"), ("outcome", "error")]), 1);
}

#[test]
#[ignore = "needs the memory controller in cgroup v2, so it runs in a guest"]
fn an_oom_kill_is_its_own_outcome() {
    let sandbox = Sandbox::new();
    let (daemon, unit) = (Daemon::start(&sandbox), sandbox.root.child("hog.service"));
    std::fs::write(sandbox.root.folder.join("cgroup.subtree_control"), "+memory").unwrap();
    std::fs::write(unit.folder.join("memory.max"), "16M").unwrap();
    assert_eq!(Running::start(&mut unit.workload("hog", "hold-mib 64")).reap().0, 9);
    daemon.settled(&[("cmd", "hog"), ("outcome", "oom")], 1);
}

#[test]
fn memory_is_a_process_s_own_and_never_its_parent_s() {
    const MIB: f64 = (1 << 20) as f64;
    let sandbox = Sandbox::new();
    let (daemon, unit) = (Daemon::start(&sandbox), sandbox.unit("a.service"));
    let mut server =
        Running::start(&mut unit.workload("server", "hold-mib 100 say wait spawn 3 1 @small"));
    server.hear();
    let filter = &[("cmd", "server")];
    let metrics = daemon.scrape_until(|metrics| {
        metrics.try_sum("command_resident_bytes", filter) >= Some(100.0 * MIB)
    });
    assert!(metrics.sum("command_resident_bytes", filter) < 110.0 * MIB);
    assert_eq!(metrics.sum("command_running", filter), 1.0);
    server.finish();
    Running::run(&mut unit.workload("brief", "hold-mib 50"));

    let metrics = daemon.settled(&[("service_name", "a.service")], 5);
    let peak = |cmd| metrics.sum("command_max_rss_bytes", &[("cmd", cmd)]) / MIB;
    assert!((100.0..110.0).contains(&peak("server")), "{}", peak("server"));
    assert!((50.0..60.0).contains(&peak("brief")), "{}", peak("brief"));
    // Up to Linux 6.12, a brief child that stays smaller than its parent may have no peak at all.
    let small = &[("cmd", "small")];
    assert_eq!(metrics.exits(small), 3);
    assert!(
        metrics.try_sum("command_max_rss_bytes", small) < Some(10.0 * MIB),
        "{}",
        peak("small")
    );
}

#[test]
fn a_process_older_than_the_observer_is_credited_from_its_start_up() {
    let sandbox = Sandbox::new();
    let mut old =
        sandbox.unit("a.service").workload("nginx: worker process", "burn 1 wait burn 0.5");
    let old = Running::start(&mut old);
    let before = old.cpu_at_rest();
    let (daemon, filter) =
        (Daemon::start(&sandbox), &[("service_name", "a.service"), ("cmd", "nginx")]);
    assert_eq!(daemon.scrape().sum("command_running", filter), 1.0);
    let truth = old.finish().cpu() - before;
    let metrics = daemon.settled(filter, 1);
    assert_close("CPU", metrics.cpu(filter), truth, 0.005, 0.0);
    assert_eq!(metrics.sum("command_starts_total", filter), 0.0);
}
