//! OpenSSL and curl, as independent peers of a daemon that has a web config.

use crate::{Daemon, Sandbox, output_of};
use std::process::Command;

pub const ALICE: &str = "alice:open:sesame";
/// These hashes are libxcrypt's.
pub const USERS: &str =
    "basic_auth_users:\n  alice: $2y$04$abcdefghijklmnopqrstuu2GbQLdjwBFdH8CcOE866nGziodmvO8K\n";
/// The same password, at a usual cost.
pub const COSTLY_USERS: &str =
    "basic_auth_users:\n  alice: $2a$10$abcdefghijklmnopqrstuuQymOB4ZodfFn3wmHIlcx.R/u6OJkXci\n";
/// The password is `rotated`.
pub const ROTATED_USERS: &str =
    "basic_auth_users:\n  alice: $2b$04$utsrqponmlkjihgfedcbaupTVo.BF1GHdx638q/mfvFDEFrO5vPPG\n";
pub const TLS: &str = "tls_server_config:\n  cert_file: server.crt\n  key_file: server.key\n";
pub const CLIENTS: &str =
    "  client_auth_type: RequireAndVerifyClientCert\n  client_ca_file: clients.crt\n";

/// Makes `NAME.crt` and `NAME.key`. Without an issuer, the certificate is also an authority.
pub fn certificate(sandbox: &Sandbox, name: &str, issuer: Option<&str>, names: &str) {
    let mut words = format!(
        "req -x509 -noenc -newkey ec -pkeyopt ec_paramgen_curve:P-256 -days 2 -subj /CN={name} \
         -keyout {name}.key -out {name}.crt -addext subjectAltName={names}"
    );
    if let Some(issuer) = issuer {
        words +=
            &format!(" -CA {issuer}.crt -CAkey {issuer}.key -addext basicConstraints=CA:FALSE");
    }
    output_of(Command::new("openssl").args(words.split(' ')).current_dir(sandbox.path("")));
}

/// `ca` signs `server`, and `clients` signs `client`.
pub fn with_certificates() -> Sandbox {
    let sandbox = Sandbox::new();
    certificate(&sandbox, "ca", None, "DNS:ca.test");
    certificate(&sandbox, "server", Some("ca"), "IP:127.0.0.1,DNS:node.test");
    certificate(&sandbox, "clients", None, "DNS:clients.test");
    certificate(&sandbox, "client", Some("clients"), "DNS:prometheus.test");
    sandbox
}

pub fn serve_command(sandbox: &Sandbox, web_config: &str) -> Command {
    let file = sandbox.write("web.yml", web_config);
    Daemon::command(sandbox, "", &["--web.config.file", file.to_str().unwrap()])
}

pub fn serve(sandbox: &Sandbox, web_config: &str) -> Daemon {
    Daemon::spawn(sandbox, &mut serve_command(sandbox, web_config))
}

/// The status, which is 0 if the handshake failed, and the headers and body.
pub fn curl(sandbox: &Sandbox, url: &str, flags: &str) -> (u16, String) {
    let mut curl = Command::new("curl");
    curl.args(["-q", "-si", "--noproxy", "*", "-m", "90", "-w", "%{http_code}", url]);
    let output =
        curl.args(flags.split_whitespace()).current_dir(sandbox.path("")).output().unwrap();
    let mut text = String::from_utf8(output.stdout).unwrap();
    (text.split_off(text.len() - 3).parse().unwrap(), text)
}

pub fn metrics_status(sandbox: &Sandbox, daemon: &Daemon, flags: &str) -> u16 {
    curl(sandbox, &format!("https://{}/metrics", daemon.address), flags).0
}
