//! The `/debug` routes. Each blocks for the time that it is asked to profile.

use super::{
    daemon::Daemon,
    output::{Format, Rendered},
    profiler::{Busy, CAPTURES_MAX, Profiler, Settings},
};
use crate::{http, model::SampleFilter};
use axum::{
    Router,
    extract::{Query, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};
use std::{sync::Arc, time::Duration};
use tokio::{
    sync::Semaphore,
    task::spawn_blocking,
    time::{sleep, timeout},
};

/// As for a Go program.
const DEFAULT_DURATION: Duration = Duration::from_secs(30);
/// How often a request checks that its profile is still being taken.
const FAILURE_POLL: Duration = Duration::from_millis(500);

/// A helper that is slow to answer must not get all the threads that scrapes need too. So a
/// turn lasts as long as its thread, even if the client has hung up.
static TURNS: Semaphore = Semaphore::const_new(CAPTURES_MAX);

type Parameters = Query<Vec<(String, String)>>;

/// With no daemon, the routes only say how to turn them on.
pub fn router(daemon: Option<Arc<Daemon>>) -> Router {
    let route = |format| get(move |state, parameters| respond(state, parameters, format));
    Router::new()
        .route("/debug/pprof/profile", route(Format::Pprof))
        .route("/debug/flamegraph", route(Format::Flamegraph))
        .route("/debug/folded", route(Format::Folded))
        .with_state(daemon)
}

async fn respond(
    State(daemon): State<Option<Arc<Daemon>>>,
    Query(parameters): Parameters,
    format: Format,
) -> Response {
    let Some(daemon) = daemon else {
        return refuse(
            StatusCode::NOT_FOUND,
            "profiles are not served: start observer with --profile",
        );
    };
    let Some(profiler) = daemon.profiler.get().cloned() else {
        return refuse(
            StatusCode::SERVICE_UNAVAILABLE,
            "starting: the probes are not attached yet",
        );
    };
    let settings = daemon.settings();
    let (duration, filter, with_roots) = match parse(parameters, settings.max_duration) {
        Ok(request) => request,
        Err(message) => return refuse(StatusCode::BAD_REQUEST, &message),
    };
    // The other formats always have them.
    let output = (format, with_roots && format == Format::Pprof);
    match take(profiler, filter, duration, (&settings).into(), output).await {
        Ok(Rendered { gzip, .. }) => {
            let kind = match format {
                Format::Pprof => "application/octet-stream",
                Format::Flamegraph => "image/svg+xml",
                Format::Folded => "text/plain; charset=utf-8",
            };
            // The flamegraph's search and zoom are an inline script.
            let policy =
                "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'";
            let headers = [
                (header::CONTENT_TYPE, kind),
                (header::CONTENT_SECURITY_POLICY, policy),
                (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
                (header::CACHE_CONTROL, "no-store"),
            ];
            match format {
                Format::Pprof => (headers, gzip).into_response(),
                _ => (headers, http::inflating(gzip)).into_response(),
            }
        }
        Err(error) if error.is::<Busy>() => {
            refuse(StatusCode::TOO_MANY_REQUESTS, &error.to_string())
        }
        Err(error) => refuse(StatusCode::SERVICE_UNAVAILABLE, &format!("{error:#}")),
    }
}

async fn take(
    profiler: Arc<Profiler>,
    filter: SampleFilter,
    duration: Duration,
    settings: Settings,
    (format, with_roots): (Format, bool),
) -> anyhow::Result<Rendered> {
    let (starter, turn) = (profiler.clone(), TURNS.try_acquire().map_err(|_| Busy)?);
    let (capture, turn) = spawn_blocking(move || (starter.start(filter, settings), turn)).await?;
    let capture =
        capture.inspect_err(|error| profiler.log_once(&format!("cannot profile: {error:#}")))?;
    // If the client hangs up, the capture is dropped here.
    let failure = async {
        while !capture.has_failed() {
            sleep(FAILURE_POLL).await;
        }
    };
    let _ = timeout(duration, failure).await;
    spawn_blocking(move || {
        let (_turn, profile) = (turn, capture.finish(|| false)?);
        profile.notes.iter().for_each(|note| profiler.log_once(note));
        profile.render_with(format, with_roots)
    })
    .await?
}

fn parse(
    parameters: Vec<(String, String)>,
    limit: Duration,
) -> Result<(Duration, SampleFilter, bool), String> {
    let mut with_roots = false;
    let (mut duration, mut filter) = (DEFAULT_DURATION.min(limit), SampleFilter::default());
    for (name, value) in parameters {
        match name.as_str() {
            "seconds" => {
                let seconds = value.parse().ok().and_then(|s| Duration::try_from_secs_f64(s).ok());
                duration = seconds.filter(|d| !d.is_zero() && *d <= limit).ok_or_else(|| {
                    let limit = limit.as_secs_f64();
                    format!(
                        "seconds must be above 0 and at most {limit}, the config's max_duration"
                    )
                })?;
            }
            "service" | "service_name" => filter.service = Some(value),
            "cmd" => filter.cmd = Some(value),
            "subcmd" => filter.subcmd = Some(value),
            "roots" => {
                with_roots = match &*value.to_lowercase() {
                    "true" | "1" => true,
                    "false" | "0" => false,
                    _ => return Err("roots must be true or false".into()),
                };
            }
            // Scrapers send these to every pprof endpoint.
            "debug" | "gc" => {}
            _ => {
                return Err(format!(
                    "unknown parameter {name:?}: use seconds, service, cmd, subcmd or roots"
                ));
            }
        }
    }
    Ok((duration, filter, with_roots))
}

/// `go tool pprof` shows an error's text only when it comes like this.
fn refuse(status: StatusCode, message: &str) -> Response {
    let headers = [("x-go-pprof", "1"), ("x-content-type-options", "nosniff")];
    (status, headers, format!("{message}\n")).into_response()
}
