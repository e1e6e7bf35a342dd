//! `top --connect` against servers that are no sound daemon.

use crate::scale;
use flate2::{Compression, write::GzEncoder};
use observer_tests::{memory::cap, *};
use std::{
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    process::Stdio,
    thread,
};

/// Runs `top -n 2` under the memory cap, against a server that answers with `body` of the number of
/// the request. It must fail; returns its error.
fn error_for(headers: &'static str, body: impl Fn(usize) -> Vec<u8> + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for (number, mut client) in listener.incoming().flatten().enumerate() {
            BufReader::new(&client).lines().map_while(Result::ok).find(String::is_empty);
            let head = format!("HTTP/1.0 200 OK\r\n{headers}\r\n");
            let _ =
                client.write_all(head.as_bytes()).and_then(|()| client.write_all(&body(number)));
        }
    });
    let (sandbox, mut top) = (Sandbox::new(), observer());
    top.args(["top", "--json", "-n2", "-d0.1", "--connect", &address]).stderr(Stdio::piped());
    cap(&sandbox, &mut top);
    let mut top = top.spawn().unwrap();
    eventually(|| top.try_wait().unwrap().ok_or_else(|| "it is still running".to_owned()));
    let output = top.wait_with_output().unwrap();
    let error = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(1), "{error}");
    error
}

/// A snapshot with `count` of `item` between `before` and `after`.
fn snapshot_with(before: &str, item: &str, count: usize, after: &str) -> Vec<u8> {
    let items = format!("{item},").repeat(count);
    format!(r#"{{"started_ns": 1, {before}{items}{item}{after}}}"#).into_bytes()
}

#[test]
fn too_many_rows_are_refused_with_the_limit() {
    let row = r#"{"service_name":"","cmd":"","subcmd":""}"#;
    let json = snapshot_with(r#""commands": ["#, row, 1_500_000 * scale(), "]");
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(&json).unwrap();
    for (headers, body) in [("content-encoding: gzip\r\n", gzip.finish().unwrap()), ("", json)] {
        let error = error_for(headers, move |_| body.clone());
        assert!(error.contains("limit of 50000 rows"), "{error}");
    }
}

#[test]
fn one_endless_row_list_or_name_is_refused_with_the_limit() {
    for (before, item, after, limit) in [
        (r#""commands": [{"#, r#""a":0"#, "}]", "limit of 256 keys"),
        (r#""x": ["#, "0", "]", "limit of 1500000 values"),
        (r#""x": ""#, "aaaaaaaaa", "\"", "limit of 4096 bytes"),
    ] {
        let json = snapshot_with(before, item, 3_000_000 * scale(), after);
        let error = error_for("", move |_| json.clone());
        assert!(error.contains(limit), "{error}");
    }
    let padding = " ".repeat((40 << 20) * scale());
    let error = error_for("", move |_| padding.clone().into());
    assert!(error.contains("limit of 32.0 MiB"), "{error}");
}

#[test]
fn a_count_ends_though_the_snapshot_does_not_advance() {
    let frozen = |_| br#"{"started_ns": 1, "time_ns": 5}"#.to_vec();
    let always_new = |at| format!(r#"{{"started_ns": {0}, "time_ns": {0}}}"#, at + 1).into_bytes();
    for error in [error_for("", frozen), error_for("", always_new)] {
        assert!(error.contains("does not advance"), "{error}");
    }
}

#[test]
fn a_count_ends_though_the_daemon_never_returns() {
    let error =
        error_for("", |at| if at == 0 { br#"{"started_ns": 1}"#.into() } else { Vec::new() });
    assert!(error.contains("retrying") && error.contains("not a snapshot"), "{error}");
}
