//! Certificates and keys in PEM, for the server and the client alike.

use crate::source;
use anyhow::{Context, Result, anyhow, ensure};
use rustls::{
    CertificateError, RootCertStore,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};
use std::{path::Path, sync::Arc};

/// A bundle of every public authority is a quarter of this.
const MAX_FILE_BYTES: usize = 1 << 20;

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but aws-lc is slow to build")]
pub fn cryptography() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    let bytes = source::read_up_to(path, MAX_FILE_BYTES + 1)
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(bytes.len() <= MAX_FILE_BYTES, "{} is over 1 MiB: check the path", path.display());
    Ok(bytes)
}

fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
    let found = found.ok().filter(|found| !found.is_empty());
    found.context("no whole certificate: give PEM, from BEGIN CERTIFICATE to END CERTIFICATE")
}

/// A certificate chain with its key, checked to belong together.
pub fn identity(chain: &[u8], key: &[u8], provider: &CryptoProvider) -> Result<Arc<CertifiedKey>> {
    let chain = certificates(chain)?;
    // The parser's own error could quote the key.
    let key = PrivateKeyDer::from_pem_slice(key)
        .map_err(|_| anyhow!("no private key: give one in PEM, without a passphrase"))?;
    CertifiedKey::from_der(chain, key, provider).map(Arc::new).map_err(|error| match error {
        rustls::Error::InconsistentKeys(_) => {
            anyhow!("the key is not the first certificate's: give a matching pair")
        }
        rustls::Error::InvalidCertificate(_) => {
            anyhow!("{error}: give an X.509 v3 certificate, such as one with a subjectAltName")
        }
        _ => anyhow!("{error}: use RSA of 2048 to 4096 bits, ECDSA P-256 or P-384, or Ed25519"),
    })
}

/// The certificates that a peer's must lead to.
#[derive(Debug)]
pub struct Authorities {
    pub roots: Arc<RootCertStore>,
    listed: Vec<CertificateDer<'static>>,
}

impl Authorities {
    pub fn parse(pem: &[u8]) -> Result<Self> {
        let (listed, mut roots) = (certificates(pem)?, RootCertStore::empty());
        listed.iter().try_for_each(|certificate| roots.add(certificate.clone()))?;
        Ok(Self { roots: Arc::new(roots), listed })
    }

    pub fn of_this_system() -> Self {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        Self { roots: Arc::new(roots), listed: Vec::new() }
    }

    /// Whether a peer was refused only for presenting one of these very certificates.
    ///
    /// `openssl req -x509` marks what it makes as an authority. Go and OpenSSL let a peer present
    /// that, and webpki does not. It checks the dates first, so they are known to be good.
    pub fn excuse(&self, presented: &CertificateDer, error: &rustls::Error) -> bool {
        let rustls::Error::InvalidCertificate(CertificateError::Other(cause)) = error else {
            return false;
        };
        matches!(cause.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity))
            && self.listed.contains(presented)
    }
}
