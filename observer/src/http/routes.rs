//! What each path answers.

use super::{Gate, history, page, turns::Turns};
use crate::{
    engine::{Freshness, Handle},
    export::{
        disclosure::Disclosure,
        metrics::{self, Fetch},
        scrapers::{Reader, Readers},
        wire,
    },
};
use anyhow::Result;
use axum::{
    Extension, Router,
    extract::{ConnectInfo, State},
    http::{HeaderMap, StatusCode, header},
    response::{Html, IntoResponse, Response},
    routing::get,
};
use std::{
    hash::{DefaultHasher, Hash, Hasher},
    net::SocketAddr,
    path::PathBuf,
    sync::{Arc, Mutex, OnceLock, PoisonError},
};

const HEALTHY: &str = "/-/healthy";
const READY: &str = "/-/ready";
/// Open to all, because a kubelet has no credentials. They say nothing about the host.
pub const PROBE_PATHS: [&str; 2] = [HEALTHY, READY];

pub struct Shared {
    /// Set once the probes are attached and the baselines are taken.
    pub engine: Arc<OnceLock<Handle>>,
    readers: Mutex<Readers>,
    rendering: Turns,
    pinging: Turns,
}

impl Shared {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            engine: Arc::default(),
            readers: Mutex::default(),
            rendering: Turns::new(),
            pinging: Turns::new(),
        })
    }

    /// Notes that `reader` fetches the snapshot of `time_ns`. Series that were born at the time
    /// returned, or later, are to be shown to it as 0.
    fn note_fetch(&self, engine: &Handle, reader: Reader, time_ns: u64) -> u64 {
        let mut readers = self.readers.lock().unwrap_or_else(PoisonError::into_inner);
        // Later than any change that is in the snapshot.
        let new_after_ns = readers.visit(reader, time_ns + 1);
        engine.note_fetches(readers.fetches());
        if engine.config().series.first_zero { new_after_ns } else { u64::MAX }
    }
}

/// `history_folder` is `None` with `--no-history`.
pub fn router(
    shared: Arc<Shared>,
    history_folder: Option<PathBuf>,
    serves_profiles: bool,
) -> Router {
    let history = history::router(shared.engine.clone(), history_folder, serves_profiles);
    Router::new()
        .route("/", get(Html(include_str!("landing.html"))))
        .route("/metrics", get(metrics))
        .route("/api/v1/snapshot", get(snapshot))
        .route(HEALTHY, get(healthy))
        .route(READY, get(ready))
        .fallback((StatusCode::NOT_FOUND, "no such page: see /\n"))
        .with_state(shared)
        .merge(history)
}

fn unavailable(why: impl std::fmt::Display) -> Response {
    (StatusCode::SERVICE_UNAVAILABLE, format!("{why}\n")).into_response()
}

const STARTING: &str = "starting: the probes are not attached yet";

async fn healthy(
    State(shared): State<Arc<Shared>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
) -> Response {
    let engine = shared.engine.get().cloned();
    let ping = move || engine.map_or(Ok(()), |engine| engine.ping());
    match shared.pinging.run(peer.ip(), ping).await.flatten() {
        Ok(()) => "healthy\n".into_response(),
        Err(_) => unavailable("accounting has stopped"),
    }
}

async fn ready(State(shared): State<Arc<Shared>>) -> Response {
    shared.engine.get().map_or_else(|| unavailable(STARTING), |_| "ready\n".into_response())
}

async fn metrics(
    State(shared): State<Arc<Shared>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    Extension(gate): Extension<Arc<Gate>>,
    headers: HeaderMap,
) -> Response {
    let reader =
        headers.get("x-prometheus-scrape-timeout-seconds").map_or(Reader::Other, |timeout| {
            let mut hasher = DefaultHasher::new();
            (peer.ip(), timeout, headers.get(header::USER_AGENT)).hash(&mut hasher);
            Reader::Scraper(hasher.finish())
        });
    let (gzip, state) = (page::accepts_gzip(&headers), shared.clone());
    let work = move |engine: Handle| {
        let snapshot = engine.snapshot(Freshness::Scrape)?;
        let new_after_ns = state.note_fetch(&engine, reader, snapshot.accounts.time_ns);
        let fetch = Fetch { new_after_ns, web_config_works: gate.works() };
        page::render(metrics::CONTENT_TYPE, gzip, |page| {
            Ok(metrics::render(&snapshot, fetch, page)?)
        })
    };
    respond(&shared, peer, reader, work).await
}

async fn snapshot(
    State(shared): State<Arc<Shared>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    headers: HeaderMap,
) -> Response {
    let gzip = page::accepts_gzip(&headers);
    let work = move |engine: Handle| {
        let snapshot = wire::Snapshot::new(
            &*engine.snapshot(Freshness::Live)?,
            Disclosure::of(&engine.config()),
        );
        page::render("application/json", gzip, |page| Ok(serde_json::to_writer(page, &snapshot)?))
    };
    respond(&shared, peer, Reader::Other, work).await
}

/// Pages are made one at a time, and clients take turns.
async fn respond(
    shared: &Shared,
    peer: SocketAddr,
    reader: Reader,
    work: impl FnOnce(Handle) -> Result<Response> + Send + 'static,
) -> Response {
    let Some(engine) = shared.engine.get().cloned() else { return unavailable(STARTING) };
    // A Prometheus does not queue behind other clients at its address, which may be a proxy's.
    let client = (peer.ip(), reader != Reader::Other);
    let page = shared.rendering.run(client, move || work(engine)).await.flatten();
    page.unwrap_or_else(|error| unavailable(format_args!("{error:#}")))
}
