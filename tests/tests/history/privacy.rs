//! What is stored, and what is served.

use crate::{CONFIG, await_kept, failing_request, read};
use observer_tests::{peers::*, *};
use rustix::process::Signal;
use std::fs;

const PATHS: [&str; 5] = [
    "/api/v1/history/window?since_ns=0&until_ns=9000000000000000000",
    "/api/v1/history/exits?since_ns=0&until_ns=9000000000000000000",
    "/api/v1/exits?seen=0",
    "/api/v1/snapshot",
    "/api/v1/history/interval?seek=after&time_ns=0",
];
const SECRETS: [&str; 5] = ["shop.git", "acme", "request-7", "--token=***", "hunter2"];

fn found_in(bytes: &[u8]) -> [bool; 5] {
    SECRETS.map(|secret| String::from_utf8_lossy(bytes).contains(secret))
}

fn stored(sandbox: &Sandbox) -> [bool; 5] {
    let files = fs::read_dir(sandbox.path("history")).unwrap();
    found_in(&files.flat_map(|file| fs::read(file.unwrap().path()).unwrap()).collect::<Vec<u8>>())
}

#[test]
fn arguments_are_stored_only_on_request_and_masked() {
    for (more, has_args) in [("", false), ("args = true", true)] {
        let sandbox = Sandbox::new();
        let mut daemon = Daemon::with(&sandbox, &format!("{CONFIG}{more}"), &[]);
        failing_request(&sandbox);
        await_kept(&sandbox, "git");
        daemon.stop(Signal::TERM);
        assert_eq!(stored(&sandbox), [true, true, true, has_args, false]);
        for words in ["events --since=1h", "report"] {
            let shows = |flag| output_of(read(&sandbox, words).args(flag)).contains("--token=***");
            assert_eq!([None, Some("--args")].map(shows), [false, has_args], "{words}");
        }
    }
}

#[test]
fn over_http_there_is_only_what_today_s_config_allows() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::with(&sandbox, &format!("{CONFIG}args = true"), &[]);
    failing_request(&sandbox);
    await_kept(&sandbox, "git");
    eventually(|| {
        crate::try_report(&sandbox)?["requests"].get(0).map(drop).ok_or("no request".into())
    });
    let served = || [0, 1, 2, 3].map(|at| found_in(&daemon.get(PATHS[at], &[]).body));
    assert_eq!(served(), [[true, false, false, false, false]; 4]);

    let config =
        CONFIG.replace("[requests]", "[requests]\nserve_ids = true").replace("serve = true", "");
    sandbox.write("observer.toml", config + "args = true\nserve_args = true");
    daemon.reload("reloaded");
    let allowed = [false, false, true, true, false];
    assert_eq!(served(), [allowed, allowed, allowed, [false, false, true, false, false]]);
    assert_eq!(daemon.get("/api/v1/history/window?since_ns=x", &[]).status, 400);
}

#[test]
fn history_needs_the_password_too() {
    let sandbox = with_certificates();
    let daemon = serve(&sandbox, USERS);
    assert_eq!(PATHS.map(|path| daemon.get(path, &[]).status), [401; 5]);
}
