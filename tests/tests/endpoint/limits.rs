//! No client, however slow or greedy, keeps a scrape from being answered.

use observer_tests::{peers::*, *};
use rustix::{
    net::{self, AddressFamily, SocketType, sockopt},
    process::{Resource, Rlimit, getrlimit, setrlimit},
};
use std::{
    fs,
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
    thread,
};

const SCRAPER: &str = "X-Prometheus-Scrape-Timeout-Seconds: 10";
const AUTHORIZATION: &str = "Authorization: Basic YWxpY2U6b3BlbjpzZXNhbWU=";

/// A connection that has sent `bytes`, and has little room for an answer.
fn connect(daemon: &Daemon, bytes: &[u8]) -> TcpStream {
    let socket = net::socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
    sockopt::set_socket_recv_buffer_size(&socket, 4096).unwrap();
    net::connect(&socket, &daemon.address.parse::<SocketAddr>().unwrap()).unwrap();
    let mut stream = TcpStream::from(socket);
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(bytes).unwrap();
    stream
}

fn connect_many(daemon: &Daemon, count: usize, openings: &[&[u8]]) -> Vec<TcpStream> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    openings.iter().cycle().take(count).map(|bytes| connect(daemon, bytes)).collect()
}

fn descriptors(daemon: &Daemon) -> usize {
    fs::read_dir(format!("/proc/{}/fd", daemon.pid())).unwrap().count()
}

fn status_figure(daemon: &Daemon, key: &str) -> usize {
    let status = fs::read_to_string(format!("/proc/{}/status", daemon.pid())).unwrap();
    status.split_once(key).unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}

/// A daemon whose page is too long for any socket's buffer.
fn with_full_page(sandbox: &Sandbox) -> Daemon {
    let daemon = Daemon::start(sandbox);
    Running::spawned(&mut sandbox.unit("a.service").workload("parent", "spawn 400 4 @command-{}"));
    assert!(daemon.settled(&[], 401).text.len() > 500_000);
    daemon
}

#[test]
fn silent_and_slow_clients_make_way() {
    let sandbox = with_certificates();
    let half: &[u8] = b"GET /metrics HTTP/1.1\r\nHost: a\r\nX-Slow: ";
    for (config, scheme, opening) in
        [("", "http", half), (TLS, "https", b"\x16\x03\x01\x02\x00\x01")]
    {
        let daemon = serve(&sandbox, config);
        let before = descriptors(&daemon);
        let _held = connect_many(&daemon, 1500, &[b"", opening]);
        // Less than the time after which these would be closed anyway.
        let url = format!("{scheme}://{}/metrics", daemon.address);
        assert_eq!(curl(&sandbox, &url, "--insecure -m 8").0, 200);
        assert!(descriptors(&daemon) <= before + 260, "{}", descriptors(&daemon));
    }
}

#[test]
fn clients_cannot_take_the_file_descriptors_that_a_sweep_needs() {
    let sandbox = Sandbox::new();
    let mut serve = behind("prlimit --nofile=128", &Daemon::command(&sandbox, "", &[]));
    let daemon = Daemon::spawn(&sandbox, &mut serve);
    let _held = connect_many(&daemon, 300, &[b""]);
    assert_eq!(daemon.scrape().sum("collector_up", &[("collector", "sweep")]), 1.0);
    assert!(descriptors(&daemon) < 120, "{}", descriptors(&daemon));
}

#[test]
fn a_request_that_never_ends_is_closed_but_a_scrapers_connection_is_kept() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::start(&sandbox);
    let request = b"HEAD /-/ready HTTP/1.1\r\nHost: a\r\n\r\n";
    let mut kept = connect(&daemon, request);
    let mut slow = connect(&daemon, b"GET /metrics HTTP/1.1\r\nX-Slow: ");
    eventually(|| slow.write_all(b"a").err().ok_or_else(|| "it is still open".to_owned()));
    kept.write_all(b"HEAD /-/ready HTTP/1.0\r\n\r\n").unwrap();
    let mut answers = String::new();
    kept.read_to_string(&mut answers).unwrap();
    assert_eq!(answers.matches("200 OK").count(), 2, "{answers}");
}

#[test]
fn oversized_headers_and_junk_are_refused() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::start(&sandbox);
    let padded = |len| format!("GET /metrics HTTP/1.1\r\nX-Pad: {}\r\n\r\n", "a".repeat(len));
    let many = format!("GET /metrics HTTP/1.1\r\n{}\r\n", "A: b\r\n".repeat(200));
    for (request, status) in [
        (padded(12_000), "200"),
        (padded(40_000), "431"),
        (many, "431"),
        ("\0\0\0\r\n\r\n".to_owned(), "400"),
        ("POST /metrics HTTP/1.1\r\nContent-Length: 99999999999\r\n\r\n".to_owned(), "405"),
    ] {
        let mut line = [0; 12];
        connect(&daemon, request.as_bytes()).read_exact(&mut line).unwrap();
        assert_eq!(String::from_utf8_lossy(&line), format!("HTTP/1.1 {status}"));
    }
}

#[test]
fn clients_that_do_not_read_cost_little_memory() {
    let sandbox = Sandbox::new();
    let daemon = with_full_page(&sandbox);
    let before_kib = status_figure(&daemon, "RssAnon:");
    let held = connect_many(&daemon, 120, &[b"GET /metrics HTTP/1.1\r\nHost: a\r\n\r\n"]);
    assert_eq!(daemon.get("/metrics", &[SCRAPER]).status, 200);
    // Each has now had the start of its page.
    held.iter().for_each(|stream| _ = stream.peek(&mut [0]));
    let (after_kib, resident_kib) =
        (status_figure(&daemon, "RssAnon:"), status_figure(&daemon, "VmRSS:"));
    println!("120 unread pages: heap {before_kib} to {after_kib} KiB, {resident_kib} KiB resident");
    assert!(after_kib < before_kib + 16 * 1024, "kept whole, they would take over 60 MiB");
    assert_eq!(daemon.scrape().exits(&[]), 401);
}

#[test]
fn twenty_scrapers_at_once_each_get_the_whole_page() {
    let sandbox = Sandbox::new();
    let daemon = with_full_page(&sandbox);
    let late_reader = || {
        let mut stream = TcpStream::connect(&daemon.address).unwrap();
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
        sleep(1.0);
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        let page = Metrics::parse(response.split_once("\r\n\r\n").unwrap().1.to_owned());
        assert_eq!((page.exits(&[]), page.sum("build_info", &[])), (401, 1.0));
    };
    thread::scope(|scope| (0..20).for_each(|_| _ = scope.spawn(late_reader)));
}

#[test]
fn wrong_passwords_do_not_hold_up_a_known_scraper() {
    let sandbox = Sandbox::new();
    let daemon = serve(&sandbox, COSTLY_USERS);
    assert_eq!(daemon.get("/metrics", &[AUTHORIZATION]).status, 200);
    let threads = status_figure(&daemon, "Threads:");
    let wrong = b"GET /metrics HTTP/1.1\r\nHost: a\r\nAuthorization: Basic YWxpY2U6bm8=\r\n\r\n";
    let held = connect_many(&daemon, 200, &[wrong]);
    assert_eq!(daemon.get("/metrics", &[AUTHORIZATION]).status, 200);
    let last = held.last().unwrap();
    last.set_nonblocking(true).unwrap();
    assert!(last.peek(&mut [0]).is_err(), "the scrape waited for every wrong password");
    assert!(status_figure(&daemon, "Threads:") <= threads + 6);
}
