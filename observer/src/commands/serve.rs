//! `observer serve`: the daemon.

use super::{
    flags::{Probing, Sampling},
    past,
    reload::Reloader,
};
use crate::{
    config::Config,
    engine::{self, Handle},
    history::{Recorder, Watch, Writer},
    http, log,
    profile::{self, Profiler},
    source::capabilities::{self, Needs},
};
use anyhow::{Context, Result};
use sd_notify::NotifyState;
use std::{
    path::{Path, PathBuf},
    pin::pin,
    sync::Arc,
    time::Duration,
};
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
    /// Take no profiles at all, and give up the capabilities that only they need
    #[arg(long, conflicts_with = "profile")]
    no_profile: bool,
    /// Serve on-CPU profiles over HTTP. SIGUSR2 and incidents take them even without this
    #[arg(long)]
    profile: bool,
    /// Record no history, and serve none
    #[arg(long)]
    no_history: bool,
    /// Look for no incidents, so that history has only its regular intervals
    #[arg(long)]
    no_incidents: bool,
    #[command(flatten)]
    history: past::Folder,
    #[command(flatten)]
    probing: Probing,
    #[command(flatten)]
    sampling: Sampling,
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
    let hangups = signal(SignalKind::hangup())?;
    let mut profile_signal = signal(SignalKind::user_defined2())?;
    let mut options = args.probing.engine_options(args.probing.host.load_config()?);
    options.is_daemon = true;
    let history_folder = (!args.no_history).then(|| args.history.path());
    options.records = history_folder.is_some();
    if !args.no_profile {
        options.probe.sample_ring_bytes = profile::ring_size(args.profile);
    }
    let config = options.config.clone();
    warn_of_conflicts(&config, args.no_profile, args.no_history);
    let profiles = profile::Daemon::new(&config.profile);

    let gate = http::Gate::open(args.web_config.as_deref())?;
    let scheme = if gate.policy().tls.is_some() { "https" } else { "http" };
    if args.web_config.is_some() && gate.policy().protections().is_empty() {
        tracing::warn!("the web config turns on neither TLS nor basic auth");
    }
    let listener = http::bind(&args.listen_address)?;
    let address = listener.local_addr()?;
    // After the bind, for a port below 1024, and before any thread is started.
    drop_capabilities(&options, !args.no_profile, history_folder.as_deref());
    log::start_writing();
    // Not sooner: a handler would keep these signals from ending a start that a file has blocked.
    let mut stop = pin!(stop_signal()?);
    let shared = http::Shared::new();
    let debug = profile::router(args.profile.then(|| profiles.clone()));
    http::server::spawn(
        listener,
        gate,
        http::router(shared.clone(), history_folder.clone(), args.profile).merge(debug),
    )?;

    let engine = tokio::select! {
        started = spawn_blocking(move || engine::start(options)) => started??,
        () = &mut stop => return Ok(()),
    };
    profiles.attach(Profiler::new(&engine, args.sampling.reads(&args.probing)));
    let recorder = start_recording(&args, &engine, &profiles)?;
    let engine = shared.engine.get_or_init(|| engine);
    tracing::info!("ready: metrics are at {scheme}://{address}/metrics");
    notify(NotifyState::Ready);

    let reloader =
        Reloader::new(args.probing.host.clone(), config, engine.clone(), profiles.clone());
    let toggle_profiles = async {
        while profile_signal.recv().await.is_some() {
            match args.no_profile {
                true => tracing::warn!("ignoring SIGUSR2, because of --no-profile"),
                false => profiles.toggle(),
            }
        }
    };
    tokio::select! {
        () = stop => {}
        () = toggle_profiles => {}
        ended = reloader.follow(hangups) => ended?,
        ended = watch(engine) => ended?,
    }
    notify(NotifyState::Stopping);
    let engine = engine.clone();
    let flush = move || {
        profiles.stop();
        let (_, last) = engine.stop_recording(STOP_PATIENCE)?;
        if let Some(recorder) = recorder {
            recorder.finish(last);
        }
        anyhow::Ok(())
    };
    spawn_blocking(flush).await?.context("flushing")?;
    tracing::info!("stopped");
    Ok(())
}

/// Starts all that goes on with nobody asking: history, incidents and their profiles.
fn start_recording(
    args: &Args,
    engine: &Handle,
    profiles: &Arc<profile::Daemon>,
) -> Result<Option<Recorder>> {
    let writer =
        (!args.no_history).then(|| Writer::start(engine, &args.history.path())).transpose()?;
    if !args.no_profile {
        profiles.start_background(engine, writer.as_ref().map(Writer::sample_sink))?;
    }
    let watch = || {
        let profiles = profiles.clone();
        Watch::new(engine, Box::new(move || profiles.note_cpu_incident()))
    };
    writer
        .map(|writer| Recorder::start(engine, writer, (!args.no_incidents).then(watch)))
        .transpose()
}

/// What the flags make of no use in `config`.
fn warn_of_conflicts(config: &Config, no_profile: bool, no_history: bool) {
    if config.profile.continuous && no_profile {
        tracing::warn!(
            "ignoring continuous under [profile]: drop --no-profile, or in the chart set profile.enabled"
        );
    } else if config.profile.continuous && no_history && config.profile.push.is_none() {
        tracing::warn!(
            "ignoring continuous under [profile]: drop --no-history, or add [profile.push]"
        );
    }
}

fn stop_signal() -> Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// Feeds systemd's watchdog for as long as the engine is at work.
async fn watch(engine: &Handle) -> Result<()> {
    let mut watchdog_us = 0;
    let watched = sd_notify::watchdog_enabled(false, &mut watchdog_us);
    let period = if watched {
        Duration::from_micros(watchdog_us / 3).min(CHECK_PERIOD)
    } else {
        CHECK_PERIOD
    };
    let mut checks = tokio::time::interval(period.max(Duration::from_millis(10)));
    loop {
        checks.tick().await;
        let engine = engine.clone();
        let check = move || {
            // So that the request log learns of a change even if nobody scrapes.
            engine.waits();
            engine.ping()
        };
        spawn_blocking(check).await??;
        notify(NotifyState::Watchdog);
    }
}

fn drop_capabilities(options: &engine::Options, profiles: bool, history_folder: Option<&Path>) {
    let config = &options.config;
    let request_log = config.requests.as_ref().map(|requests| &*requests.output);
    let profile_folder = profiles.then_some(&*config.profile.directory);
    let procfs = &options.probe.paths.procfs;
    let reads_processes = config.details.is_some() || config.reads_titles();
    let needs = Needs::new(procfs, request_log, [profile_folder, history_folder], reads_processes);
    match needs.drop_the_rest() {
        Ok(kept) => tracing::debug!("keeping {}", capabilities::names(kept)),
        Err(error) => tracing::warn!("cannot drop the capabilities that are not needed: {error:#}"),
    }
}

/// Does nothing outside systemd.
fn notify(state: NotifyState) {
    let _ = sd_notify::notify(false, &[state]);
}
