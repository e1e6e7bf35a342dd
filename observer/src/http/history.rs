//! What the paths of history answer. They have a turn of their own, so no scrape waits for them.

use super::{page, turns::Turns};
use crate::{
    engine::Handle,
    export::{
        disclosure::Disclosure,
        wire::history::{self as wire, Versioned},
    },
    history::{Archive, Reader},
    model::{SampleFilter, Seek, ServiceFilter, Snapshot, Span},
};
use anyhow::{Context, Result, ensure};
use axum::{
    Router,
    extract::{ConnectInfo, FromRequestParts, Query},
    http::{StatusCode, request::Parts},
    response::{IntoResponse, Response},
    routing::get,
};
use serde::{Deserialize, Serialize};
use std::{
    net::{IpAddr, SocketAddr},
    path::PathBuf,
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

/// With its wait for a turn. Our own client gives up after 10 s.
const MAX_TIME: Duration = Duration::from_secs(8);

pub struct Shared {
    engine: Arc<OnceLock<Handle>>,
    /// `None` with `--no-history`.
    folder: Option<PathBuf>,
    serves_profiles: bool,
    querying: Turns,
    tailing: Turns,
}

pub fn router(
    engine: Arc<OnceLock<Handle>>,
    folder: Option<PathBuf>,
    serves_profiles: bool,
) -> Router {
    Router::new()
        .route("/api/v1/history/window", get(window))
        .route("/api/v1/history/interval", get(interval))
        .route("/api/v1/history/exits", get(exits))
        .route("/api/v1/history/incidents", get(incidents))
        .route("/api/v1/history/samples", get(samples))
        .route("/api/v1/exits", get(tail))
        .with_state(Arc::new(Shared {
            engine,
            folder,
            serves_profiles,
            querying: Turns::new(),
            tailing: Turns::new(),
        }))
}

/// One request, to a daemon that is ready.
struct Asking {
    shared: Arc<Shared>,
    engine: Handle,
    peer: IpAddr,
    gzip: bool,
}

impl FromRequestParts<Arc<Shared>> for Asking {
    type Rejection = (StatusCode, &'static str);

    async fn from_request_parts(
        parts: &mut Parts,
        shared: &Arc<Shared>,
    ) -> Result<Self, Self::Rejection> {
        let peer = parts.extensions.get::<ConnectInfo<SocketAddr>>().map(|peer| peer.ip());
        let Some((engine, peer)) = shared.engine.get().cloned().zip(peer) else {
            return Err((
                StatusCode::SERVICE_UNAVAILABLE,
                "starting: the probes are not attached yet\n",
            ));
        };
        Ok(Self { shared: shared.clone(), engine, peer, gzip: page::accepts_gzip(&parts.headers) })
    }
}

impl Asking {
    async fn answer<T: Serialize>(
        &self,
        turns: &Turns,
        work: impl FnOnce(&Disclosure) -> Result<T> + Send + 'static,
    ) -> Response {
        let (disclosure, gzip) = (Disclosure::of(&self.engine.config()), self.gzip);
        let render = move || {
            let answer = Versioned { version: Snapshot::VERSION, answer: work(&disclosure)? };
            page::render("application/json", gzip, |page| Ok(serde_json::to_writer(page, &answer)?))
        };
        // Work that a disk holds up keeps its turn, so no more threads follow it there.
        match tokio::time::timeout(MAX_TIME + Duration::from_secs(1), turns.run(self.peer, render))
            .await
        {
            Ok(page) => page.flatten().unwrap_or_else(|error| {
                (StatusCode::UNPROCESSABLE_ENTITY, format!("{error:#}\n")).into_response()
            }),
            Err(_) => (
                StatusCode::SERVICE_UNAVAILABLE,
                "the disk does not answer, or is busy: try again\n",
            )
                .into_response(),
        }
    }

    async fn query<T: Serialize>(
        &self,
        work: impl FnOnce(Reader, &Disclosure) -> Result<T> + Send + 'static,
    ) -> Response {
        let reader = self
            .shared
            .folder
            .as_ref()
            .map(|folder| Reader::new(folder, Some(Instant::now() + MAX_TIME)));
        self.answer(&self.shared.querying, move |disclosure| {
            work(
                reader.context("this daemon keeps no history: start it without --no-history")?,
                disclosure,
            )
        })
        .await
    }
}

#[derive(Deserialize)]
struct WindowQuery {
    since_ns: u64,
    until_ns: u64,
    service: Option<String>,
}

async fn window(
    asking: Asking,
    Query(WindowQuery { since_ns, until_ns, service }): Query<WindowQuery>,
) -> Response {
    let (span, filter) = (Span { since_ns, until_ns }, ServiceFilter(service));
    asking
        .query(move |reader, disclosure| {
            Ok(wire::Window::new(reader.window(span, &filter)?, disclosure))
        })
        .await
}

#[derive(Deserialize)]
struct IntervalQuery {
    seek: Seek,
    time_ns: u64,
}

async fn interval(
    asking: Asking,
    Query(IntervalQuery { seek, time_ns }): Query<IntervalQuery>,
) -> Response {
    asking
        .query(move |reader, disclosure| {
            Ok(reader.interval(seek, time_ns)?.map(|it| wire::Period::new(it, disclosure)))
        })
        .await
}

#[derive(Deserialize)]
struct ExitsQuery {
    since_ns: u64,
    until_ns: u64,
    file: Option<u64>,
    key: Option<u64>,
}

async fn exits(
    asking: Asking,
    Query(ExitsQuery { since_ns, until_ns, file, key }): Query<ExitsQuery>,
) -> Response {
    let span = Span { since_ns, until_ns };
    asking
        .query(move |reader, disclosure| {
            Ok(wire::ExitsPage::new(reader.exits(span, file.zip(key))?, disclosure))
        })
        .await
}

async fn incidents(asking: Asking) -> Response {
    asking.query(|reader, disclosure| Ok(disclosure.incidents(reader.incidents()?))).await
}

async fn samples(
    asking: Asking,
    Query(span): Query<Span>,
    Query(filter): Query<SampleFilter>,
) -> Response {
    let is_served = asking.shared.serves_profiles;
    let read = move |reader: Reader, _: &Disclosure| {
        ensure!(is_served, "profiles are not served: start observer with --profile");
        reader.samples(span, &filter)
    };
    asking.query(read).await
}

#[derive(Deserialize)]
struct TailQuery {
    seen: Option<u64>,
}

async fn tail(asking: Asking, Query(TailQuery { seen }): Query<TailQuery>) -> Response {
    let engine = asking.engine.clone();
    asking
        .answer(&asking.shared.tailing, move |disclosure| {
            Ok(wire::Tail::new(engine.tail(seen)?, disclosure))
        })
        .await
}
