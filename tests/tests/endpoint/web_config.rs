//! `--web.config.file`.

use observer_tests::{peers::*, *};
use std::{
    fs,
    io::{BufRead, BufReader, Write},
    process::{Command, Stdio},
};

const CLIENT: &str = "--cacert ca.crt --cert client.crt --key client.key";

#[track_caller]
fn await_status(sandbox: &Sandbox, daemon: &Daemon, flags: &str, wanted: u16) {
    eventually(|| match metrics_status(sandbox, daemon, flags) {
        status if status == wanted => Ok(()),
        status => Err(format!("{status} for {flags}")),
    });
}

#[test]
fn only_the_kubelets_paths_are_open_without_both_certificate_and_password() {
    let sandbox = with_certificates();
    certificate(&sandbox, "stranger", Some("ca"), "DNS:prometheus.test");
    let daemon = serve(&sandbox, &format!("{TLS}{CLIENTS}{USERS}"));
    let get = |path: &str, flags: &str| {
        curl(&sandbox, &format!("https://{}{path}", daemon.address), flags)
    };

    for path in
        ["/", "/metrics", "/api/v1/snapshot", "/debug/pprof/profile", "/-/ready/../../metrics"]
    {
        let status = |flags: &str| get(path, &format!("--path-as-is {flags}")).0;
        assert_eq!(status(&format!("--cacert ca.crt -u {ALICE}")), 403, "{path}");
        assert_eq!(status(CLIENT), 401, "{path}");
    }
    let (status, page) = get("/metrics", &format!("{CLIENT} -u {ALICE}"));
    assert!(status == 200 && page.contains("observer_build_info"), "{page}");
    for wrong in ["alice:open", "bob:open:sesame"] {
        let (status, page) = get("/metrics", &format!("{CLIENT} -u {wrong}"));
        assert!(status == 401 && page.contains("www-authenticate: Basic"), "{page}");
    }
    let stranger = format!("--cacert ca.crt --cert stranger.crt --key stranger.key -u {ALICE}");
    assert_eq!(get("/metrics", &stranger).0, 0);
    for path in ["/-/ready", "/-/healthy"] {
        assert_eq!(get(path, "--insecure").0, 200, "{path}");
    }
    let plain = daemon.get("/metrics", &[]);
    assert!(plain.status == 400 && plain.body.ends_with(b"use https://\n"));
    assert!(!daemon.log().contains("sesame"));
}

#[test]
fn allowed_names_choose_among_the_clients_of_one_authority() {
    let sandbox = with_certificates();
    let allowed = "  client_allowed_sans: [prometheus.test, 'spiffe://test/a', 192.0.2.1]\n";
    let daemon = serve(&sandbox, &format!("{TLS}{CLIENTS}{allowed}"));
    for (names, status) in [
        ("DNS:other.test,DNS:prometheus.test", 200),
        ("URI:spiffe://test/a", 200),
        ("IP:192.0.2.1", 200),
        ("DNS:other.test,IP:192.0.2.2,URI:spiffe://test/b", 403),
        ("DNS:*.test", 403),
    ] {
        certificate(&sandbox, "client", Some("clients"), names);
        assert_eq!(metrics_status(&sandbox, &daemon, CLIENT), status, "{names}");
    }
}

#[test]
fn versions_ciphers_curves_and_headers_are_obeyed() {
    let sandbox = with_certificates();
    let status =
        |daemon, flags| metrics_status(&sandbox, daemon, &format!("--cacert ca.crt {flags}"));
    let newest = serve(&sandbox, &format!("{TLS}  min_version: TLS13\n"));
    assert_eq!((status(&newest, ""), status(&newest, "--tls-max 1.2")), (200, 0));

    let inline = |file| format!("{:?}", fs::read_to_string(sandbox.path(file)).unwrap());
    let config = format!(
        "tls_server_config:\n  cert: {}\n  key: {}\n  max_version: TLS12\n  \
         cipher_suites: [TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256]\n  \
         curve_preferences: [CurveP384]\n\
         http_server_config:\n  http2: false\n  headers: {{X-Frame-Options: deny}}\n",
        inline("server.crt"),
        inline("server.key")
    );
    let narrow = serve(&sandbox, &config);
    for flags in ["--tlsv1.3", "--ciphers ECDHE-ECDSA-AES256-GCM-SHA384", "--curves X25519:P-256"] {
        assert_eq!(status(&narrow, flags), 0, "{flags}");
    }
    let (status, page) = curl(&sandbox, &format!("https://{}/", narrow.address), "--cacert ca.crt");
    assert!(status == 200 && page.contains("x-frame-options: deny"), "{page}");
}

#[test]
fn changed_files_take_effect_without_a_signal_and_bad_ones_change_nothing() {
    let sandbox = with_certificates();
    let daemon = serve(&sandbox, &format!("{TLS}{USERS}"));
    let url = format!("https://{}/metrics", daemon.address);
    await_status(&sandbox, &daemon, &format!("--cacert ca.crt -u {ALICE}"), 200);

    certificate(&sandbox, "server", None, "IP:127.0.0.1");
    fs::copy(sandbox.path("server.crt"), sandbox.path("renewed.crt")).unwrap();
    sandbox.write("web.yml", format!("{TLS}{ROTATED_USERS}"));
    let good = "--cacert renewed.crt -u alice:rotated";
    await_status(&sandbox, &daemon, good, 200);
    assert_eq!(metrics_status(&sandbox, &daemon, "--cacert ca.crt"), 0);
    assert_eq!(metrics_status(&sandbox, &daemon, &format!("--insecure -u {ALICE}")), 401);

    let await_gauge = |value: u8| {
        eventually(|| {
            let page = curl(&sandbox, &url, good).1;
            let line = format!("observer_collector_up{{collector=\"web_config\"}} {value}");
            if page.contains(&line) { Ok(()) } else { Err(page) }
        })
    };
    let other_key = fs::read(sandbox.path("client.key")).unwrap();
    for (file, bad, complaint) in [
        ("server.key", &other_key[..], "give a matching pair"),
        ("web.yml", b"", "only a restart turns TLS off"),
        ("web.yml", TLS.as_bytes(), "only a restart turns basic auth off"),
    ] {
        let before = fs::read(sandbox.path(file)).unwrap();
        fs::rename(sandbox.write("next", bad), sandbox.path(file)).unwrap();
        await_gauge(0);
        assert_eq!(metrics_status(&sandbox, &daemon, "--insecure"), 401, "{complaint}");
        assert_eq!(daemon.log_with(complaint).matches(complaint).count(), 1, "{}", daemon.log());
        fs::rename(sandbox.write("next", before), sandbox.path(file)).unwrap();
        await_gauge(1);
    }
}

#[test]
fn an_open_connection_loses_its_right_with_its_authority() {
    let sandbox = with_certificates();
    let daemon = serve(&sandbox, &format!("{TLS}{CLIENTS}"));
    let mut client = Command::new("openssl");
    client.args("s_client -quiet -cert client.crt -key client.key -connect".split(' '));
    client.arg(&daemon.address).current_dir(sandbox.path("")).stderr(Stdio::null());
    let mut client = client.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(client.stdout.take().unwrap()).lines().map_while(Result::ok);
    let mut ask = || {
        client.stdin.as_mut().unwrap().write_all(b"HEAD / HTTP/1.1\r\nHost: a\r\n\r\n").unwrap();
        lines.find(|line| line.starts_with("HTTP/")).unwrap()
    };
    assert_eq!(ask(), "HTTP/1.1 200 OK");
    certificate(&sandbox, "clients", None, "DNS:clients.test");
    // A self-signed certificate may be its own client's.
    await_status(&sandbox, &daemon, "--insecure --cert clients.crt --key clients.key", 200);
    assert_eq!(ask(), "HTTP/1.1 403 Forbidden");
    client.wait().unwrap();
}

#[test]
fn a_file_that_would_not_do_what_it_says_stops_the_start() {
    let sandbox = with_certificates();
    let tls = |more: &str| format!("{TLS}  {more}\n");
    for (config, words) in [
        (USERS.replace("users", "user"), "did you mean `basic_auth_users`"),
        ("rate_limit: {interval: 1s}".into(), "unsupported key `rate_limit`"),
        ("basic_auth_users: {alice: sesame}".into(), "not a bcrypt hash"),
        ("http_server_config: {http2: true}".into(), "only HTTP/1.1"),
        ("http_server_config: {headers: {Server: a}}".into(), "choose from"),
        ("tls_server_config: {key_file: server.key}".into(), "add cert_file"),
        (TLS.replace("  ", "\t"), "line 2 is indented with a tab"),
        (TLS.replace("server.key", "|\n    -----BEGIN KEY-----\n    sesame"), "PEM text as key"),
        ("basic_auth_users: {alice sesame}".into(), "NAME: HASH"),
        (TLS.replace("server.key", "none.key"), "none.key"),
        (TLS.replace("server.key", "client.key"), "matching pair"),
        (TLS.replace("server.crt", "server.key"), "BEGIN CERTIFICATE"),
        (TLS.replace("server.crt", "/dev/zero"), "over 1 MiB"),
        (tls("client_ca_file: clients.crt"), "keep nobody out"),
        (tls("client_allowed_sans: [a]"), "keep nobody out"),
        (tls("client_auth_type: RequireAndVerifyClientCert"), "add client_ca_file"),
        (tls("client_auth_type: RequireAnyClientCert"), "unsupported value"),
        (tls("cipher_suites: [TLS_RSA_WITH_RC4_128_SHA]"), "choose from"),
    ] {
        let output = serve_command(&sandbox, &config).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(2), "{config}: {message}");
        assert!(message.contains("web.yml: ") && message.contains(words), "{config}: {message}");
        assert!(!message.contains("sesame"), "{message}");
    }
}
