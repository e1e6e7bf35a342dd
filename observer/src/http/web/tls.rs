//! The server's side of TLS.

use super::{
    Sources,
    file::{self, ClientAuth, Curve, Version},
};
use crate::http::pem::{self, Authorities};
use anyhow::{Context, Result, bail, ensure};
use rustls::{
    DigitallySignedStruct, DistinguishedName, Error, ServerConfig, SignatureScheme,
    SupportedCipherSuite,
    client::danger::HandshakeSignatureValid,
    crypto::{CryptoProvider, ring},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::{
        WebPkiClientVerifier,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
    sign::SingleCertAndKey,
    version::{TLS12, TLS13},
};
use std::{
    net::IpAddr,
    path::{Path, PathBuf},
    sync::Arc,
};
use tokio_rustls::TlsAcceptor;

pub struct Tls {
    pub acceptor: TlsAcceptor,
    /// Present if a client certificate is required.
    pub clients: Option<Arc<Clients>>,
}

impl Tls {
    pub(super) fn new(file: &file::Tls, sources: &mut Sources) -> Result<Self> {
        let mut read = |name: &str, text: &Option<String>, path: &Option<PathBuf>| {
            let text = text.as_ref().filter(|text| !text.is_empty());
            match (text, path.as_ref().filter(|path| !path.as_os_str().is_empty())) {
                (Some(_), Some(_)) => bail!("give {name} or {name}_file, not both"),
                (Some(text), None) => Ok(Some(text.clone().into_bytes())),
                (None, Some(path)) => match sources.read(path) {
                    // The error would quote it.
                    Err(_) if looks_like_content(path) => {
                        bail!("{name}_file is not a file's path: give PEM text as {name}")
                    }
                    content => content.map(Some).context(format!("{name}_file")),
                },
                (None, None) => Ok(None),
            }
        };
        let chain = read("cert", &file.cert, &file.cert_file)?
            .context("add cert_file, or for plain HTTP remove all of tls_server_config")?;
        let key = read("key", &file.key, &file.key_file)?.context("add key_file")?;
        let authorities = read("client_ca", &file.client_ca, &file.client_ca_file)?;

        let provider = Arc::new(provider(file)?);
        let identity = pem::identity(&chain, &key, &provider).context("cert_file and key_file")?;
        let clients = Clients::new(file, authorities, &provider)?.map(Arc::new);
        let allowed =
            file.min_version.unwrap_or(Version::Tls12)..=file.max_version.unwrap_or(Version::Tls13);
        ensure!(!allowed.is_empty(), "min_version is above max_version: remove one");
        let versions = [(Version::Tls13, &TLS13), (Version::Tls12, &TLS12)].into_iter();
        let versions: Vec<_> = versions
            .filter_map(|(name, version)| allowed.contains(&name).then_some(version))
            .collect();

        let builder = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&versions)
            .context("cipher_suites has none for TLS 1.2: add one, or remove max_version")?;
        let builder = match &clients {
            Some(clients) => builder.with_client_cert_verifier(clients.clone()),
            None => builder.with_no_client_auth(),
        };
        let mut config = builder.with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
        config.ignore_client_order = file.prefer_server_cipher_suites.unwrap_or(true);
        Ok(Self {
            acceptor: Arc::new(config).into(),
            clients: clients.filter(|_| file.client_auth_type == ClientAuth::Required),
        })
    }
}

/// PEM, or a long line of base64.
fn looks_like_content(path: &Path) -> bool {
    let text = path.to_string_lossy();
    text.contains("-----") || text.len() >= 60 && !text.starts_with('/') && !text.contains('.')
}

fn provider(file: &file::Tls) -> Result<CryptoProvider> {
    let mut provider = pem::cryptography();
    if !file.cipher_suites.is_empty() {
        // As in Go, the list limits only TLS 1.2, though it may name the suites of 1.3.
        let (older, mut suites): (Vec<SupportedCipherSuite>, Vec<_>) =
            provider.cipher_suites.iter().partition(|suite| suite.tls13().is_none());
        let name_of = |suite: &SupportedCipherSuite| format!("{:?}", suite.suite());
        let names: Vec<String> = older.iter().map(name_of).collect();
        let newer: Vec<_> = suites.iter().map(|it| name_of(it).replace("TLS13_", "TLS_")).collect();
        for name in file.cipher_suites.iter().filter(|name| !newer.contains(name)) {
            let at = names.iter().position(|known| known == name).with_context(|| {
                format!("cipher_suites: {name} is not supported: choose from {}", names.join(", "))
            })?;
            suites.push(older[at]);
        }
        provider.cipher_suites = suites;
    }
    if !file.curve_preferences.is_empty() {
        let group = |curve: &Curve| match curve {
            Curve::X25519 => ring::kx_group::X25519,
            Curve::P256 => ring::kx_group::SECP256R1,
            Curve::P384 => ring::kx_group::SECP384R1,
        };
        provider.kx_groups = file.curve_preferences.iter().map(group).collect();
    }
    Ok(provider)
}

/// Which client certificates are good. A handshake without one succeeds, since a kubelet has none
/// to show: it is each request that is then refused.
#[derive(Debug)]
pub struct Clients {
    standard: Arc<dyn ClientCertVerifier>,
    authorities: Authorities,
    allowed_names: Option<Vec<String>>,
}

impl Clients {
    fn new(
        file: &file::Tls,
        authorities: Option<Vec<u8>>,
        provider: &Arc<CryptoProvider>,
    ) -> Result<Option<Self>> {
        const REQUIRE: &str = "set client_auth_type to RequireAndVerifyClientCert";
        if let Some(names) = &file.client_allowed_sans {
            let is_required = file.client_auth_type == ClientAuth::Required;
            ensure!(is_required, "client_allowed_sans would keep nobody out: {REQUIRE}");
            ensure!(!names.is_empty(), "client_allowed_sans is empty: add a name, or remove it");
            if let Some(name) = names.iter().find(|name| name.contains('@') && !name.contains(':'))
            {
                bail!("client_allowed_sans: {name} is not supported: give a DNS name, IP or URI");
            }
        }
        let authorities = match (file.client_auth_type, authorities) {
            (ClientAuth::Off, None) => return Ok(None),
            (ClientAuth::Off, Some(_)) => bail!("client_ca_file would keep nobody out: {REQUIRE}"),
            (_, None) => bail!("client_auth_type needs an authority to trust: add client_ca_file"),
            (_, Some(pem)) => Authorities::parse(&pem).context("client_ca_file")?,
        };
        let roots = authorities.roots.clone();
        let standard =
            WebPkiClientVerifier::builder_with_provider(roots, provider.clone()).build()?;
        Ok(Some(Self { standard, authorities, allowed_names: file.client_allowed_sans.clone() }))
    }

    /// Asked at each request, because a connection can outlive a certificate or its authority.
    pub fn admit(&self, chain: &[CertificateDer]) -> bool {
        let Some((own, issuers)) = chain.split_first() else { return false };
        self.verify_client_cert(own, issuers, UnixTime::now()).is_ok()
            && self.allowed_names.as_ref().is_none_or(|all| all.iter().any(|one| names(own, one)))
    }
}

/// Whether `name` is one of the certificate's alternative names. A wildcard matches only itself.
fn names(certificate: &CertificateDer, name: &str) -> bool {
    let Ok(certificate) = webpki::EndEntityCert::try_from(certificate) else { return false };
    match name.parse::<IpAddr>() {
        Ok(address) => {
            certificate.verify_is_valid_for_subject_name(&ServerName::from(address)).is_ok()
        }
        Err(_) => certificate
            .valid_dns_names()
            .chain(certificate.valid_uri_names())
            .any(|own| own == name),
    }
}

impl ClientCertVerifier for Clients {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.standard.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        presented: &CertificateDer,
        chain: &[CertificateDer],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        match self.standard.verify_client_cert(presented, chain, now) {
            Err(error) if self.authorities.excuse(presented, &error) => {
                Ok(ClientCertVerified::assertion())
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
