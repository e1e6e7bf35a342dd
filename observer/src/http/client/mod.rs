//! Fetches snapshots from a daemon. It connects directly, whatever proxy the environment names.

mod size;
mod tls;

use crate::{config::Invalid, snapshot::Snapshot, text};
use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use bytesize::ByteSize;
use flate2::read::GzDecoder;
use http_body_util::{BodyExt, Empty};
use hyper::{Request, Response, StatusCode, Uri, header};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use std::{
    env,
    fs::File,
    io::{self, BufRead, BufReader, Read},
    os::unix::ffi::OsStringExt,
    path::PathBuf,
    time::Duration,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    runtime::{self, Runtime},
    time::timeout,
};
use tokio_rustls::TlsConnector;

const PATH: &str = "/api/v1/snapshot";
const DEFAULT_PORT: u16 = 10091;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const TIMEOUT: Duration = Duration::from_secs(10);
/// Before and after decompression.
const MAX_BODY_BYTES: usize = 32 << 20;
const PASSWORD_VARIABLE: &str = "OBSERVER_PASSWORD";

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Connecting to a daemon")]
#[group(id = "connection")]
pub struct Args {
    /// Read a running `observer serve`, at HOST:PORT or a URL; needs no privilege
    #[arg(long, value_name = "URL")]
    pub connect: Option<String>,
    /// Trust the authorities in this PEM file in place of the system's
    #[arg(long = "connect.ca-file", value_name = "FILE", requires = "connect")]
    ca_file: Option<PathBuf>,
    /// The name that the daemon's certificate must have [default: the URL's host]
    #[arg(long = "connect.server-name", value_name = "NAME", requires = "connect")]
    server_name: Option<String>,
    /// A client certificate, in PEM
    #[arg(long = "connect.cert-file", value_name = "FILE", requires_all = ["connect", "key_file"])]
    cert_file: Option<PathBuf>,
    /// The key of the client certificate
    #[arg(long = "connect.key-file", value_name = "FILE", requires = "cert_file")]
    key_file: Option<PathBuf>,
    /// The user for basic auth; the password is in $OBSERVER_PASSWORD or --connect.password-file
    #[arg(long = "connect.user", id = "connect_user", value_name = "NAME", requires = "connect")]
    user: Option<String>,
    /// A file whose first line is the password
    #[arg(long = "connect.password-file", value_name = "FILE", requires = "connect_user")]
    password_file: Option<PathBuf>,
}

impl Args {
    fn asks_for_tls(&self) -> bool {
        self.ca_file.is_some() || self.cert_file.is_some() || self.server_name.is_some()
    }

    fn authorization(&self) -> Result<Option<String>> {
        let Some(user) = &self.user else { return Ok(None) };
        let cure = format!("put it in ${PASSWORD_VARIABLE} or give --connect.password-file");
        ensure!(!user.contains(':'), "every user could see a password in --connect.user: {cure}");
        let mut password = Vec::new();
        if let Some(path) = &self.password_file {
            // It may be a pipe, as with `<(pass show observer)`.
            File::open(path)
                .and_then(|file| BufReader::new(file.take(4096)).read_until(b'\n', &mut password))
                .with_context(|| format!("cannot read the password in {}", path.display()))?;
            while password.pop_if(|byte| b"\r\n".contains(byte)).is_some() {}
        } else {
            let variable = env::var_os(PASSWORD_VARIABLE);
            password =
                variable.with_context(|| format!("{user} has no password: {cure}"))?.into_vec();
        }
        let pair = [user.as_bytes(), b":", &password].concat();
        Ok(Some(format!("Basic {}", BASE64_STANDARD.encode(pair))))
    }
}

#[derive(Debug, PartialEq)]
struct Target {
    secure: bool,
    /// An IPv6 address keeps its brackets.
    host: String,
    port: u16,
    path: String,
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
        Ok(Self { secure, host: host.to_owned(), port, path: format!("{base}{PATH}") })
    }

    fn address(&self) -> String {
        format!("{}:{}", self.host, self.port)
    }
}

pub struct Client {
    target: Target,
    tls: Option<(TlsConnector, ServerName<'static>)>,
    authorization: Option<String>,
    runtime: Runtime,
}

impl Client {
    /// Reads the files that `args` names, but does not connect yet.
    pub fn new(args: &Args) -> Result<Self> {
        let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
        let build = || {
            let url = args.connect.as_deref().context("give --connect")?;
            let target = Target::parse(url, args.asks_for_tls())?;
            let name = args.server_name.as_deref().unwrap_or(target.host.trim_matches(['[', ']']));
            let tls = || {
                let bad = || format!("{name:?} is not a host name: check --connect.server-name");
                anyhow::Ok((tls::connector(args)?, name.to_owned().try_into().with_context(bad)?))
            };
            let tls = target.secure.then(tls).transpose()?;
            anyhow::Ok(Self { tls, authorization: args.authorization()?, target, runtime })
        };
        Ok(build().map_err(|error| Invalid(format!("{error:#}")))?)
    }

    /// Each call connects anew, so a daemon that has restarted needs nothing more.
    pub fn snapshot(&self) -> Result<Snapshot> {
        let response = self.runtime.block_on(async { timeout(TIMEOUT, self.fetch()).await });
        let response = response.unwrap_or_else(|_| bail!("no answer in {TIMEOUT:?}"));
        response.and_then(|response| decode(&response, MAX_BODY_BYTES)).map_err(|error| {
            let scheme = if self.target.secure { "https" } else { "http" };
            // The peer chose some of these words.
            let why = explain(&error);
            anyhow!("cannot read {scheme}://{}: {}", self.target.address(), text::printable(&why))
        })
    }

    async fn fetch(&self) -> Result<Response<Bytes>> {
        let stream = timeout(CONNECT_TIMEOUT, TcpStream::connect(self.target.address())).await;
        let stream =
            stream.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into())).map_err(|error| {
                anyhow!("{error}: is `observer serve` running, with that --web.listen-address?")
            })?;
        stream.set_nodelay(true)?;
        match &self.tls {
            Some((tls, name)) => self.exchange(tls.connect(name.clone(), stream).await?).await,
            None => self.exchange(stream).await,
        }
    }

    async fn exchange(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
    ) -> Result<Response<Bytes>> {
        let mut request = Request::get(&self.target.path)
            .header(header::HOST, self.target.address())
            .header(header::USER_AGENT, concat!("observer/", env!("CARGO_PKG_VERSION")))
            .header(header::ACCEPT_ENCODING, "gzip");
        if let Some(authorization) = &self.authorization {
            request = request.header(header::AUTHORIZATION, authorization);
        }
        let request = request.body(Empty::<Bytes>::new())?;
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        // The connection ends once this has dropped `sender`.
        let ask = async move {
            let (head, mut body) = sender.send_request(request).await?.into_parts();
            // Not `collect`, which keeps each piece: a server can send them a byte at a time.
            let mut bytes = Vec::new();
            while let Some(piece) = body.frame().await {
                bytes.extend_from_slice(&piece?.into_data().unwrap_or_default());
                if bytes.len() > MAX_BODY_BYTES {
                    break;
                }
            }
            anyhow::Ok(Response::from_parts(head, Bytes::from(bytes)))
        };
        match tokio::join!(ask, connection) {
            (Err(_), Err(cause)) => Err(cause.into()),
            (response, _) => response,
        }
    }
}

fn decode(response: &Response<Bytes>, limit: usize) -> Result<Snapshot> {
    let (status, body) = (response.status(), &response.body()[..]);
    match status {
        StatusCode::OK => {}
        StatusCode::UNAUTHORIZED => bail!(
            "{status}: give --connect.user, and the right password in ${PASSWORD_VARIABLE} or \
             --connect.password-file"
        ),
        StatusCode::FORBIDDEN => bail!("{status}: give --connect.cert-file and --connect.key-file"),
        StatusCode::NOT_FOUND => bail!("{status}: is this an observer?"),
        _ => {
            let start = String::from_utf8_lossy(&body[..body.len().min(200)]);
            bail!("{status}: {}", start.lines().next().unwrap_or_default())
        }
    }
    let gzip = response.headers().get(header::CONTENT_ENCODING).is_some_and(|name| name == "gzip");
    let mut inflated = Vec::new();
    let json = if gzip && body.len() <= limit {
        let mut decoder = GzDecoder::new(body).take(limit as u64 + 1);
        decoder.read_to_end(&mut inflated).context("bad gzip")?;
        &inflated
    } else {
        body
    };
    size::check(json)?;
    let (shown, cure) = (ByteSize(limit as u64), size::CURE);
    ensure!(json.len() <= limit, "the answer is over the limit of {shown}: {cure}");
    // Every key has a default, so any object would do.
    let snapshot = serde_json::from_slice(json).ok().filter(|s: &Snapshot| s.started_ns != 0);
    snapshot.context("the answer is not a snapshot: is this an observer?")
}

fn explain(error: &anyhow::Error) -> String {
    let mut io_errors = error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>());
    match io_errors.find_map(|cause| cause.get_ref()?.downcast_ref()) {
        Some(cause) => format!("{cause}: {}", tls::cure(cause)),
        None => format!("{error:#}"),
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
            assert_eq!((target.secure, &*target.address()), (secure, address), "{text}");
            assert_eq!(target.path, format!("{base}{PATH}"), "{text}");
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
            decode(&response.body(encoder.finish().unwrap().into()).unwrap(), 1000)
        };
        assert_eq!(gzipped(br#"{"started_ns": 7}"#).unwrap().started_ns, 7);
        assert!(gzipped(b"{}").unwrap_err().to_string().contains("not a snapshot"));
        let bomb = gzipped(&[b' '; 1001]);
        assert!(bomb.unwrap_err().to_string().contains("over the limit of 1000 B"));
    }
}
