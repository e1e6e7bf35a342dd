//! The client's side of TLS.

use crate::http::pem::{self, Authorities};
use anyhow::{Context, Result};
use rustls::{
    ClientConfig, DigitallySignedStruct, Error, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_name,
    },
    pki_types::{CertificateDer, ServerName, UnixTime},
    sign::SingleCertAndKey,
};
use std::{path::PathBuf, sync::Arc};

/// `names` are what the user calls the three files.
pub fn config(
    [ca_file, cert_file, key_file]: [&Option<PathBuf>; 3],
    [ca_name, cert_name, key_name]: [&str; 3],
) -> Result<ClientConfig> {
    let provider = Arc::new(pem::cryptography());
    let authorities = match ca_file {
        Some(file) => {
            pem::read(file).and_then(|pem| Authorities::parse(&pem)).context(ca_name.to_owned())?
        }
        None => Authorities::of_this_system(),
    };
    let standard =
        WebPkiServerVerifier::builder_with_provider(authorities.roots.clone(), provider.clone())
            .build()
            .ok()
            .with_context(|| format!("this system trusts no authority: give {ca_name}"))?;
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier { standard, authorities }));
    Ok(match cert_file.as_ref().zip(key_file.as_ref()) {
        Some((chain, key)) => {
            let identity = pem::identity(&pem::read(chain)?, &pem::read(key)?, &provider)
                .with_context(|| format!("{cert_name} and {key_name}"))?;
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)))
        }
        None => builder.with_no_client_auth(),
    })
}

/// The standard checks, except that a trusted self-signed certificate may be the server's own.
#[derive(Debug)]
struct Verifier {
    standard: Arc<WebPkiServerVerifier>,
    authorities: Authorities,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.standard.verify_server_cert(presented, chain, name, ocsp, now) {
            Err(error) if self.authorities.excuse(presented, &error) => {
                verify_server_name(&presented.try_into()?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.standard.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.standard.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.standard.supported_verify_schemes()
    }
}

/// What to do about a failed handshake.
pub fn cure(error: &Error) -> &'static str {
    use rustls::CertificateError::{NotValidForName, NotValidForNameContext, Other, UnknownIssuer};
    match error {
        Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. }) => {
            "give one of the certificate's names with --connect.server-name"
        }
        Error::InvalidCertificate(UnknownIssuer | Other(_)) => {
            "give the authority that signed it with --connect.ca-file"
        }
        Error::InvalidCertificate(_) => "check the daemon's certificate and --connect.ca-file",
        Error::InvalidMessage(_) => "if the daemon has no TLS, use http://",
        _ => "check that the daemon trusts --connect.cert-file",
    }
}
