//! A capture that a signal starts, and that leaves files behind.

use super::{
    output::{Format, draft_in, publish},
    profiler::{Finished, Profiler},
};
use crate::{config, model::SampleFilter};
use anyhow::{Context, Result};
use std::{
    cell::Cell,
    collections::BTreeSet,
    fs::{self, DirBuilder},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::{
        Arc,
        mpsc::{self, Receiver, Sender},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

const PREFIX: &str = "profile-";
/// How often the size of a capture is looked at.
const POLL: Duration = Duration::from_millis(200);

pub struct Recording {
    /// Takes the cause of a stop. It is closed once sampling has ended.
    stops: Sender<&'static str>,
    is_stopping: Cell<bool>,
    thread: JoinHandle<()>,
}

impl Recording {
    /// Failures are logged: nobody is waiting for an answer.
    pub fn start(profiler: Arc<Profiler>, settings: config::Profile) -> Option<Self> {
        let complain = |error| tracing::error!("cannot profile, but accounting goes on: {error:#}");
        let (stops, causes) = mpsc::channel();
        let work = move || record(&profiler, &settings, causes).unwrap_or_else(complain);
        let thread = thread::Builder::new().name("recording".into()).spawn(work);
        let thread = thread.map_err(|error| complain(error.into())).ok()?;
        Some(Self { stops, is_stopping: Cell::new(false), thread })
    }

    /// Says whether it was still sampling.
    pub fn stop(&self, cause: &'static str) -> bool {
        !self.is_stopping.replace(true) && self.stops.send(cause).is_ok()
    }

    pub fn is_over(&self) -> bool {
        self.thread.is_finished()
    }
}

fn record(
    profiler: &Arc<Profiler>,
    settings: &config::Profile,
    causes: Receiver<&'static str>,
) -> Result<()> {
    let folder = &settings.directory;
    // Fail now, and not when the moment that was to be caught has passed.
    let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
    made.with_context(|| format!("cannot make {}", folder.display()))
        .and_then(|()| draft_in(folder))
        .context("set `directory` under [profile] to a folder that can be written")?;
    let capture = profiler.start(SampleFilter::default(), settings.into())?;
    let limit = humantime::format_duration(settings.max_duration);
    tracing::info!("profile started: send SIGUSR2 again to stop it, or it stops after {limit}");

    let started = Instant::now();
    let cause = loop {
        let left = settings.max_duration.saturating_sub(started.elapsed());
        match causes.recv_timeout(left.min(POLL)) {
            Ok(cause) => break cause,
            _ if capture.has_failed() => break "a failure",
            _ if capture.is_full() => break "max_size",
            _ if left <= POLL => break "max_duration",
            _ => {}
        }
    };
    drop(causes);
    let profile = capture.finish(|| false)?;
    profile.notes.iter().for_each(|note| tracing::warn!("{note}"));
    let stem = write(&profile, folder)?;
    prune(folder, settings.max_profiles)?;
    let (samples, stem) = (profile.ticks, stem.display());
    tracing::info!(
        "profile stopped by {cause}: wrote {samples} samples to {stem}.{{svg,pb.gz,folded}}"
    );
    Ok(())
}

/// Returns the path of the files, less their extensions.
fn write(profile: &Finished, folder: &Path) -> Result<PathBuf> {
    let time = humantime::format_rfc3339_millis(profile.started).to_string();
    let stem = format!("{PREFIX}{}", time.replace(['-', ':', '.'], ""));
    for format in Format::ALL {
        let path = folder.join(format!("{stem}{}", format.extension()));
        publish(draft_in(folder)?, &profile.render(format)?, &path)?;
    }
    Ok(folder.join(stem))
}

/// Removes all but the newest `keep` profiles, and never a file that is not named as ours are.
fn prune(folder: &Path, keep: usize) -> Result<()> {
    let stem_of = |name: &str| {
        let stem = name.strip_suffix(Format::of(name.as_ref())?.extension())?;
        let time = stem.strip_prefix(PREFIX)?.replace(|c: char| c.is_ascii_digit(), "0");
        (time == "00000000T000000000Z").then(|| stem.to_owned())
    };
    let entries = fs::read_dir(folder).with_context(|| format!("reading {}", folder.display()))?;
    let stems: BTreeSet<_> =
        entries.filter_map(|e| stem_of(e.ok()?.file_name().to_str()?)).collect();
    for stem in stems.iter().rev().skip(keep) {
        for format in Format::ALL {
            // The operator may have taken some of a profile's files away.
            let _ = fs::remove_file(folder.join(format!("{stem}{}", format.extension())));
        }
    }
    Ok(())
}
