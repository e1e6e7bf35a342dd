//! Fetches snapshots and history from a daemon. It connects directly, whatever proxy the environment names.

mod args;
mod history;
mod size;
pub mod tls;

pub use args::{Args, basic_auth, read_password};

use super::agent::{self, Tls};
use crate::{
    export::wire,
    model::{Invalid, Snapshot},
    text,
};
use anyhow::{Context, Result, anyhow, bail, ensure};
use args::PASSWORD_VARIABLE;
use bytesize::ByteSize;
use flate2::read::GzDecoder;
use std::{
    borrow::Cow,
    io::{self, ErrorKind, Read},
    time::Duration,
};
use ureq::{
    Agent, Timeout,
    http::{Response, StatusCode, Uri, header},
};

const PATH: &str = "/api/v1/snapshot";
const DEFAULT_PORT: u16 = 10091;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const TIMEOUT: Duration = Duration::from_secs(10);
/// Before and after decompression.
const MAX_BODY_BYTES: usize = 32 << 20;

#[derive(Clone, Debug, PartialEq)]
struct Target {
    secure: bool,
    /// An IPv6 address keeps its brackets.
    host: String,
    port: u16,
    /// What comes before every path, as behind a proxy.
    base: String,
}

impl Target {
    /// Without a scheme, `secure` chooses one, and the port is the daemon's default.
    fn parse(text: &str, secure: bool) -> Result<Self> {
        ensure!(
            !text.contains('@'),
            "every user could see a password in --connect: give --connect.user, and the password \
             in ${PASSWORD_VARIABLE} or --connect.password-file"
        );
        let bad = || anyhow!("cannot connect to {text:?}: give HOST:PORT or https://HOST:PORT");
        let (secure, rest, default_port) = match text.split_once("://") {
            Some(("https", rest)) => (true, rest, 443),
            Some(("http", _)) if secure => bail!("the TLS flags need an https:// URL"),
            Some(("http", rest)) => (false, rest, 80),
            Some(_) => return Err(bad()),
            None => (secure, text, DEFAULT_PORT),
        };
        let uri: Uri = format!("http://{rest}").parse().map_err(|_| bad())?;
        let authority = uri.authority().ok_or_else(bad)?;
        let port = match &authority.as_str()[authority.host().len()..] {
            "" => default_port,
            _ => authority.port_u16().ok_or_else(bad)?,
        };
        let path = uri.path().trim_end_matches('/');
        let base = path.strip_suffix(PATH).or(path.strip_suffix("/metrics")).unwrap_or(path);
        let host = if authority.host().is_empty() { "localhost" } else { authority.host() };
        Ok(Self { secure, host: host.to_owned(), port, base: base.to_owned() })
    }

    fn origin(&self) -> String {
        format!("{}://{}:{}", if self.secure { "https" } else { "http" }, self.host, self.port)
    }
}

#[derive(Clone)]
pub struct Client {
    target: Target,
    agent: Agent,
    authorization: Option<String>,
}

impl Client {
    /// Reads the files that `args` names, but does not connect yet.
    pub fn new(args: &Args) -> Result<Self> {
        let build = || {
            let url = args.connect.as_deref().context("give --connect")?;
            let target = Target::parse(url, args.asks_for_tls())?;
            let name = args.server_name.as_deref().unwrap_or(target.host.trim_matches(['[', ']']));
            let tls = || {
                let bad = || format!("{name:?} is not a host name: check --connect.server-name");
                anyhow::Ok(Tls::new(
                    tls::config(
                        [&args.ca_file, &args.cert_file, &args.key_file],
                        ["--connect.ca-file", "--connect.cert-file", "--connect.key-file"],
                    )?,
                    name.to_owned().try_into().with_context(bad)?,
                ))
            };
            let tls = target.secure.then(tls).transpose()?.unwrap_or_default();
            let config = Agent::config_builder()
                .proxy(None)
                .max_redirects(0)
                .http_status_as_error(false)
                .timeout_connect(Some(CONNECT_TIMEOUT))
                .timeout_global(Some(TIMEOUT));
            let agent = agent::new(config, tls);
            anyhow::Ok(Self { agent, authorization: args.authorization()?, target })
        };
        Ok(build().map_err(|error| Invalid(format!("{error:#}")))?)
    }

    /// Each call connects anew, so a daemon that has restarted needs nothing more.
    pub fn snapshot(&self) -> Result<Snapshot> {
        self.read(PATH, &[], |response| decode(response, MAX_BODY_BYTES))
    }

    fn read<T>(
        &self,
        path: &str,
        query: &[(&str, String)],
        decode: impl FnOnce(&Response<Vec<u8>>) -> Result<T>,
    ) -> Result<T> {
        let response = self.fetch(path, query).map_err(|error| anyhow!(explain(&error)));
        response.and_then(|response| decode(&response)).map_err(|error| {
            // The peer chose some of these words.
            let why = format!("{error:#}");
            anyhow!("cannot read {}: {}", self.target.origin(), text::printable(&why))
        })
    }

    /// Reads one byte more than a body may have.
    fn fetch(
        &self,
        path: &str,
        query: &[(&str, String)],
    ) -> Result<Response<Vec<u8>>, ureq::Error> {
        let mut request = (self.agent.get(self.target.origin() + &self.target.base + path))
            .query_pairs(query.iter().map(|(name, value)| (*name, &**value)))
            .header(header::ACCEPT_ENCODING, "gzip")
            .header(header::CONNECTION, "close");
        if let Some(authorization) = &self.authorization {
            request = request.header(header::AUTHORIZATION, authorization);
        }
        let ((head, body), mut bytes) = (request.call()?.into_parts(), Vec::new());
        body.into_reader().take(MAX_BODY_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        Ok(Response::from_parts(head, bytes))
    }
}

/// The body of an answer that is a success, and not too large to parse.
fn json_of(response: &Response<Vec<u8>>, limit: usize) -> Result<Cow<'_, [u8]>> {
    let (status, body) = (response.status(), &response.body()[..]);
    match status {
        StatusCode::OK => {}
        StatusCode::UNAUTHORIZED => bail!(
            "{status}: give --connect.user, and the right password in ${PASSWORD_VARIABLE} or \
             --connect.password-file"
        ),
        StatusCode::FORBIDDEN => bail!("{status}: give --connect.cert-file and --connect.key-file"),
        StatusCode::NOT_FOUND => bail!("{status}: is this an observer, and as new as this one?"),
        _ => {
            let start = String::from_utf8_lossy(&body[..body.len().min(500)]);
            let line = start.lines().next().unwrap_or_default();
            // That is how the daemon says that history has no answer, and why.
            ensure!(status == StatusCode::UNPROCESSABLE_ENTITY, "{status}: {line}");
            bail!("{line}")
        }
    }
    let gzip = response.headers().get(header::CONTENT_ENCODING).is_some_and(|name| name == "gzip");
    let mut inflated = Vec::new();
    let json = if gzip && body.len() <= limit {
        let mut decoder = GzDecoder::new(body).take(limit as u64 + 1);
        decoder.read_to_end(&mut inflated).context("bad gzip")?;
        Cow::Owned(inflated)
    } else {
        Cow::Borrowed(body)
    };
    size::check(&json)?;
    let (shown, cure) = (ByteSize(limit as u64), size::CURE);
    ensure!(json.len() <= limit, "the answer is over the limit of {shown}: {cure}");
    Ok(json)
}

fn decode(response: &Response<Vec<u8>>, limit: usize) -> Result<Snapshot> {
    let json = &json_of(response, limit)?;
    let snapshot = serde_json::from_slice::<wire::Snapshot>(json).map(Snapshot::from).ok();
    // A later version may give a key another type, and then only its number can be read.
    let alone = || serde_json::from_slice::<wire::Version>(json).map_or(0, |it| it.version);
    let version = snapshot.as_ref().map_or_else(alone, |snapshot| snapshot.version);
    ensure!(
        version <= Snapshot::VERSION,
        "its snapshot has version {version}, and this observer reads up to {}: upgrade this one",
        Snapshot::VERSION
    );
    // Every key has a default, so any object would do.
    (snapshot.filter(|snapshot| snapshot.started_ns != 0))
        .context("the answer is not a snapshot: is this an observer?")
}

/// The cause, with its cure if there is one.
fn explain(error: &ureq::Error) -> String {
    const UNREACHED: &str = "is `observer serve` running, with that --web.listen-address?";
    let is_unreached = |error: &io::Error| {
        use ErrorKind::{AddrNotAvailable, ConnectionRefused, HostUnreachable, NetworkUnreachable};
        matches!(
            error.kind(),
            AddrNotAvailable | ConnectionRefused | HostUnreachable | NetworkUnreachable
        )
    };
    match error {
        ureq::Error::Timeout(Timeout::Connect) => format!("timed out: {UNREACHED}"),
        ureq::Error::Timeout(_) => format!("no answer in {TIMEOUT:?}"),
        ureq::Error::HostNotFound | ureq::Error::ConnectionFailed => {
            format!("{error}: {UNREACHED}")
        }
        ureq::Error::Io(error) => match error.get_ref().and_then(|cause| cause.downcast_ref()) {
            Some(cause) => format!("{cause}: {}", tls::cure(cause)),
            None if is_unreached(error) => format!("{error}: {UNREACHED}"),
            None => error.to_string(),
        },
        _ => format!("{error}: is this an observer?"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use flate2::{Compression, write::GzEncoder};
    use std::io::Write;

    #[test]
    fn every_form_of_address_leads_to_the_snapshot() {
        for (text, secure, address, base) in [
            ("node:7", false, "node:7", ""),
            ("node", false, "node:10091", ""),
            (":7", false, "localhost:7", ""),
            ("[::1]:7", false, "[::1]:7", ""),
            ("http://node:7/", false, "node:7", ""),
            ("http://node:7/metrics", false, "node:7", ""),
            ("https://node:7/api/v1/snapshot", true, "node:7", ""),
            ("https://proxy/node/", true, "proxy:443", "/node"),
        ] {
            let target = Target::parse(text, false).unwrap();
            let scheme = if secure { "https" } else { "http" };
            assert_eq!(target.origin(), format!("{scheme}://{address}"), "{text}");
            assert_eq!(target.base, base, "{text}");
        }
        assert!(Target::parse("node:7", true).unwrap().secure);
    }

    #[test]
    fn a_bad_address_is_refused_without_repeating_a_password() {
        for text in ["", "ftp://node", "node:99999", "node:x", "a b", "http://me:secret@node"] {
            let error = Target::parse(text, false).expect_err(text).to_string();
            assert!(error.contains("give ") && !error.contains("secret"), "{error}");
        }
        assert!(Target::parse("http://node", true).is_err());
    }

    #[test]
    fn only_a_snapshot_of_bounded_size_is_accepted() {
        let gzipped = |text: &[u8]| {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
            encoder.write_all(text).unwrap();
            let response = Response::builder().header(header::CONTENT_ENCODING, "gzip");
            decode(&response.body(encoder.finish().unwrap()).unwrap(), 1000)
        };
        assert_eq!(gzipped(br#"{"started_ns": 7}"#).unwrap().started_ns, 7);
        assert!(gzipped(b"{}").unwrap_err().to_string().contains("not a snapshot"));
        let later = gzipped(br#"{"started_ns": "another type", "version": 2}"#);
        assert!(later.unwrap_err().to_string().contains("upgrade this one"));
        let bomb = gzipped(&[b' '; 1001]);
        assert!(bomb.unwrap_err().to_string().contains("over the limit of 1000 B"));
    }
}
