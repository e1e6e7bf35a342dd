//! Threads, orphans, execs and moves.

use observer_tests::*;
use std::fs;

/// Runs one workload, which must be one process with the usage that `wait4` gives.
fn assert_is_one_process(steps: &str) -> Rusage {
    let sandbox = Sandbox::new();
    let (daemon, filter) = (Daemon::start(&sandbox), &[("service_name", "a.service")]);
    let truth = Running::run(&mut sandbox.unit("a.service").workload("subject", steps));
    let metrics = daemon.settled(filter, 1);
    assert_eq!(metrics.sum("command_starts_total", filter), 1.0);
    assert_eq!(metrics.sum("command_minor_page_faults_total", filter), truth.minor_faults);
    assert_close("CPU", metrics.cpu(filter), truth.cpu(), 0.005, 0.005);
    truth
}

#[test]
fn no_counter_falls_as_threads_end() {
    let sandbox = Sandbox::new();
    let (daemon, filter) = (Daemon::start(&sandbox), &[("cmd", "napper")]);
    let steps = "napping-threads 8 1000 napping-threads 8 300 sleep 0.5";
    let napper = Running::start(&mut sandbox.unit("a.service").workload("napper", steps));
    let mut last = daemon.scrape();
    eventually(|| {
        let before = std::mem::replace(&mut last, daemon.scrape());
        last.assert_none_fell_since(&before);
        if last.try_exits(filter) == Some(1) { Ok(()) } else { Err(last.summary()) }
    });
    let (truth, metrics) = (napper.finish(), daemon.settled(filter, 1));
    let switches = metrics.sum("command_context_switches_total", filter);
    assert_close("switches", switches, truth.voluntary + truth.involuntary, 0.0, 2.0);
    assert_close("CPU", metrics.cpu(filter), truth.cpu(), 0.005, 0.002);
}

#[test]
fn threads_are_not_processes() {
    assert_is_one_process("burn-in-threads 100 0.001");
}

#[test]
fn threads_that_end_together_are_one_exit() {
    let (sandbox, count) = (Sandbox::new(), scaled(5000, 100));
    let (daemon, filter) = (Daemon::start(&sandbox), &[("cmd", "racer")]);
    let steps = format!("spawn {count} 4 @racer threads-end-together 16");
    let truth =
        Rusage::sum(&Running::spawned(&mut sandbox.unit("a.service").workload("spawner", &steps)));
    let faults = daemon.settled(filter, count).sum("command_minor_page_faults_total", filter);
    assert_close("page faults", faults, truth.minor_faults, 0.001, 0.0);
}

#[test]
fn a_process_outlives_its_leader() {
    assert!(assert_is_one_process("leader-leaves burn 1").cpu() >= 1.0);
}

#[test]
fn an_exec_from_a_thread_is_still_one_process() {
    assert_is_one_process("burn 0.2 idle-threads 3 leader-leaves burn 0.2 exec next burn 0.2");
}

#[test]
fn an_orphan_is_credited_steadily_under_its_own_service() {
    let (sandbox, seconds) = (Sandbox::new(), scaled(20, 4));
    let daemon = Daemon::with(&sandbox, "[[service]]\nname = 'batch'\ncmd = 'launcher'", &[]);
    let steps = format!("orphan exec stray {}", "burn 1 say wait ".repeat(seconds));
    let unit = sandbox.unit("a.service");
    let mut launcher = Running::start(&mut unit.workload("launcher", &steps));
    let whole_unit = || unit.figure("cpu.stat", "usage_usec ") / 1e6;
    let (filter, mut truth) = (&[("service_name", "batch"), ("cmd", "stray")], 0.0);
    for _ in 0..seconds {
        truth = launcher.hear();
        let metrics = daemon.scrape_until(|metrics| metrics.try_cpu(filter) >= Some(truth - 1e-5));
        assert_between("CPU so far", metrics.cpu(filter), [truth, whole_unit()]);
        launcher.proceed();
    }
    launcher.finish();
    assert_between("CPU at exit", daemon.settled(filter, 1).cpu(filter), [truth, whole_unit()]);
}

#[test]
#[ignore = "changes pid_max, so it runs in a guest"]
fn reused_pids_do_not_cross_over() {
    const PID_MAX: &str = "/proc/sys/kernel/pid_max";
    assert!(is_guest(), "this test would change the host's pid_max");
    let sandbox = Sandbox::new();
    let (daemon, usual) = (Daemon::start(&sandbox), fs::read(PID_MAX).unwrap());
    // Pids wrap round to 300, so this leaves some 60 to go round.
    fs::write(PID_MAX, "380").unwrap();
    let runs = [("left", "burn 0.02"), ("right", "hold-mib 1")].map(|(name, steps)| {
        let mut spawner = sandbox
            .unit(&format!("{name}.service"))
            .workload("spawner", &format!("spawn 150 1 @{name} {steps}"));
        (name, std::thread::spawn(move || Rusage::sum(&Running::spawned(&mut spawner))))
    });
    let runs = runs.map(|(name, run)| (name, run.join()));
    fs::write(PID_MAX, usual).unwrap();
    for (name, truth) in runs {
        let (filter, truth) = (&[("cmd", name)], truth.unwrap());
        let metrics = daemon.settled(filter, 150);
        assert_eq!(metrics.values("service_name", filter), [format!("{name}.service")]);
        assert_eq!(metrics.sum("command_minor_page_faults_total", filter), truth.minor_faults);
        assert_close(name, metrics.cpu(filter), truth.cpu(), 0.01, 0.0);
    }
}

#[test]
fn a_tree_on_all_cpus_has_the_right_counts_parents_and_arguments() {
    let (sandbox, levels) = (Sandbox::new(), scaled(9, 5));
    let config = "[[label]]\nname = 'level'\ncmdline = 'tree (\\d+)'";
    let daemon = Daemon::with(&sandbox, config, &[]);
    Running::run(
        &mut sandbox
            .unit("a.service")
            .workload(format!("level-{levels}"), &format!("tree {levels}")),
    );
    let metrics = daemon.settled(&[("service_name", "a.service")], (2 << levels) - 1);
    for level in 0..=levels {
        let (cmd, argument) = (format!("level-{level}"), level.to_string());
        assert_eq!(metrics.exits(&[("cmd", &cmd), ("level", &argument)]), 1 << (levels - level));
    }

    // The latest exits include the top of the tree, so each of them has its parent among them.
    let snapshot = daemon.snapshot();
    let exits = snapshot["exits"].as_array().unwrap().iter();
    let exits: Vec<_> = exits.filter(|exit| exit["service_name"] == "a.service").collect();
    let level = |exit: &serde_json::Value| {
        exit["labels"]["level"].as_str().unwrap().parse::<usize>().unwrap()
    };
    let parents = exits
        .iter()
        .filter_map(|exit| Some((exit, exits.iter().find(|p| p["pid"] == exit["ppid"])?)));
    let checked =
        parents.inspect(|(exit, parent)| assert_eq!(level(parent), level(exit) + 1)).count();
    assert!(checked > exits.len() / 2, "{checked} of {}", exits.len());
}

#[test]
fn each_exec_has_its_own_share() {
    let sandbox = Sandbox::new();
    let (daemon, unit) = (Daemon::start(&sandbox), sandbox.unit("a.service"));
    // Once with sweeps all through it, and once with none.
    let start = |run| {
        let steps = format!("burn 1 say exec program-{run} say burn 2");
        Running::start(&mut unit.workload(format!("wrapper-{run}"), &steps))
    };
    let finish = |mut running: Running| ([running.hear(), running.hear()], running.finish());
    let swept = start(1);
    daemon.scrape_until(|metrics| metrics.try_exits(&[("cmd", "program-1")]) == Some(1));
    let (swept, unswept) = (finish(swept), daemon.while_stopped(|| finish(start(2))));

    let metrics = daemon.settled(&[("service_name", "a.service")], 2);
    for (run, (around_exec, truth)) in [(1, swept), (2, unswept)] {
        let [wrapper, program] =
            ["wrapper", "program"].map(|cmd| metrics.cpu(&[("cmd", &format!("{cmd}-{run}"))]));
        assert_between("wrapper", wrapper, around_exec);
        assert_close("both", wrapper + program, truth.cpu(), 0.005, 0.0);
    }
}

#[test]
fn a_process_is_credited_only_while_it_is_in_the_scope() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::with(&sandbox, "", &["--cgroup", &sandbox.scope.path]);
    let (outside, inside) = (sandbox.root.child("outside"), sandbox.unit("a.service"));
    let steps = "burn-in-threads 2 2.5 idle-threads 2 say wait burn 1 say wait burn 0.5 say wait burn 0.2 say wait";
    let mut visitor = Running::start(&mut outside.workload("visitor", steps));
    let filter = &[("service_name", "a.service"), ("cmd", "visitor")];
    let rest = |visitor: &mut Running| {
        visitor.hear();
        visitor.cpu_at_rest()
    };
    let (mut stayed, mut before) = (0.0, rest(&mut visitor));
    assert!(daemon.scrape().values("cmd", &[]).is_empty());
    for (place, running) in [(&inside, 1.0), (&outside, 0.0), (&inside, 1.0)] {
        place.admit(visitor.pid());
        daemon.scrape_until(|metrics| metrics.try_sum("command_running", filter) == Some(running));
        visitor.proceed();
        let now = rest(&mut visitor);
        stayed += running * (now - std::mem::replace(&mut before, now));
    }
    outside.admit(visitor.pid());
    visitor.finish();
    let metrics =
        daemon.scrape_until(|metrics| metrics.try_sum("command_running", filter) == Some(0.0));
    assert_close("CPU", metrics.cpu(&[]), stayed, 0.01, 0.0);
    assert_eq!(daemon.settled(&[], 0).sum("command_starts_total", &[]), 0.0);
}

#[test]
fn a_young_process_belongs_wholly_to_where_it_is_put_and_an_old_one_is_split() {
    let sandbox = Sandbox::new();
    let (daemon, from, to) =
        (Daemon::start(&sandbox), sandbox.unit("from.service"), sandbox.unit("to.service"));
    let enter = format!("enter {}", to.folder.display());
    daemon.while_stopped(|| Running::run(&mut from.workload("young", &enter)));
    let mut old =
        Running::start(&mut from.workload("old", &format!("burn 1.2 say {enter} say burn 0.5")));
    let (around_move, truth) = ([old.hear(), old.hear()], old.finish());
    let metrics = daemon.settled(&[("service_name", "to.service")], 2);
    assert_eq!(metrics.values("service_name", &[("cmd", "young")]), ["to.service"]);
    let cpu = |service| metrics.cpu(&[("service_name", service), ("cmd", "old")]);
    assert_between("before", cpu("from.service"), around_move);
    assert_close("both", cpu("from.service") + cpu("to.service"), truth.cpu(), 0.005, 0.0);
}
