//! What each path answers.

use super::{
    Gate,
    page::{self, Output},
    turns::Turns,
};
use crate::{
    engine::{Handle, View},
    ledger::Reader,
    metrics,
    snapshot::Snapshot,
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
    sync::{Arc, OnceLock},
};

const HEALTHY: &str = "/-/healthy";
const READY: &str = "/-/ready";
/// Open to all, because a kubelet has no credentials. They say nothing about the host.
pub const PROBE_PATHS: [&str; 2] = [HEALTHY, READY];

pub struct Shared {
    /// Set once the probes are attached and the baselines are taken.
    pub engine: OnceLock<Handle>,
    rendering: Turns,
    pinging: Turns,
}

impl Shared {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { engine: OnceLock::new(), rendering: Turns::new(), pinging: Turns::new() })
    }
}

pub fn router(shared: Arc<Shared>) -> Router {
    Router::new()
        .route("/", get(Html(include_str!("landing.html"))))
        .route("/metrics", get(metrics))
        .route("/api/v1/snapshot", get(snapshot))
        .route(HEALTHY, get(healthy))
        .route(READY, get(ready))
        .fallback((StatusCode::NOT_FOUND, "no such page: see /\n"))
        .with_state(shared)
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
    let render = move |mut snapshot: Snapshot, output: &mut Output| {
        snapshot.collectors.extend(gate.works().map(|works| ("web_config".into(), works)));
        Ok(metrics::render(&snapshot, output)?)
    };
    respond(&shared, View::Metrics(reader), peer, &headers, metrics::CONTENT_TYPE, render).await
}

async fn snapshot(
    State(shared): State<Arc<Shared>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    headers: HeaderMap,
) -> Response {
    let view = View::Live { all_fields: false };
    let render = |snapshot, output: &mut Output| Ok(serde_json::to_writer(output, &snapshot)?);
    respond(&shared, view, peer, &headers, "application/json", render).await
}

async fn respond(
    shared: &Shared,
    view: View,
    peer: SocketAddr,
    headers: &HeaderMap,
    kind: &'static str,
    render: impl FnOnce(Snapshot, &mut Output) -> Result<()> + Send + 'static,
) -> Response {
    let Some(engine) = shared.engine.get().cloned() else { return unavailable(STARTING) };
    let gzip = page::accepts_gzip(headers);
    let work = move || {
        let snapshot = engine.snapshot(view)?;
        page::render(kind, gzip, |output| render(snapshot, output))
    };
    // A Prometheus does not queue behind other clients at its address, which may be a proxy's.
    let client = (peer.ip(), matches!(view, View::Metrics(Reader::Scraper(_))));
    let page = shared.rendering.run(client, work).await.flatten();
    page.unwrap_or_else(|error| unavailable(format_args!("{error:#}")))
}
