//! What SIGHUP does in the daemon. Neither accounting, HTTP nor shutdown waits for its files.

use super::flags::Host;
use crate::{
    config::Config,
    engine::{Handle, Reload},
    export::requests::Output,
    profile,
    source::file_worker::FileWorker,
};
use anyhow::{Context, Result, ensure};
use std::{fs, os::unix::fs::FileTypeExt, sync::Arc, time::Duration};
use tokio::{signal::unix::Signal, task::spawn_blocking};

const FILE_PATIENCE: Duration = Duration::from_secs(3);

pub struct Reloader {
    host: Host,
    /// The one in force.
    config: Arc<Config>,
    engine: Handle,
    profiles: Arc<profile::Daemon>,
    files: FileWorker<()>,
}

impl Reloader {
    pub fn new(
        host: Host,
        config: Arc<Config>,
        engine: Handle,
        profiles: Arc<profile::Daemon>,
    ) -> Self {
        Self { host, config, engine, profiles, files: FileWorker::new(FILE_PATIENCE) }
    }

    /// Signals that come during a reload cause one more.
    pub async fn follow(mut self, mut hangups: Signal) -> Result<()> {
        while hangups.recv().await.is_some() {
            self = spawn_blocking(move || {
                match self.reload() {
                    Ok(()) => tracing::info!("reloaded the config"),
                    Err(error) => tracing::error!("keeping the old config: {error:#}"),
                }
                self
            })
            .await?;
        }
        Ok(())
    }

    fn reload(&mut self) -> Result<()> {
        let loaded = self.load().and_then(|config| {
            let request_log = self.open_request_log(&config).transpose()?;
            Ok((config, request_log.map(Ok)))
        });
        let (config, request_log) = match loaded {
            Ok(loaded) => loaded,
            Err(error) => {
                // The request log must still be reopened: logrotate sends this signal too.
                let config = self.config.clone();
                let request_log = self.open_request_log(&config);
                self.engine.reload(Reload { config, request_log, is_new: false })?;
                return Err(error);
            }
        };
        self.engine.reload(Reload { config: config.clone(), request_log, is_new: true })?;
        self.profiles.configure(&config.profile);
        self.config = config;
        Ok(())
    }

    fn open_request_log(&mut self, config: &Config) -> Option<Result<Output>> {
        let path = config.requests.as_ref()?.output.clone();
        let blocked = format!("opening {} blocks: check its mount", path.display());
        Some(self.files.run((), move || Output::open(&path)).context(blocked).flatten())
    }

    fn load(&mut self) -> Result<Arc<Config>> {
        let host = self.host.clone();
        let path = host.config.clone().unwrap_or_default();
        let blocked = format!("reading {} blocks: check its mount", path.display());
        let load = move || {
            // One from `--config <(…)` would now read as empty, and so drop every rule.
            let is_pipe = fs::metadata(&path).is_ok_and(|file| file.file_type().is_fifo());
            ensure!(!is_pipe, "{} is a pipe: only a regular file can be reloaded", path.display());
            Ok(Arc::new(host.load_config()?))
        };
        self.files.run((), load).context(blocked)?
    }
}
