//! A stand-in for Pyroscope. It has the messages of `api/push/v1/push.proto`, and refuses what
//! `pkg/validation` does with its default limits.

use observer_tests::Sandbox;
use prost::Message;
use rustls::{
    ServerConfig, ServerConnection, StreamOwned,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use std::{
    collections::BTreeMap,
    io::{self, BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::{Arc, Mutex},
    thread,
    time::{SystemTime, UNIX_EPOCH},
};

/// A profile that was taken.
#[derive(Clone, Debug)]
pub struct Pushed {
    /// Names are in lower case.
    pub headers: BTreeMap<String, String>,
    pub labels: BTreeMap<String, String>,
    /// Outermost first, each with its CPU time in seconds.
    pub stacks: Vec<(Vec<String>, f64)>,
}

#[derive(Clone, Copy, Default)]
pub enum Mood {
    #[default]
    Working,
    Refusing(u16),
    /// It reads a request, and never answers.
    Hung,
}

#[derive(Default)]
pub struct State {
    pub mood: Mood,
    pub requests: usize,
    pub pushed: Vec<Pushed>,
    /// Why requests were invalid.
    pub faults: Vec<String>,
}

pub struct Pyroscope {
    pub url: String,
    pub state: Arc<Mutex<State>>,
}

impl Pyroscope {
    /// With a sandbox, it has TLS, by that one's `server.crt`.
    pub fn start(certificates: Option<&Sandbox>) -> Self {
        let tls = certificates.map(|sandbox| {
            let chain = vec![CertificateDer::from_pem_file(sandbox.path("server.crt")).unwrap()];
            let key = PrivateKeyDer::from_pem_file(sandbox.path("server.key")).unwrap();
            #[expect(deprecated, reason = "as in the observer, ring is quicker to build")]
            let provider = Arc::new(rustls::crypto::ring::default_provider());
            let config =
                ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
            Arc::new(config.unwrap().with_no_client_auth().with_single_cert(chain, key).unwrap())
        });
        let (listener, state) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::default());
        let url = format!(
            "http{}://{}",
            if tls.is_some() { "s" } else { "" },
            listener.local_addr().unwrap()
        );
        let shared = Arc::clone(&state);
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let (tls, state) = (tls.clone(), Arc::clone(&shared));
                thread::spawn(move || match tls {
                    Some(tls) => {
                        serve(StreamOwned::new(ServerConnection::new(tls).unwrap(), socket), &state)
                    }
                    None => serve(socket, &state),
                });
            }
        });
        Self { url, state }
    }
}

fn serve(stream: impl Read + Write, state: &Mutex<State>) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            if stream.read_until(b'\n', &mut head)? == 0 {
                return Ok(());
            }
        }
        let mut headers = [httparse::EMPTY_HEADER; 32];
        let mut request = httparse::Request::new(&mut headers);
        request.parse(&head).unwrap();
        let pair = |it: &httparse::Header| {
            (it.name.to_lowercase(), String::from_utf8_lossy(it.value).into())
        };
        let headers: BTreeMap<String, String> = request.headers.iter().map(pair).collect();
        let mut body = vec![0; headers["content-length"].parse().unwrap()];
        stream.read_exact(&mut body)?;

        let mut state = state.lock().unwrap();
        state.requests += 1;
        let is_push =
            (request.method, request.path) == (Some("POST"), Some("/push.v1.PusherService/Push"));
        let status = match (state.mood, validate(&headers, &body)) {
            (Mood::Hung, _) => continue,
            (Mood::Refusing(status), _) => status,
            _ if !is_push => 404,
            _ if headers["content-type"] != "application/proto" => 415,
            (_, Ok(pushed)) => {
                state.pushed.extend(pushed);
                200
            }
            (_, Err(fault)) => {
                state.faults.push(fault);
                400
            }
        };
        // As a proxy's error page may.
        let echo = headers.get("authorization").filter(|_| status != 200).map_or("", |it| it);
        write!(
            stream.get_mut(),
            "HTTP/1.1 {status} \r\nContent-Length: {}\r\n\r\n{echo}",
            echo.len()
        )?;
        stream.get_mut().flush()?;
    }
}

fn validate(headers: &BTreeMap<String, String>, body: &[u8]) -> Result<Vec<Pushed>, String> {
    let (mut pushed, mut burst_bytes) = (Vec::new(), 0);
    let require = |holds: bool, what: &str| if holds { Ok(()) } else { Err(what.to_owned()) };
    for series in PushRequest::decode(body).map_err(|error| error.to_string())?.series {
        let labels: BTreeMap<_, _> =
            series.labels.iter().map(|it| (it.name.clone(), it.value.clone())).collect();
        let has = |name: &str| labels.get(name).is_some_and(|value| !value.is_empty());
        require(has("__name__") && has("service_name"), "a name and a service")?;
        require(labels.len() == series.labels.len() && labels.len() <= 30, "30 different labels")?;
        require(labels.values().all(|value| value.len() <= 2048), "short labels")?;
        for sample in series.samples {
            let mut bytes = Vec::new();
            let mut unpacker = flate2::read::GzDecoder::new(&sample.raw_profile[..]);
            burst_bytes += unpacker.read_to_end(&mut bytes).map_err(|error| error.to_string())?;
            require(burst_bytes <= 2 << 20, "the burst of the rate limit")?;
            let profile = Profile::decode(&bytes[..]).map_err(|error| error.to_string())?;
            let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64();
            require(
                (-600.0..3600.0).contains(&(now - profile.time_nanos as f64 / 1e9)),
                "a recent time",
            )?;
            require(
                profile.sample.len() <= 16_000 && profile.string_table[0].is_empty(),
                "a sound profile",
            )?;
            require(
                profile.sample.iter().all(|it| it.value.len() == profile.sample_type.len()),
                "all values",
            )?;
            // Pyroscope would accept them, but make more series of them.
            require(profile.sample.iter().all(|it| it.label.is_empty()), "one series")?;
            let stacks = profile.stacks().ok_or("an id that leads nowhere")?;
            pushed.push(Pushed { headers: headers.clone(), labels: labels.clone(), stacks });
        }
    }
    Ok(pushed)
}

impl Profile {
    fn stacks(&self) -> Option<Vec<(Vec<String>, f64)>> {
        let name = |id: &u64| {
            let function_id =
                self.location.iter().find(|it| it.id == *id)?.line.first()?.function_id;
            let function = self.function.iter().find(|it| it.id == function_id)?;
            self.string_table.get(function.name as usize).cloned()
        };
        let stack = |sample: &Sample| {
            let names = sample.location_id.iter().rev().map(name).collect::<Option<_>>()?;
            Some((names, *sample.value.last()? as f64 / 1e9))
        };
        self.sample.iter().map(stack).collect()
    }
}

/// Declares messages, with only the fields that are checked.
macro_rules! messages {
    ($($name:ident { $(#[$kind:meta] $field:ident: $type:ty,)* })*) => {
        $(#[derive(Message)] struct $name { $(#[$kind] $field: $type,)* })*
    };
}

messages! {
    PushRequest { #[prost(message, repeated, tag = "1")] series: Vec<RawProfileSeries>, }
    RawProfileSeries {
        #[prost(message, repeated, tag = "1")] labels: Vec<LabelPair>,
        #[prost(message, repeated, tag = "2")] samples: Vec<RawSample>,
    }
    LabelPair { #[prost(string, tag = "1")] name: String, #[prost(string, tag = "2")] value: String, }
    RawSample { #[prost(bytes = "vec", tag = "1")] raw_profile: Vec<u8>, }
    Profile {
        #[prost(message, repeated, tag = "1")] sample_type: Vec<()>,
        #[prost(message, repeated, tag = "2")] sample: Vec<Sample>,
        #[prost(message, repeated, tag = "4")] location: Vec<Location>,
        #[prost(message, repeated, tag = "5")] function: Vec<Function>,
        #[prost(string, repeated, tag = "6")] string_table: Vec<String>,
        #[prost(int64, tag = "9")] time_nanos: i64,
    }
    Sample {
        #[prost(uint64, repeated, tag = "1")] location_id: Vec<u64>,
        #[prost(int64, repeated, tag = "2")] value: Vec<i64>,
        #[prost(message, repeated, tag = "3")] label: Vec<()>,
    }
    Location { #[prost(uint64, tag = "1")] id: u64, #[prost(message, repeated, tag = "4")] line: Vec<Line>, }
    Line { #[prost(uint64, tag = "1")] function_id: u64, }
    Function { #[prost(uint64, tag = "1")] id: u64, #[prost(int64, tag = "2")] name: i64, }
}
