//! A daemon's profiles of Python that was running before them.

use crate::{bench, python::DEBIAN};
use observer_tests::{
    Daemon, Running, Sandbox, eventually,
    profile::{Folded, Stack, config, record, succeed},
    program,
};
use std::{
    io::{Read, Write},
    os::unix::net::UnixStream,
    process::Stdio,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
};

#[test]
fn gunicorn_s_workers_have_the_shares_that_py_spy_finds() {
    let (bench, sandbox) = (bench(), Sandbox::new());
    let mut server = sandbox.unit("shop.service").command(DEBIAN);
    server.args(["-m", "gunicorn", "--bind=unix:socket", "--preload", "shop"]);
    let server = Running::start(server.current_dir(bench.path("")).stderr(Stdio::null()));
    let request = || {
        let (mut socket, mut answer) = (UnixStream::connect(bench.path("socket"))?, String::new());
        socket.write_all(b"GET / HTTP/1.0\r\n\r\n")?;
        socket.read_to_string(&mut answer).map(|_| assert!(answer.contains("200 OK")))
    };
    eventually(|| request().map_err(|error| error.to_string()));

    let (daemon, is_over) =
        (Daemon::with(&sandbox, &config(&sandbox, 499, ""), &[]), AtomicBool::new(false));
    let mut py_spy = bench.command(program("OBSERVER_TEST_PY_SPY"));
    // Not `--nonblocking`: that drops the stacks which change as it reads them, most of them in `render`.
    py_spy.args(["record", "-sF", "--gil", "-d6", "-r300", "-fraw", "-otheirs", "-p"]);
    let ours = thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Relaxed) {
                request().unwrap();
            }
        });
        let ours = record(&daemon, || _ = py_spy.arg(server.pid().to_string()).output());
        is_over.store(true, Relaxed);
        Folded::read(&ours)
    });
    let theirs =
        String::from_utf8(succeed(bench.command("sed").args(["s/^/a;/", "theirs"])).stdout)
            .unwrap();
    let theirs = Folded::parse(&String::from_iter(
        theirs.split_inclusive('\n').filter(|it| it.contains("shop.py")),
    ));

    let whole = ours.share(|stack: &Stack| stack.names()[0] == "_run_module_as_main");
    println!("{:.2}% of {} samples have whole Python stacks", 100.0 * whole, ours.total());
    assert!(whole >= 0.99, "{ours}");
    for function in ["totals", "redact", "render"] {
        let [ours, theirs] = [&ours, &theirs].map(|it| {
            it.under(&["application", function]) as f64 / it.under(&["application"]) as f64
        });
        println!("{function}: {:.1}% here, and {:.1}% in py-spy", 100.0 * ours, 100.0 * theirs);
        assert!((ours - theirs).abs() < 0.06);
    }
}

#[test]
fn one_in_namespaces_of_its_own_has_names_and_one_without_the_gil_is_counted() {
    let (bench, sandbox) = (bench(), Sandbox::new());
    bench.write("inside", format!("mount -t tmpfs none hidden; cp {DEBIAN} hidden/app; PYTHONHOME=/usr exec hidden/app shapes.py split 1"));
    let daemon = Daemon::with(&sandbox, &config(&sandbox, 199, ""), &[]);
    let free = program("OBSERVER_TEST_FREE_THREADED");
    let script = format!(
        "mkdir hidden; unshare --mount --pid --fork sh -e inside; {} shapes.py split 0.5",
        free.display()
    );
    let mut run = sandbox.unit("a.service").shell(&script);
    let profile =
        Folded::read(&record(&daemon, || _ = Running::run(run.current_dir(bench.path("")))));
    assert!(profile.under(&["Base.heavy", "count"]) > 100, "{profile}");
    daemon.log_with("free-threaded Python");
    assert!(
        daemon.scrape().sum("profile_native_fallbacks_total", &[("reason", "unknown_version")])
            > 50.0
    );
}
