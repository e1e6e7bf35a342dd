//! No log and no file of a reload can block accounting, HTTP or shutdown.

use crate::scale;
use observer_tests::{
    faults::{block_opens, make_fifo},
    *,
};
use rustix::process::Signal;
use std::{
    fs::{self, File},
    io::{BufRead, BufReader},
    os::unix::fs::OpenOptionsExt,
};

/// Ends the daemon too.
#[track_caller]
fn assert_alive(sandbox: &Sandbox, daemon: &mut Daemon) {
    assert_eq!(daemon.get("/-/healthy", &[]).status, 200);
    Running::run(&mut sandbox.unit("a.service").workload("afterwards", ""));
    daemon.settled(&[("cmd", "afterwards")], 1);
    assert!(daemon.stop(Signal::TERM).success());
}

#[test]
fn a_stalled_log_holds_up_nothing() {
    let sandbox = Sandbox::new();
    let mut command = Daemon::command(&sandbox, "", &["--ring-size", "4KiB"]);
    let (mut daemon, _unread) = Daemon::with_stalled_log(&sandbox, &mut command);
    // Each of these logs a line.
    daemon.signal(Signal::HUP);
    let storm =
        || Running::run(&mut sandbox.unit("a.service").workload("spawner", "spawn 50 2 /bin/true"));
    daemon.while_stopped(storm);
    assert!(daemon.settled(&[("cmd", "true")], 50).lost("ring_full") > 0.0);
    assert_alive(&sandbox, &mut daemon);
}

#[test]
fn lines_that_a_stalled_log_has_no_room_for_are_counted_and_the_rest_arrive() {
    let sandbox = Sandbox::new();
    let mut command = Daemon::command(&sandbox, "", &["--no-profile"]);
    let (daemon, log) = Daemon::with_stalled_log(&sandbox, &mut command);
    daemon.scrape_until(|metrics| {
        for _ in 0..1000 {
            daemon.signal(Signal::USR2);
            sleep(0.0001);
        }
        metrics.limit_hits("log_queue") > 0.0
    });
    let lines = BufReader::new(log).lines().map(Result::unwrap).filter(|line| !line.is_empty());
    assert!(lines.take(4000).all(|line| line.ends_with("because of --no-profile")));
}

#[test]
fn a_config_that_is_a_pipe_or_blocks_is_refused() {
    let sandbox = Sandbox::new();
    let (mut daemon, config) = (Daemon::start(&sandbox), sandbox.path("observer.toml"));
    make_fifo(&config);
    daemon.reload("is a pipe");
    assert_eq!(daemon.scrape().value("collector_up", &[("collector", "config")]), 0.0);

    let replace = || fs::rename(sandbox.write("new.toml", ""), &config).unwrap();
    replace();
    let _blocked = block_opens(&config);
    daemon.reload("blocks");
    replace();
    daemon.reload("reloaded");

    let _blocked = block_opens(&config);
    daemon.signal(Signal::HUP);
    assert_alive(&sandbox, &mut daemon);
}

#[test]
fn a_start_that_waits_for_its_config_ends_on_sigterm() {
    let sandbox = Sandbox::new();
    let mut command = Daemon::command(&sandbox, "", &[]);
    make_fifo(&sandbox.path("observer.toml"));
    let mut daemon = command.spawn().unwrap();
    // This returns once the daemon has opened the other end.
    let _writer = File::create(sandbox.path("observer.toml")).unwrap();
    rustix::process::kill_process(rustix::process::Pid::from_child(&daemon), Signal::TERM).unwrap();
    eventually(|| daemon.try_wait().unwrap().ok_or_else(|| "it is still running".to_owned()));
}

fn request_log(sandbox: &Sandbox, name: &str) -> String {
    format!("[requests]\noutput = {:?}\nlinger = '1ms'", sandbox.path(name))
}

#[test]
fn a_request_log_that_blocks_on_opening_holds_up_nothing() {
    let sandbox = Sandbox::new();
    let mut daemon = Daemon::start(&sandbox);
    let _blocked = block_opens(&sandbox.write("requests.log", ""));
    sandbox.write("observer.toml", request_log(&sandbox, "requests.log"));
    daemon.reload("requests.log blocks");
    daemon.signal(Signal::HUP);
    assert_alive(&sandbox, &mut daemon);
}

#[test]
fn a_request_log_that_cannot_be_opened_keeps_the_whole_old_config() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::with(&sandbox, &request_log(&sandbox, "old"), &[]);
    let rule = "\n[[service]]\nname = 'renamed'\ncmd = 'job'";
    sandbox.write("observer.toml", request_log(&sandbox, "missing/new") + rule);
    daemon.reload("keeping the old config: cannot open the request log");
    Running::run(sandbox.unit("a.service").workload("job", "").env("CORRELATION_ID", "r"));
    let metrics = daemon.settled(&[("cmd", "job")], 1);
    assert_eq!(metrics.values("service_name", &[("cmd", "job")]), ["a.service"]);
    assert_eq!(metrics.value("collector_up", &[("collector", "config")]), 0.0);
    let lines = || json_lines(&fs::read_to_string(sandbox.path("old")).unwrap());
    eventually(|| if lines().len() == 1 { Ok(()) } else { Err("no line".to_owned()) });
}

#[test]
fn a_reload_moves_the_request_log_off_a_stalled_pipe_with_all_that_waited() {
    let (sandbox, count) = (Sandbox::new(), 1000 * scale());
    make_fifo(&sandbox.path("pipe"));
    let pipe = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(sandbox.path("pipe"));
    let mut daemon = Daemon::with(&sandbox, &request_log(&sandbox, "pipe"), &[]);
    let steps = format!("spawn {count} 2 CORRELATION_ID=r{{}} /bin/true");
    Running::run(&mut sandbox.unit("a.service").workload("server", &steps));
    daemon.settled(&[("cmd", "true")], count);

    sandbox.write("observer.toml", request_log(&sandbox, "file"));
    daemon.reload("reloaded");
    let in_file = || json_lines(&fs::read_to_string(sandbox.path("file")).unwrap());
    let left_in_pipe = rustix::io::ioctl_fionread(pipe.as_ref().unwrap()).unwrap();
    eventually(|| if in_file().is_empty() { Err("no lines".to_owned()) } else { Ok(()) });
    // Its writer has gone once it reads as ended.
    let mut in_pipe = Vec::new();
    sleep(0.5);
    eventually(|| {
        std::io::Read::read_to_end(&mut pipe.as_ref().unwrap(), &mut in_pipe)
            .map_err(|e| e.to_string())
    });
    assert_alive(&sandbox, &mut daemon);
    let in_pipe = json_lines(&String::from_utf8(in_pipe).unwrap());
    let requests: u64 =
        in_pipe.iter().chain(&in_file()).map(|line| line["command.count"].as_u64().unwrap()).sum();
    assert!(
        left_in_pipe > 30_000 && requests == count as u64,
        "{left_in_pipe} bytes, {requests} requests"
    );
}

#[test]
fn a_web_config_that_blocks_holds_up_nothing() {
    let sandbox = Sandbox::new();
    let mut daemon = peers::serve(&sandbox, "");
    let _blocked = block_opens(&sandbox.path("web.yml"));
    daemon.scrape_until(|metrics| metrics.limit_hits("blocked_file") > 0.0);
    assert_alive(&sandbox, &mut daemon);
}
