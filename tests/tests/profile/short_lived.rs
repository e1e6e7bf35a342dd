//! Processes that are gone before anyone could look at them.

use crate::{bench_with, symbols::by_address};
use observer_tests::{
    Daemon, Running, Sandbox, assert_close, eventually,
    profile::{Bench, Folded, HZ, config, record},
    program,
};
use rustix::process::{Pid, Signal};
use std::{
    io::{BufRead, BufReader, Write},
    net::TcpStream,
    process::Stdio,
};

#[test]
fn thousands_of_stripped_processes_with_the_reader_stopped() {
    const RUNS: usize = 2000;
    const BATCH: usize = 40;
    let (bench, sandbox) = (bench_with(&["split"]), Sandbox::new());
    let [heavy, light] = ["heavy", "light"].map(|name| by_address(&bench, "split", name));
    bench.shell("strip split");
    let unit = sandbox.unit("splits.service");
    let daemon =
        Daemon::with(&sandbox, &config(&sandbox, 99, "max_duration = '1h'"), &["--profile"]);
    let batch =
        format!("for _ in $(seq {BATCH}); do {} 10000; done", bench.path("split").display());
    let profile = Folded::read(&record(&daemon, || {
        for _ in 0..RUNS / BATCH {
            daemon.while_stopped(|| Running::run(&mut unit.shell(&batch)));
            let samples = || daemon.scrape().sum("profile_samples_total", &[]);
            // Lets the reader catch up.
            eventually(|| if samples() == samples() { Ok(()) } else { Err("busy".into()) });
            observer_tests::sleep(0.05);
        }
    }));

    let samples = profile
        .count(|stack| (&*stack.service, &*stack.command) == ("splits.service", "split"))
        as f64;
    let accounted = daemon.settled(&[("cmd", "split")], RUNS).cpu(&[("cmd", "split")]);
    assert_close("sampled CPU", samples / 99.0, accounted, 4.0 / samples.sqrt(), 0.0);
    let (share, whole) =
        (profile.assert_three_to_one(&heavy, &light), profile.share(|s| s.is_whole()));
    println!("{samples} samples: heavy {:.1}%, whole {:.2}%", share * 100.0, whole * 100.0);
    assert!(whole > 0.99, "{profile}");
}

#[test]
fn what_a_fork_does_before_it_execs_has_the_label_that_its_cpu_time_gets() {
    let bench = bench_with(&["shapes"]);
    let profile =
        bench.profile("for _ in $(seq 10); do ./shapes fork_and_exec 20 /bin/true; done").profile;
    let as_true = profile.count(|stack| stack.command == "true" && stack.has(&["before_exec"]));
    assert!(as_true > 150 && as_true == profile.under(&["before_exec"]), "{profile}");
}

/// The profiler keeps 4,096 address spaces and 512 files.
#[test]
fn after_ten_times_every_tables_size_memory_is_flat_and_a_process_is_profiled() {
    const ROUNDS: usize = 10;
    let (bench, sandbox) = (bench_with(&["shapes", "split"]), Sandbox::new());
    let unit = sandbox.unit("churn.service");
    let daemon =
        Daemon::with(&sandbox, &config(&sandbox, HZ, "max_duration = '1h'"), &["--profile"]);
    // Everything is unwound for this request, and nothing is kept.
    let mut request = TcpStream::connect(&daemon.address).unwrap();
    request
        .write_all(b"GET /debug/folded?seconds=3600&cmd=none HTTP/1.1\r\nHost: test\r\n\r\n")
        .unwrap();
    let heap_mib = || daemon.pids().map(|pid| observer_tests::status_mib(pid, "RssAnon")).sum();
    let round = |round| {
        let script = format!(
            "set -e; mkdir {round}; cd {round}; seq 512 | xargs mkdir; set -- $(seq -f %g/copy 512)
             tee \"$@\" < ../split > /dev/null; chmod +x \"$@\"; for copy; do $copy 1000; done
             ../shapes fork_many 4096"
        );
        Running::run(unit.shell(&script).current_dir(bench.path("")));
        heap_mib()
    };
    let sizes: Vec<f64> = (0..ROUNDS).map(round).collect();
    println!("heap after each round, in MiB: {sizes:.1?}");
    assert!(daemon.scrape().sum("profile_samples_total", &[]) > 5120.0);
    assert!(sizes[ROUNDS - 1] < sizes[ROUNDS / 2 - 1] + 5.0, "{sizes:?}");

    let busy = || _ = Running::run(unit.command(bench.path("split")).arg("300000"));
    Folded::read(&record(&daemon, busy)).assert_share(&["main", "work", "heavy"], 0.6);
}

/// This one also runs in the guests.
#[test]
fn unwinds_and_names_without_a_compiler() {
    let (bench, workload) = (Bench::new(), program("OBSERVER_WORKLOAD"));
    let script = format!(
        "{} burn 1
         head -c {}M /dev/urandom > /dev/null
         head -c 20M /dev/urandom > file; for _ in 1 2 3 4 5; do git hash-object file; done",
        workload.display(),
        observer_tests::scaled(300, 20)
    );
    let profile =
        bench.take(bench.profiler(99, "out.folded").args(["--", "sh", "-ec", &script])).profile;
    let in_main = |stack: &&str| stack.starts_with("workload::");
    assert!(
        profile.count(|stack| stack.frames[0] == "_start" && stack.names().iter().any(in_main))
            > 50,
        "{profile}"
    );
    assert!(
        profile.count(|s| s.command == "git hash-object" && s.has(&["__libc_start_main"])) > 5,
        "{profile}"
    );
    assert!(profile.count(|stack| stack.has(&["vfs_read_[k]"])) > 0, "{profile}");
    assert!(profile.share(|stack| stack.is_whole()) > 0.95, "{profile}");
}

#[test]
#[ignore = "samples the whole host, so it runs only in a guest"]
fn the_whole_host_without_a_compiler() {
    assert!(observer_tests::is_guest());
    let (bench, sandbox) = (Bench::new(), Sandbox::new());
    let units = ["a.service", "b.service"].map(|name| sandbox.unit(name));
    let _older = Running::start(&mut units[0].workload("older", "burn 600"));
    let script = "while :; do sh -c 'i=0; while [ $i -lt 100 ]; do i=$((i + 1)); done'; done";
    let _stream = Running::start(&mut units[1].shell(script));

    let mut profiler = bench.profiler(19, "out.folded");
    profiler.args(["--duration", "1h", "--log.level=info"]).stderr(Stdio::piped());
    let mut profiler = profiler.spawn().unwrap();
    let mut log = BufReader::new(profiler.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(log.any(|line| line.ends_with("sampling")));
    // By CPU time, since a guest that has just booted may give the units little of it.
    let used_us = || units.each_ref().map(|unit| unit.figure("cpu.stat", "usage_usec "));
    let before_us = used_us();
    eventually(|| {
        let is_enough = used_us().iter().zip(before_us).all(|(now, before)| now - before > 3e6);
        if is_enough { Ok(()) } else { Err(format!("the units have used {:?} µs", used_us())) }
    });
    rustix::process::kill_process(Pid::from_child(&profiler), Signal::INT).unwrap();
    let summary: Vec<String> = log.collect();
    assert!(profiler.wait().unwrap().success(), "{summary:?}");

    let profile = Folded::read(&bench.path("out.folded"));
    assert_eq!(profile.count(|stack| stack.command.starts_with("swapper")), 0);
    for (service, command, frame) in
        [("a.service", "older", "main"), ("b.service", "sh", "__libc_start_main")]
    {
        let count =
            profile.count(|s| s.service == service && s.command == command && s.has(&[frame]));
        assert!(count > 10, "{command}:\n{profile}");
    }
}
