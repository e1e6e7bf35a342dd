//! `observer top --connect` against a secured daemon.

use observer_tests::{peers::*, *};
use std::process::Command;

const CLIENT: &str = "--connect.cert-file client.crt --connect.key-file client.key";

fn top(sandbox: &Sandbox, url: &str, flags: &str) -> Command {
    let mut top = observer();
    top.args(["top", "--json", "-n1", "-d0.1", "--connect", url]).args(flags.split_whitespace());
    top.current_dir(sandbox.path("")).env_remove("OBSERVER_PASSWORD");
    top
}

#[track_caller]
fn assert_fails(top: &mut Command, status: i32, cure: &str) {
    let output = top.output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(status) && message.contains(cure), "{top:?}: {message}");
}

#[test]
fn it_uses_all_three_protections_and_names_the_one_that_it_lacks() {
    let sandbox = with_certificates();
    let daemon = serve(&sandbox, &format!("{TLS}{CLIENTS}{USERS}"));
    let mut idler = Running::start(&mut sandbox.unit("a.service").workload("idler", "say wait"));
    idler.hear();
    let url = format!("https://{}", daemon.address);
    let top = |flags: &str| top(&sandbox, &url, flags);
    let certified = format!("--connect.ca-file ca.crt {CLIENT}");
    let alice = format!("{certified} --connect.user alice");

    sandbox.write("password", "open:sesame\r\n");
    let from_file = output_of(&mut top(&format!("{alice} --connect.password-file password")));
    assert!(from_file.contains("idler"), "{from_file}");
    assert!(output_of(top(&alice).env("OBSERVER_PASSWORD", "open:sesame")).contains("idler"));

    assert_fails(&mut top(""), 1, "--connect.ca-file");
    assert_fails(&mut top("--connect.ca-file ca.crt"), 1, "--connect.cert-file");
    assert_fails(
        &mut top(&certified.replace("client.", "server.")),
        1,
        "trusts --connect.cert-file",
    );
    assert_fails(&mut top(&certified), 1, "--connect.user");
    assert_fails(&mut top(&alice), 2, "OBSERVER_PASSWORD");
    assert_fails(top(&alice).env("OBSERVER_PASSWORD", "wrong"), 1, "401");
    assert_fails(&mut self::top(&sandbox, &daemon.address, ""), 1, "use https://");
    idler.finish();
}

#[test]
fn a_self_signed_server_is_trusted_only_as_itself_and_under_its_name() {
    let sandbox = with_certificates();
    certificate(&sandbox, "server", None, "DNS:node.test");
    let daemon = serve(&sandbox, TLS);
    let top = |flags| top(&sandbox, &daemon.address, flags);
    output_of(&mut top("--connect.ca-file server.crt --connect.server-name node.test"));
    assert_fails(&mut top("--connect.ca-file server.crt"), 1, "--connect.server-name");
    assert_fails(
        &mut top("--connect.ca-file ca.crt --connect.server-name node.test"),
        1,
        "ca-file",
    );
}

#[test]
fn an_expired_certificate_is_refused_even_if_it_is_trusted_as_itself() {
    let sandbox = with_certificates();
    for name in ["server", "clients"] {
        certificate(&sandbox, name, None, "IP:127.0.0.1");
        let expire = format!("x509 -in {name}.crt -signkey {name}.key -days 0 -out {name}.crt");
        output_of(Command::new("openssl").args(expire.split(' ')).current_dir(sandbox.path("")));
    }
    sleep(2.0);
    let daemon = serve(&sandbox, &format!("{TLS}{CLIENTS}"));
    assert_fails(&mut top(&sandbox, &daemon.address, "--connect.ca-file server.crt"), 1, "expired");
    let expired = "--insecure --cert clients.crt --key clients.key";
    assert_eq!(metrics_status(&sandbox, &daemon, expired), 0);
}
