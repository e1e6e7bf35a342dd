//! The thread that sends requests to the store, from a bounded queue.

use super::message::Request;
use crate::{
    config,
    engine::Handle,
    http::{
        agent::{self, Tls},
        client,
    },
    text,
};
use anyhow::{Context, Result};
use std::{
    collections::VecDeque,
    io::Read,
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    thread,
    time::{Duration, Instant},
};
use ureq::{
    Agent,
    http::{StatusCode, Uri, header},
};

const PATH: &str = "/push.v1.PusherService/Push";
const TIMEOUT: Duration = Duration::from_secs(10);
/// Past either, the oldest is dropped. Pyroscope refuses what is an hour old.
const MAX_QUEUED_BYTES: usize = 8 << 20;
const MAX_AGE: Duration = Duration::from_mins(50);
/// After a failure it waits this long at first, and twice as long each time.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_mins(1);
const LINGER: Duration = Duration::from_secs(2);
/// Of an answer. It is cut after secrets have been taken out, so that no part of one is left.
const READ_BYTES: u64 = 16 << 10;
const QUOTED_CHARS: usize = 300;
const COLLECTOR: &str = "profile_push";
const LOSS: &str = "profile_push_dropped";

struct State {
    /// `None` once the thread is to end.
    store: Option<config::Push>,
    /// Each with when it was queued. The first stays until the store has answered.
    queue: VecDeque<(Arc<Request>, Instant)>,
    works: bool,
    /// What was logged of the failures in a row: whether profiles were dropped, or wait.
    logged: [bool; 2],
}

struct Shared {
    engine: Handle,
    state: Mutex<State>,
    changed: Condvar,
}

/// The thread ends once this is dropped, and what is queued is lost.
pub struct Sender(Arc<Shared>);

impl Sender {
    pub fn start(engine: &Handle, store: &config::Push) -> Option<Self> {
        let state = State {
            store: Some(store.clone()),
            queue: VecDeque::new(),
            works: true,
            logged: [false; 2],
        };
        let shared = Arc::new(Shared {
            engine: engine.clone(),
            state: state.into(),
            changed: Condvar::new(),
        });
        let sender = Self(shared.clone());
        thread::Builder::new().name("push".into()).spawn(move || shared.work()).ok()?;
        engine.tally().set_works(COLLECTOR, true);
        engine.tally().count_lost(LOSS, 0);
        Some(sender)
    }

    pub fn redirect(&self, store: &config::Push) {
        self.0.state().store = Some(store.clone());
        self.0.changed.notify_all();
    }

    pub fn queue(&self, request: Request) {
        let queue = &mut self.0.state().queue;
        queue.push_back((request.into(), Instant::now()));
        let mut bytes: usize = queue.iter().map(|(request, _)| request.body.len()).sum();
        while let Some((oldest, _)) =
            queue.pop_front_if(|(_, at)| bytes > MAX_QUEUED_BYTES || at.elapsed() > MAX_AGE)
        {
            bytes -= oldest.body.len();
            self.0.engine.tally().count_lost(LOSS, oldest.profiles);
        }
        self.0.changed.notify_all();
    }

    /// Waits a moment for the queue to empty, unless the store is failing.
    pub fn linger(&self) {
        let is_sending = |state: &mut State| state.works && !state.queue.is_empty();
        drop(self.0.changed.wait_timeout_while(self.0.state(), LINGER, is_sending));
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        let mut state = self.0.state();
        let unsent = state.queue.drain(..).map(|(request, _)| request.profiles).sum();
        state.store = None;
        if unsent > 0 {
            tracing::warn!("{unsent} profiles that were waiting for the store are dropped");
        }
        self.0.engine.tally().count_lost(LOSS, unsent);
        self.0.engine.tally().health.collectors.remove(COLLECTOR);
        self.0.changed.notify_all();
    }
}

/// Why a request was not taken.
struct Failure {
    why: String,
    /// It would fail again.
    is_final: bool,
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `None` once the thread is to end.
    fn next(&self) -> Option<(config::Push, Arc<Request>)> {
        let is_idle = |state: &mut State| state.store.is_some() && state.queue.is_empty();
        let state = self.changed.wait_while(self.state(), is_idle).ok()?;
        Some((state.store.clone()?, state.queue.front()?.0.clone()))
    }

    fn work(&self) {
        let (mut pause, mut connection) = (Duration::ZERO, None);
        while let Some((store, request)) = self.next() {
            let result = send(&mut connection, &store, &request.body);
            let mut state = self.state();
            if state.store.is_none() {
                return;
            }
            let is_done = result.as_ref().err().is_none_or(|failure| failure.is_final);
            // If it is no longer first, it was dropped while it was on its way.
            if state
                .queue
                .pop_front_if(|(first, _)| is_done && Arc::ptr_eq(first, &request))
                .is_some()
            {
                match result {
                    Ok(()) => self.engine.profile_counts().pushed += request.profiles,
                    Err(_) => _ = self.engine.tally().count_lost(LOSS, request.profiles),
                }
            }
            self.note(&mut state, &store, &result);
            pause = if is_done {
                Duration::ZERO
            } else {
                (2 * pause).clamp(FIRST_PAUSE, LONGEST_PAUSE)
            };
            // The hosts of a fleet all push at the same moment, and must not all retry at one.
            let spread = f64::from(std::process::id() % 64) / 256.0;
            let is_unchanged = |state: &mut State| state.store.as_ref() == Some(&store);
            drop(self.changed.wait_timeout_while(state, pause.mul_f64(1.0 + spread), is_unchanged));
        }
    }

    /// Of the failures in a row, only the first that drops profiles and the first that does not are logged.
    fn note(&self, state: &mut State, store: &config::Push, result: &Result<(), Failure>) {
        match (std::mem::replace(&mut state.works, result.is_ok()), result) {
            (_, Err(Failure { why, is_final })) => {
                if !std::mem::replace(&mut state.logged[usize::from(*is_final)], true) {
                    let (url, why) = (&store.url.0, text::printable(why));
                    tracing::error!("cannot push profiles to {url}: {why}");
                }
            }
            (false, Ok(())) => {
                state.logged = [false; 2];
                tracing::info!("profiles are being pushed again");
            }
            (true, Ok(())) => {}
        }
        self.engine.tally().set_works(COLLECTOR, state.works);
        self.changed.notify_all();
    }
}

fn connect(store: &config::Push) -> Result<Agent> {
    let uri: Uri = store.url.0.parse()?;
    let tls = || {
        let files = [&store.ca_file, &store.cert_file, &store.key_file];
        let name = uri.host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        let config = client::tls::config(files, ["ca_file", "cert_file", "key_file"])?;
        anyhow::Ok(Tls::new(config, name.try_into().context("the URL has no host's name")?))
    };
    let tls = (uri.scheme_str() == Some("https")).then(tls).transpose()?.unwrap_or_default();
    // A redirect would take the password elsewhere.
    let config = Agent::config_builder().max_redirects(0).http_status_as_error(false);
    Ok(agent::new(config.timeout_global(Some(TIMEOUT)), tls))
}

/// `connection` is kept for as long as it works, so that a renewed certificate is read after it fails.
fn send(
    connection: &mut Option<(config::Push, Agent)>,
    store: &config::Push,
    body: &[u8],
) -> Result<(), Failure> {
    let known = connection.take().filter(|(known, _)| known == store);
    let post = || {
        let agent = known.map_or_else(|| connect(store), |(_, agent)| Ok(agent))?;
        let mut request = (agent.post(store.url.0.trim_end_matches(PATH).to_owned() + PATH))
            .header(header::CONTENT_TYPE, "application/proto")
            .header("Connect-Protocol-Version", "1");
        let mut secrets = Vec::new();
        if let Some((user, file)) = store.user.as_ref().zip(store.password_file.as_ref()) {
            let password = client::read_password(file)?;
            let credentials = client::basic_auth(user, &password);
            request = request.header(header::AUTHORIZATION, &credentials);
            secrets = vec![
                credentials.trim_start_matches("Basic ").to_owned(),
                String::from_utf8_lossy(&password).into(),
            ];
        }
        if let Some(tenant) = &store.tenant {
            request = request.header("X-Scope-OrgID", &tenant.0);
        }
        let ((head, answer), mut start) = (request.send(body)?.into_parts(), Vec::new());
        let _ = answer.into_reader().take(READ_BYTES).read_to_end(&mut start);
        let place = head.headers.get(header::LOCATION).map_or(&[][..], |it| it.as_bytes());
        // A proxy's error page may repeat the request.
        let start = String::from_utf8_lossy(&[place, b" ", &start].concat()).into_owned();
        let start = secrets
            .iter()
            .filter(|it| !it.is_empty())
            .fold(start, |text, it| text.replace(it, "***"));
        anyhow::Ok((agent, head.status, String::from_iter(start.trim().chars().take(QUOTED_CHARS))))
    };
    let (agent, status, start) = post().map_err(|error| {
        let why = match error.downcast_ref() {
            Some(ureq::Error::Timeout(_)) => format!("no answer in {} s", TIMEOUT.as_secs()),
            _ => format!("{error:#}"),
        };
        Failure {
            why: why + ". Check [profile.push] and the store; they wait meanwhile",
            is_final: false,
        }
    })?;
    if status.is_success() {
        *connection = Some((store.clone(), agent));
        return Ok(());
    }
    let (cure, is_final) = match status {
        StatusCode::BAD_REQUEST
        | StatusCode::PAYLOAD_TOO_LARGE
        | StatusCode::UNPROCESSABLE_ENTITY => {
            ("They are dropped: check the store's limits, and this host's clock", true)
        }
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
            ("Check user, password_file and tenant", false)
        }
        StatusCode::TOO_MANY_REQUESTS => ("Raise the store's limits", false),
        _ if status.is_server_error() => ("They wait for the store", false),
        _ => ("Check url", false),
    };
    Err(Failure { why: format!("{status}: {start}. {cure}"), is_final })
}
