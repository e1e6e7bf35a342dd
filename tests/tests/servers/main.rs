//! The example configs, on the real servers that they are for.

mod git;
mod titles;

use observer_tests::*;
use std::path::{Path, PathBuf};

/// A file of an unpacked Debian package.
fn unpacked(path: &str) -> PathBuf {
    program("OBSERVER_TEST_SERVERS").join(path)
}

/// With its fields as labels, so that the counters are split by them.
fn as_labels(example: &str) -> String {
    example.replace("[[field]]", "[[label]]").replace("serve = true", "")
}

fn await_file(path: &Path) {
    eventually(|| if path.exists() { Ok(()) } else { Err(format!("no {}", path.display())) });
}

/// nginx in the foreground, with `server` as the body of its one server.
fn nginx(sandbox: &Sandbox, unit: &Cgroup, server: &str) -> Running {
    let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
    let folders: String = folders.map(|it| format!("{it}_temp_path {it};")).concat();
    let config = format!(
        "user root; daemon off; pid nginx.pid; worker_processes 2; events {{}}
        http {{ access_log off; client_max_body_size 0; {folders} server {{ {server} }} }}"
    );
    let mut nginx = unit.command(unpacked("usr/sbin/nginx"));
    nginx.args(["-e", "stderr", "-p"]).arg(sandbox.path("")).arg("-c");
    let running = Running::start(nginx.arg(sandbox.write("nginx.conf", config)));
    await_file(&sandbox.path("nginx.pid"));
    running
}

fn free_address() -> String {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string()
}
