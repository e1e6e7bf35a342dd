//! The `/debug` routes.

use crate::bench_with;
use observer_tests::{
    Cgroup, Daemon, Running, Sandbox, daemon, eventually, output_of,
    profile::{Bench, Folded, config},
    program,
};
use std::{fs, io::Write, net::TcpStream, process::Command, thread};

const HZ: u64 = 199;

/// Runs `argv` until the sandbox is removed.
fn busy(unit: &Cgroup, bench: &Bench, argv: &[&str]) -> Running {
    Running::start(unit.command(bench.path(argv[0])).args(&argv[1..]))
}

fn serving(sandbox: &Sandbox) -> Daemon {
    Daemon::with(sandbox, &config(sandbox, HZ, ""), &["--profile"])
}

fn folded(address: &str, query: &str) -> Folded {
    let response = daemon::get(address, &format!("/debug/folded?{query}"), &[]);
    assert_eq!(response.status, 200);
    Folded::parse(&String::from_utf8(response.body).unwrap())
}

/// A daemon under strace, which is not its parent and ends with it.
fn traced(sandbox: &Sandbox, options: &[&str]) -> Daemon {
    let serve = Daemon::command(sandbox, &config(sandbox, HZ, ""), &["--profile"]);
    let mut strace = Command::new("strace");
    strace.args(["-Dfyq", "--seccomp-bpf", "-o"]).arg(sandbox.path("trace")).args(options);
    Daemon::spawn(sandbox, strace.arg(serve.get_program()).args(serve.get_args()))
}

#[test]
fn go_tool_pprof_reads_the_endpoint() {
    let (bench, sandbox) = (bench_with(&["shapes"]), Sandbox::new());
    let _older = busy(&sandbox.unit("burner.service"), &bench, &["shapes", "burn", "600000"]);
    let daemon = serving(&sandbox);
    let pprof = |arguments: &[&str], query: &str| {
        let root = program("OBSERVER_TEST_GOROOT");
        let mut go = bench.command(root.join("bin/go"));
        go.env("GOROOT", root).env("PPROF_TMPDIR", bench.path("")).env("NO_PROXY", "*");
        let url = format!("http://{}/debug/pprof/profile?{query}", daemon.address);
        go.args(["tool", "pprof"]).args(arguments).arg(url);
        go
    };
    let top = output_of(&mut pprof(&["-top"], "seconds=2"));
    let first = top.lines().skip_while(|line| !line.contains("flat%")).nth(1).unwrap_or_default();
    assert!(
        first.ends_with(" burn") && top.contains("Type: cpu") && top.contains("File: shapes"),
        "{top}"
    );

    let raw = output_of(&mut pprof(&["-raw"], "seconds=1"));
    let build_id = bench.shell("readelf -n shapes | awk '/Build ID/ { print $3 }'");
    for expected in [
        "samples/count cpu/nanoseconds",
        "service_name:[burner.service]",
        "service:[burner.service]",
        "cmd:[shapes]",
        build_id.trim(),
        "[FN]",
    ] {
        assert!(raw.contains(expected), "no {expected} in {raw}");
    }
    // Innermost first.
    let traces = output_of(&mut pprof(&["-traces"], "seconds=1&roots=true"));
    let frames: Vec<&str> = traces.lines().map(str::trim).collect();
    assert!(frames.windows(3).any(|it| it == ["_start", "shapes", "burner.service"]), "{traces}");
    assert!(output_of(&mut pprof(&["-raw"], "seconds=1&cmd=none")).contains("PeriodType: cpu"));
    let refused = pprof(&["-top"], "seconds=61").output().unwrap();
    assert!(String::from_utf8_lossy(&refused.stderr).contains("at most 60"), "{refused:?}");
}

#[test]
fn overlapping_requests_each_get_what_they_ask_for() {
    let (bench, sandbox) = (bench_with(&["shapes", "split"]), Sandbox::new());
    let daemon = serving(&sandbox);
    let _a = busy(&sandbox.unit("a.service"), &bench, &["shapes", "burn", "600000"]);
    let _b = busy(&sandbox.unit("b.service"), &bench, &["split", "600000000"]);
    let queries = ["", "&service=a.service", "&cmd=split", "&service=a.service&cmd=split"];
    let ask = |query: &'static str| {
        let address = daemon.address.clone();
        thread::spawn(move || folded(&address, &format!("seconds=2{query}")))
    };
    let [all, a, b, neither] = queries.map(ask).map(|request| request.join().unwrap());
    assert!(all.under(&["burn"]) > 10 && all.under(&["heavy"]) > 10, "{all}");
    assert_eq!(a.share(|stack| stack.service == "a.service"), 1.0);
    assert_eq!(b.share(|stack| stack.command == "split"), 1.0);
    assert_eq!(neither.total(), 0);

    let svg = daemon.get("/debug/flamegraph?seconds=1&service=a.service", &[]);
    assert!(svg.head.contains("content-type: image/svg+xml"));
    assert!(String::from_utf8(svg.body).unwrap().contains("<title>burn ("));
}

#[test]
fn back_to_back_requests_add_up_to_the_cpu_used() {
    let (bench, sandbox) = (bench_with(&["shapes"]), Sandbox::new());
    let (daemon, unit) = (serving(&sandbox), sandbox.unit("a.service"));
    let _busy = busy(&unit, &bench, &["shapes", "burn", "600000"]);
    folded(&daemon.address, "seconds=0.1");
    let used = || unit.figure("cpu.stat", "usage_usec ") / 1e6;
    let before = used();
    let samples = (0..4).map(|_| folded(&daemon.address, "seconds=1").total()).sum::<u64>() as f64;
    observer_tests::assert_close(
        "sampled CPU",
        samples / HZ as f64,
        used() - before,
        0.05 + 4.0 / samples.sqrt(),
        0.0,
    );
}

#[test]
fn bad_requests_are_refused_with_the_cure() {
    let sandbox = Sandbox::new();
    let refusal = |daemon: &Daemon, query: &str| {
        let response = daemon.get(&format!("/debug/pprof/profile?{query}"), &[]);
        (response.status, String::from_utf8(response.body).unwrap())
    };
    let (status, text) = refusal(&Daemon::start(&sandbox), "seconds=1");
    assert!(status == 404 && text.contains("--profile"), "{text}");

    let daemon = serving(&sandbox);
    for query in ["seconds=0", "seconds=-1", "seconds=nan", "seconds=1e99", "seconds=", "sevrice=a"]
    {
        let (status, text) = refusal(&daemon, query);
        assert!(status == 400 && text.contains("seconds"), "{query}: {text}");
    }
}

#[test]
fn requests_are_limited_and_once_they_hang_up_nothing_is_left() {
    let sandbox = Sandbox::new();
    let daemon =
        Daemon::with(&sandbox, &config(&sandbox, HZ, "max_duration = '1h'"), &["--profile"]);
    let in_use = || {
        let list =
            |folder| fs::read_dir(format!("/proc/{}/{folder}", daemon.pid())).unwrap().flatten();
        let events = list("fd").filter_map(|fd| fs::read_link(fd.path()).ok());
        let threads =
            list("task").filter_map(|task| fs::read_to_string(task.path().join("comm")).ok());
        let events = events.filter(|target| target.to_string_lossy().contains("perf_event"));
        events.count() + threads.filter(|name| name.starts_with("profiler")).count()
    };
    assert_eq!(in_use(), 0);
    let mut requests = Vec::new();
    eventually(|| {
        let mut request = TcpStream::connect(&daemon.address).unwrap();
        request
            .write_all(b"GET /debug/folded?seconds=3600 HTTP/1.1\r\nHost: test\r\n\r\n")
            .unwrap();
        requests.push(request);
        let status = daemon.get("/debug/folded?seconds=0.01", &[]).status;
        if status == 429 { Ok(()) } else { Err(format!("status {status}")) }
    });
    assert!(requests.len() >= 8 && in_use() > 0);
    daemon.scrape().assert_promtool_accepts();
    drop(requests);
    eventually(|| if in_use() == 0 { Ok(()) } else { Err("the profiler is still there".into()) });
    assert_eq!(daemon.get("/debug/folded?seconds=0.01", &[]).status, 200);
}

#[test]
fn if_it_cannot_start_accounting_goes_on() {
    let sandbox = Sandbox::new();
    let daemon =
        traced(&sandbox, &["--trace=perf_event_open", "--inject=perf_event_open:error=EACCES"]);
    let response = daemon.get("/debug/pprof/profile?seconds=1", &[]);
    let text = String::from_utf8(response.body).unwrap();
    assert!(response.status == 503 && text.contains("CAP_PERFMON"), "{text}");
    daemon.log_with("CAP_PERFMON");
    Running::run(&mut sandbox.unit("a.service").command("true"));
    assert_eq!(daemon.settled(&[("cmd", "true")], 1).sum("profile_failures_total", &[]), 1.0);
}

#[test]
fn nothing_of_a_process_outside_the_scope_is_opened() {
    let (bench, sandbox) = (bench_with(&["shapes"]), Sandbox::new());
    bench.shell("cp shapes insider; cp shapes outsider; cp shapes ruby-outsider");
    let (inside, outside) = (sandbox.unit("a.service"), sandbox.root.child("outside"));
    let older = busy(&outside, &bench, &["ruby-outsider", "burn", "600000"]);
    let insider = busy(&inside, &bench, &["insider", "burn", "600000"]);
    let daemon = traced(&sandbox, &["--trace=%file,process_vm_readv"]);
    let address = daemon.address.clone();
    let request = thread::spawn(move || folded(&address, "seconds=2"));
    daemon.scrape_until(|metrics| metrics.try_sum("profile_samples_total", &[]) > Some(0.0));
    let newer = busy(&outside, &bench, &["outsider", "burn", "600000"]);
    let profile = request.join().unwrap();
    assert_eq!(profile.share(|stack| stack.command == "insider"), 1.0, "{profile}");

    let trace = fs::read_to_string(sandbox.path("trace")).unwrap();
    let mentions =
        |pid: u32| ['/', '"', '>'].iter().any(|end| trace.contains(&format!("/proc/{pid}{end}")));
    assert!(mentions(insider.pid()) && trace.contains("/insider"), "the trace shows nothing");
    assert!(!mentions(older.pid()) && !mentions(newer.pid()) && !trace.contains("outsider"));
}

#[test]
fn a_scope_that_is_made_again_is_followed() {
    let (bench, sandbox) = (bench_with(&["split"]), Sandbox::new());
    let daemon = serving(&sandbox);
    let profile = observer_tests::profile::record(&daemon, || {
        sandbox.scope.remove();
        let unit = sandbox.unit("a.service");
        observer_tests::sleep(2.5);
        let script = "for _ in $(seq 100); do ./split 5000; done";
        Running::run(unit.shell(script).current_dir(bench.path("")));
    });
    Folded::read(&profile).assert_share(&["main", "work"], 0.6);
}
