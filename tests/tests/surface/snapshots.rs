//! `top --connect` shows a released daemon as the released `top` did.

use crate::{leaves, names::eventful, released};
use observer_tests::*;
use std::{
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    thread,
};

/// What `top` prints of the interval between two snapshots, which are a line each.
fn top(snapshots: &str, flag: &str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let snapshots: Vec<String> = snapshots.lines().map(String::from).collect();
    thread::spawn(move || {
        for (snapshot, mut client) in snapshots.into_iter().zip(listener.incoming().flatten()) {
            BufReader::new(&client).lines().map_while(Result::ok).find(String::is_empty);
            write!(client, "HTTP/1.0 200 OK\r\n\r\n{snapshot}").unwrap();
        }
    });
    output_of(observer().args(["top", "-b", "-n1", "-d0.1", flag, "--connect", &address]))
}

#[test]
fn top_shows_saved_snapshots_as_it_did() {
    let sandbox = Sandbox::new();
    let (daemon, mut server) = eventful(&sandbox);
    let first = daemon.snapshot();
    server.proceed();
    server.hear();
    Running::run(&mut sandbox.unit("a.service").workload("brief", "burn 0.1"));
    daemon.settled(&[], 4);
    let snapshots = released("snapshots.jsonl", &format!("{first}\n{}\n", daemon.snapshot()));

    let printed = top(&snapshots, "--json");
    let [then, now] =
        [released("top.json", &printed), printed].map(|text| leaves("", &json_lines(&text)[0]));
    let changed: Vec<_> = then.iter().filter(|leaf| !now.contains(leaf)).collect();
    assert!(changed.is_empty(), "these have changed: {changed:#?}");

    for view in ["services", "commands", "exits", "pressure", "fields"] {
        let now = top(&snapshots, &format!("--view={view}"));
        let then = released(&format!("top-{view}.txt"), &now);
        assert_eq!(then.lines().count(), now.lines().count(), "{then}\n{now}");
        // There may be new columns among the old.
        for (then, now) in then.lines().zip(now.lines()) {
            let mut cells = now.split_whitespace();
            let is_kept = |old| cells.any(|new| new == old);
            assert!(then.split_whitespace().all(is_kept), "{view}:\n{then}\n{now}");
        }
    }
}
