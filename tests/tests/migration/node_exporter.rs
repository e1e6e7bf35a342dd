//! One table of web configs, given to both programs.

use crate::free_address;
use observer_tests::{peers::*, *};
use std::{
    fs::{self, File},
    process::{Command, Stdio},
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Outcome {
    Refused,
    Open,
    Password,
    Tls,
    ClientCertificate,
}
use Outcome::*;

/// What a server asks of a client, once it answers one; or that it ended, with its log.
fn outcome(sandbox: &Sandbox, command: &mut Command, address: &str) -> (Outcome, String) {
    let log = sandbox.path("server.log");
    command.stdout(Stdio::null()).stderr(File::create(&log).unwrap());
    let mut server = command.spawn().unwrap();
    let status = |scheme, flags| curl(sandbox, &format!("{scheme}://{address}/metrics"), flags).0;
    let outcome = eventually(|| match status("http", "") {
        _ if server.try_wait().unwrap().is_some() => Ok(Refused),
        200 => Ok(Open),
        401 => Ok(Password),
        _ if status("https", "--cacert ca.crt --cert client.crt --key client.key") != 200 => {
            Err(fs::read_to_string(&log).unwrap())
        }
        _ if status("https", "--cacert ca.crt") == 200 => Ok(Tls),
        _ => Ok(ClientCertificate),
    });
    let _ = server.kill();
    server.wait().unwrap();
    (outcome, fs::read_to_string(log).unwrap())
}

/// node_exporter's outcome, ours, and our log.
fn both(sandbox: &Sandbox, web_config: &str) -> (Outcome, Outcome, String) {
    let (file, address) = (sandbox.write("web.yml", web_config), free_address());
    let flags = [
        &*format!("--web.listen-address={address}"),
        &*format!("--web.config.file={}", file.display()),
    ];
    let mut theirs = Command::new(program("OBSERVER_NODE_EXPORTER"));
    let (theirs, _) =
        outcome(sandbox, theirs.arg("--collector.disable-defaults").args(flags), &address);
    let (ours, log) = outcome(sandbox, &mut Daemon::command(sandbox, "", &flags), &address);
    (theirs, ours, log)
}

fn tls(more: &str) -> String {
    format!("{TLS}  {more}\n")
}

#[test]
fn a_file_means_the_same_to_both() {
    let sandbox = with_certificates();
    let twice = format!("{USERS}{}", ROTATED_USERS.replace("basic_auth_users:\n", ""));
    for (config, expected) in [
        ("tls_server_config: {}".into(), Open),
        ("tls_server_config:\nhttp_server_config:\nbasic_auth_users: ~".into(), Open),
        ("tls_server_config: {client_auth_type: '', client_ca_file: ''}".into(), Open),
        ("http_server_config: {http2: no, headers: null}".into(), Open),
        (format!("tls_server_config: {{}}\n{USERS}"), Password),
        (format!("---\n{USERS}---\n").replace('\n', "\r\n"), Password),
        (tls("client_auth_type: \"\"\n  client_ca_file: \"\"\n  cipher_suites:"), Tls),
        (tls("prefer_server_cipher_suites: Off"), Tls),
        // Go's HTTP/2 insists on a suite of TLS 1.2.
        (tls("cipher_suites: [TLS_AES_128_GCM_SHA256]\nhttp_server_config: {http2: no}"), Tls),
        (
            tls("max_version: TLS12\n  cipher_suites: \
                 [TLS_AES_256_GCM_SHA384, TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256]"),
            Tls,
        ),
        (format!("{TLS}{CLIENTS}---"), ClientCertificate),
        (twice, Refused),
        (TLS.replace("  ", "\t"), Refused),
        (tls("client_auth_type: ''\n  client_ca_file: clients.crt"), Refused),
        (TLS.replace("server.key", "''"), Refused),
        ("http_server_config: {http2: maybe}".into(), Refused),
    ] {
        let (theirs, ours, log) = both(&sandbox, &config);
        assert_eq!((theirs, ours), (expected, expected), "{config}\n{log}");
    }
}

#[test]
fn where_it_would_drop_a_protection_that_was_meant_we_stay_closed() {
    let sandbox = with_certificates();
    for (config, cure) in [
        ("tls_server_config: {cert_file: '', key_file: ''}".into(), "add cert_file"),
        ("tls_server_config:\n  cert_file:\n  key_file:".into(), "add cert_file"),
        ("tls_server_config: {min_version: TLS13}".into(), "add cert_file"),
        (format!("http_server_config: {{}}\n---\n{USERS}"), "more than one document"),
    ] {
        let (theirs, ours, log) = both(&sandbox, &config);
        assert!(
            (theirs, ours) == (Open, Refused) && log.contains(cure),
            "{config}: {theirs:?} {log}"
        );
    }
}

#[test]
fn a_version_1_client_certificate_is_logged_once_with_a_cure_that_works() {
    let sandbox = with_certificates();
    let sign = |more: &str| {
        let script = format!(
            "openssl req -new -key client.key -subj /CN=old | \
             openssl x509 -req -CA clients.crt -CAkey clients.key -out old.crt {more}
             openssl x509 -in old.crt -noout -text"
        );
        output_of(Command::new("bash").args(["-ec", &script]).current_dir(sandbox.path("")))
    };
    assert!(sign("").contains("Version: 1 "), "this OpenSSL makes no version 1 by default");
    let daemon = serve(&sandbox, &format!("{TLS}{CLIENTS}"));
    let status = |more| {
        let flags = format!("--cacert ca.crt --cert old.crt --key client.key {more}");
        metrics_status(&sandbox, &daemon, &flags)
    };
    assert_eq!(["", "--tls-max 1.2", ""].map(status), [0; 3]);
    assert_eq!(status("--cert server.crt --key server.key"), 0);
    let log = daemon.log_with("no authority in client_ca_file");
    assert_eq!(log.matches("X.509 v1").count(), 1, "{log}");

    sign(log.split_once("-req … ").unwrap().1.split_once('`').unwrap().0);
    assert_eq!(status(""), 200);
}
