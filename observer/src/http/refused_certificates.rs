//! Logs why a client's certificate was refused. The client itself gets only a TLS alert.

use foldhash::HashMap;
use rustls::CertificateError;
use std::{
    io,
    net::SocketAddr,
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

/// Between two lines for one cause, since anyone who can reach the port can bring them about.
const GAP: Duration = Duration::from_mins(1);

/// When each cause was last logged.
#[derive(Default)]
pub struct RefusedCertificates(Mutex<HashMap<&'static str, Instant>>);

impl RefusedCertificates {
    /// `error` is that of any failed handshake.
    pub fn log(&self, client: SocketAddr, error: &io::Error) {
        let tls = error.get_ref().and_then(|error| error.downcast_ref());
        let Some(rustls::Error::InvalidCertificate(error)) = tls else { return };
        let cause = cause_and_cure(error);
        let mut logged = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if logged.get(cause).is_none_or(|at| at.elapsed() >= GAP) {
            logged.insert(cause, Instant::now());
            tracing::warn!("refused the client certificate of {client}: {cause}");
        }
    }
}

fn cause_and_cure(error: &CertificateError) -> &'static str {
    use CertificateError::*;
    match error {
        Other(other) if other.0.downcast_ref() == Some(&webpki::Error::UnsupportedCertVersion) => {
            "it is X.509 v1, and v3 is needed: sign the same request again with an extension, as \
             in `openssl x509 -req … -extfile <(echo extendedKeyUsage=clientAuth)`"
        }
        Other(other) if other.0.downcast_ref() == Some(&webpki::Error::CaUsedAsEndEntity) => {
            "it is marked as an authority: issue one with basicConstraints=CA:FALSE"
        }
        UnknownIssuer | BadSignature => {
            "no authority in client_ca_file signed it: add its own, or have one of those sign it"
        }
        Expired | ExpiredContext { .. } => "it has expired: renew it",
        NotValidYet | NotValidYetContext { .. } => "it is not valid yet: check the clocks",
        InvalidPurpose | InvalidPurposeContext { .. } => {
            "it is not for clients: issue one with extendedKeyUsage=clientAuth"
        }
        _ => "it cannot be verified: --log.level=debug gives the cause",
    }
}
