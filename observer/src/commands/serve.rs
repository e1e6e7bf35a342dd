//! `observer serve`: the daemon.

use super::flags::Probing;
use crate::{
    engine::{self, Handle},
    host::capabilities::{self, Needs},
    http, profile,
};
use anyhow::{Context, Result};
use sd_notify::NotifyState;
use std::{path::PathBuf, sync::Arc, time::Duration};
use tokio::{
    signal::unix::{SignalKind, signal},
    task::spawn_blocking,
};

/// How often the engine is checked, unless systemd's watchdog wants it sooner.
const CHECK_PERIOD: Duration = Duration::from_secs(15);
/// How long shutdown waits for the last readings of processes that have just exited.
const STOP_PATIENCE: Duration = Duration::from_millis(300);

#[derive(clap::Args)]
pub struct Args {
    /// Where to serve HTTP; `:PORT` means every interface
    #[arg(long = "web.listen-address", value_name = "ADDRESS", default_value = "127.0.0.1:10091")]
    listen_address: String,
    /// TLS and basic auth, in the format of Prometheus's exporter-toolkit
    #[arg(long = "web.config.file", value_name = "FILE")]
    web_config: Option<PathBuf>,
    /// Ignore SIGUSR2, and give up the capabilities that only profiles need
    #[arg(long, conflicts_with = "profile")]
    no_profile: bool,
    /// Serve on-CPU profiles under /debug. SIGUSR2 takes one even without this
    #[arg(long)]
    profile: bool,
    #[command(flatten)]
    probing: Probing,
}

pub fn run(args: Args) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        // Longer than a scrape interval, so that a scrape does not start a thread.
        .thread_keep_alive(Duration::from_mins(5))
        .build()?;
    let result = runtime.block_on(serve(args));
    runtime.shutdown_background();
    result
}

async fn serve(args: Args) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut hangup = signal(SignalKind::hangup())?;
    let mut profile_signal = signal(SignalKind::user_defined2())?;
    let mut options = args.probing.engine_options(args.probing.host.load_config()?);
    options.log_requests = true;
    if !args.no_profile {
        options.probe.sample_ring_bytes = profile::ring_size(args.profile);
    }
    let (profiles, probe) = (profile::Daemon::new(&options.config.profile), options.probe.clone());

    let gate = http::Gate::open(args.web_config.as_deref())?;
    let scheme = if gate.policy().tls.is_some() { "https" } else { "http" };
    if args.web_config.is_some() && gate.policy().protections().is_empty() {
        tracing::warn!("the web config turns on neither TLS nor basic auth");
    }
    let listener = http::bind(&args.listen_address)?;
    let address = listener.local_addr()?;
    // After the bind, for a port below 1024, and before any thread is started.
    drop_capabilities(&options, !args.no_profile);
    let shared = http::Shared::new();
    let debug = profile::router(args.profile.then(|| profiles.clone()));
    http::server::spawn(listener, gate, http::router(shared.clone()).merge(debug))?;

    let engine = spawn_blocking(move || engine::start(options)).await??;
    profiles.attach(&engine, &probe);
    let engine = shared.engine.get_or_init(|| engine);
    tracing::info!("ready: metrics are at {scheme}://{address}/metrics");
    notify(NotifyState::Ready);

    let mut watchdog_us = 0;
    let watched = sd_notify::watchdog_enabled(false, &mut watchdog_us);
    let period = if watched {
        Duration::from_micros(watchdog_us / 3).min(CHECK_PERIOD)
    } else {
        CHECK_PERIOD
    };
    let mut checks = tokio::time::interval(period.max(Duration::from_millis(10)));
    loop {
        tokio::select! {
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            _ = hangup.recv() => reload(engine.clone(), args.probing.clone(), profiles.clone()).await,
            _ = profile_signal.recv() => match args.no_profile {
                true => tracing::warn!("ignoring SIGUSR2, because of --no-profile"),
                false => profiles.toggle(),
            },
            _ = checks.tick() => {
                let engine = engine.clone();
                spawn_blocking(move || engine.ping()).await??;
                notify(NotifyState::Watchdog);
            }
        }
    }
    notify(NotifyState::Stopping);
    profiles.stop();
    engine.stop(STOP_PATIENCE).context("flushing")?;
    tracing::info!("stopped");
    Ok(())
}

fn drop_capabilities(options: &engine::Options, profiles: bool) {
    match Needs::new(&options.config, &options.probe.paths.procfs, profiles).drop_the_rest() {
        Ok(kept) => tracing::debug!("keeping {}", capabilities::names(kept)),
        Err(error) => tracing::warn!("cannot drop the capabilities that are not needed: {error:#}"),
    }
}

/// Does nothing outside systemd.
fn notify(state: NotifyState) {
    let _ = sd_notify::notify(false, &[state]);
}

async fn reload(engine: Handle, probing: Probing, profiles: Arc<profile::Daemon>) {
    let reload = move || match probing.host.load_config() {
        Ok(config) => {
            let config = Arc::new(config);
            engine.reload(config.clone()).map(|()| profiles.configure(&config.profile))
        }
        // The request log must still be reopened: logrotate sends this signal too.
        Err(invalid) => engine.reject_reload().and(Err(invalid.into())),
    };
    match spawn_blocking(reload).await.map_err(anyhow::Error::from).flatten() {
        Ok(()) => tracing::info!("reloaded the config"),
        Err(error) => tracing::error!("keeping the old config: {error:#}"),
    }
}
