//! The web config, in the format of Prometheus's exporter-toolkit. An unknown key is an error,
//! because ignoring it could leave the port open.

use super::as_in_go::{Unique, blank_as_none, boolean, null_as_default, present};
use crate::text;
use anyhow::{Result, anyhow, bail, ensure};
use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use serde::Deserialize;
use std::path::PathBuf;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "keys such as tls_server_config")]
pub struct File {
    pub tls_server_config: Option<Tls>,
    #[serde(deserialize_with = "null_as_default")]
    pub http_server_config: Http,
    #[serde(deserialize_with = "null_as_default")]
    pub basic_auth_users: Unique,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "keys such as cert_file")]
pub struct Tls {
    // These four are `Some` even if blank: a template that lost its values must not turn TLS off.
    #[serde(deserialize_with = "present")]
    pub cert: Option<String>,
    #[serde(deserialize_with = "present")]
    pub cert_file: Option<PathBuf>,
    #[serde(deserialize_with = "present")]
    pub key: Option<String>,
    #[serde(deserialize_with = "present")]
    pub key_file: Option<PathBuf>,
    #[serde(deserialize_with = "null_as_default")]
    pub client_auth_type: ClientAuth,
    #[serde(deserialize_with = "blank_as_none")]
    pub client_ca: Option<String>,
    #[serde(deserialize_with = "blank_as_none")]
    pub client_ca_file: Option<PathBuf>,
    pub client_allowed_sans: Option<Vec<String>>,
    pub min_version: Option<Version>,
    pub max_version: Option<Version>,
    #[serde(deserialize_with = "null_as_default")]
    pub cipher_suites: Vec<String>,
    #[serde(deserialize_with = "boolean")]
    pub prefer_server_cipher_suites: Option<bool>,
    #[serde(deserialize_with = "null_as_default")]
    pub curve_preferences: Vec<Curve>,
}

/// Go's two other policies accept a certificate from anyone.
#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
pub enum ClientAuth {
    #[default]
    #[serde(rename = "NoClientCert", alias = "")]
    Off,
    #[serde(rename = "VerifyClientCertIfGiven")]
    Optional,
    #[serde(rename = "RequireAndVerifyClientCert")]
    Required,
}

#[derive(Clone, Copy, PartialEq, PartialOrd, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Version {
    Tls12,
    Tls13,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
pub enum Curve {
    X25519,
    #[serde(rename = "CurveP256")]
    P256,
    #[serde(rename = "CurveP384")]
    P384,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "keys such as headers")]
pub struct Http {
    #[serde(deserialize_with = "boolean")]
    http2: Option<bool>,
    #[serde(deserialize_with = "null_as_default")]
    headers: Unique,
}

const HEADERS: [&str; 5] = [
    "Content-Security-Policy",
    "Strict-Transport-Security",
    "X-Content-Type-Options",
    "X-Frame-Options",
    "X-XSS-Protection",
];

impl File {
    pub fn parse(source: &[u8]) -> Result<Self> {
        let file = text::yaml::parse(source).map_err(|error| anyhow!(advise(&error)))?;
        let mut file: Self = file.unwrap_or_default();
        file.tls_server_config.take_if(|tls| *tls == Tls::default());
        Ok(file)
    }
}

fn advise(message: &str) -> String {
    // A value in the wrong place may be a password or a key.
    let parts = message.split_once("string \"").zip(message.rsplit_once("\", expected"));
    if let Some(((before, _), (_, after))) = parts {
        return format!("{before}a string, expected{after}");
    }
    let message = message.replace("unknown field", "unsupported key");
    let message = message.replace("unknown variant", "unsupported value");
    let mut quoted = message.split('`').skip(1).step_by(2);
    match quoted.next().and_then(|word| text::suggest(word, quoted)) {
        Some(best) if message.contains("unsupported key") => {
            format!("{message}: did you mean `{best}`?")
        }
        _ => message,
    }
}

impl Http {
    /// The headers to add to every response.
    pub fn headers(&self) -> Result<HeaderMap> {
        ensure!(
            self.http2 != Some(true),
            "http2: only HTTP/1.1 is served: remove this key, or make it false"
        );
        let header = |(name, value): (&String, &String)| {
            if !HEADERS.iter().any(|known| known.eq_ignore_ascii_case(name)) {
                bail!("headers: {name:?} cannot be set: choose from {}", HEADERS.join(", "));
            }
            let value = HeaderValue::try_from(value)
                .map_err(|_| anyhow!("headers: give {name} one line of text"))?;
            Ok((HeaderName::try_from(name)?, value))
        };
        self.headers.0.iter().map(header).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn error(source: &str) -> String {
        File::parse(source.as_bytes()).err().expect(source).to_string()
    }

    #[test]
    fn what_is_not_supported_is_refused_with_its_line() {
        for (source, words) in [
            ("\nbasic_auth_user: {}", ["did you mean `basic_auth_users`", "line 2"]),
            ("\n\nrate_limit: {burst: 1}", ["unsupported key `rate_limit`", "line 3"]),
            ("tls_server_config:\n  min_version: TLS10", ["`TLS12` or `TLS13`", "line 2"]),
            (
                "tls_server_config:\n  client_auth_type: RequireAnyClientCert",
                ["unsupported value", "RequireAndVerifyClientCert"],
            ),
        ] {
            let message = error(source);
            assert!(words.iter().all(|words| message.contains(words)), "{message}");
        }
    }

    #[test]
    fn nothing_that_is_written_is_dropped() {
        assert!(error("basic_auth_users: {a: b}\nbasic_auth_users: {}").contains("duplicate"));
        assert!(error("basic_auth_users: {a: b, c: d, a: e}").contains("`a` is there twice"));
        assert!(error("{}\n---\nbasic_auth_users: {a: b}").contains("more than one document"));
    }

    #[test]
    fn a_misplaced_secret_is_not_repeated() {
        let message = error("basic_auth_users:\n  alice:hunter2");
        assert!(message.contains("basic_auth_users") && !message.contains("hunter2"), "{message}");
    }

    #[test]
    fn a_bom_and_crlf_change_nothing() {
        let file = File::parse("\u{feff}basic_auth_users:\r\n  a: b\r\n".as_bytes()).unwrap();
        assert_eq!(file.basic_auth_users.0["a"], "b");
        assert!(File::parse(b"# nothing yet\n").unwrap().basic_auth_users.0.is_empty());
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn any_text_is_parsed_or_refused(
            source in "(tls_server_config|basic_auth_users|cert|string \"|\", expected|[-:&*!`{}\\[\\]\"' \n]|\\PC){0,24}",
        ) {
            if let Err(error) = File::parse(source.as_bytes()) {
                prop_assert!(!error.to_string().is_empty());
            }
        }
    }
}
