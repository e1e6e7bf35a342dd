//! Flags that several commands share.

use crate::{
    config::{self, Config},
    engine, log,
    model::Invalid,
    naming,
    profile::Reads,
    source::{Paths, probe, users},
    text::durations,
};
use bytesize::ByteSize;
use clap::{Args, ValueEnum};
use std::{fs::File, io::Read, path::PathBuf, sync::Arc, time::Duration};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, prelude::*};

#[derive(Args, Clone)]
#[command(next_help_heading = "Host")]
pub struct Host {
    /// A TOML config; everything works without one
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Where the host's procfs is mounted
    #[arg(long = "path.procfs", value_name = "DIR", default_value = "/proc")]
    procfs: PathBuf,
    /// Where the host's cgroup tree is mounted
    #[arg(long = "path.cgroupfs", value_name = "DIR", default_value = "/sys/fs/cgroup")]
    cgroupfs: PathBuf,
    /// Where the host's root is mounted, for the names of containers and users
    #[arg(long = "path.rootfs", value_name = "DIR", default_value = "/")]
    rootfs: PathBuf,
}

impl Host {
    pub fn paths(&self) -> Paths {
        Paths {
            procfs: self.procfs.clone(),
            cgroupfs: self.cgroupfs.clone(),
            rootfs: self.rootfs.clone(),
        }
    }

    /// The config in `--config`, or the default one. It logs the rules that cannot work.
    pub fn load_config(&self) -> Result<Config, Invalid> {
        let config = self.read_config()?;
        for mistake in naming::mistakes_in(&config) {
            tracing::warn!("in the config, {mistake}");
        }
        Ok(config)
    }

    pub fn read_config(&self) -> Result<Config, Invalid> {
        let Some(path) = &self.config else { return Ok(Config::default()) };
        let (file, mut bytes) = (path.display().to_string(), Vec::new());
        File::open(path)
            .and_then(|opened| opened.take(config::MAX_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|error| {
                Invalid(format!("cannot read the config {file}: {error}. Check --config"))
            })?;
        let rootfs = self.rootfs.clone();
        Config::from_file(&file, bytes, move || users::all(&rootfs))
    }
}

/// The flags of every command that loads probes.
#[derive(Args, Clone)]
#[command(next_help_heading = "Probes")]
pub struct Probing {
    /// Observe only this cgroup v2 subtree, as in /proc/PID/cgroup; may be repeated
    #[arg(long = "cgroup", value_name = "PATH")]
    pub cgroups: Vec<PathBuf>,
    /// The size of the event ring, rounded up to a power of two [default: 512KiB a CPU, from 1MiB to 4MiB]
    #[arg(long, value_name = "SIZE", value_parser = ring_size)]
    ring_size: Option<u32>,
    /// Processes that the kernel keeps an entry for; further ones are named less exactly
    #[arg(long, value_name = "COUNT", default_value_t = probe::DEFAULT_MAX_PROCESSES, value_parser = clap::value_parser!(u32).range(16..=4_194_304))]
    max_processes: u32,
    /// Use the slower probes that a kernel gets if it refuses the usual ones
    #[arg(long, hide = true)]
    untyped_probes: bool,
    #[command(flatten)]
    pub host: Host,
}

impl Probing {
    /// For a command that reads a daemon or history, where these flags would be ignored.
    pub fn refuse_beside(&self, flag: &str) -> Result<(), Invalid> {
        if self.cgroups.is_empty() && self.host.config.is_none() {
            return Ok(());
        }
        Err(Invalid(format!(
            "{flag} shows the daemon's own scope and names: drop --cgroup and --config"
        )))
    }

    pub fn engine_options(&self, config: Config) -> engine::Options {
        let probe = probe::Options {
            paths: self.host.paths(),
            cgroups: self.cgroups.clone(),
            ring_bytes: self.ring_size.unwrap_or_else(probe::default_ring_bytes),
            may_be_typed: !self.untyped_probes,
            max_processes: self.max_processes,
            sample_ring_bytes: rustix::param::page_size() as u32,
        };
        engine::Options {
            probe,
            config: Arc::new(config),
            is_daemon: false,
            records: false,
            finished: None,
        }
    }
}

/// The flags of every command that can take profiles, or checks that it could.
#[derive(Args, Clone, Copy)]
#[command(next_help_heading = "Profiles")]
pub struct Sampling {
    /// Copy stacks at every tick even on Linux 5.19 to 6.3, which that can freeze without the fix
    #[arg(long)]
    assume_usercopy_fix: bool,
}

impl Sampling {
    pub fn reads(self, probing: &Probing) -> Reads {
        Reads::safe_here(&probing.host.procfs, self.assume_usercopy_fix)
    }
}

fn ring_size(text: &str) -> Result<u32, String> {
    let bytes = text
        .parse::<ByteSize>()
        .ok()
        .map(|size| size.0)
        .filter(|bytes| (4096..=1 << 30).contains(bytes));
    let bytes = bytes.ok_or("give a size from 4KiB to 1GiB, such as 64KiB or 8MiB")?;
    Ok(bytes.next_power_of_two().max(rustix::param::page_size() as u64) as u32)
}

/// A number of seconds, or a duration with its unit.
pub fn duration(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let parsed = seconds.map_or_else(|| durations::parse(text), Ok);
    parsed.map_err(|fault| fault.message("give seconds, such as 0.5, or a duration, such as 20ms"))
}

#[derive(Clone, Copy, ValueEnum)]
enum Level {
    Error,
    Warn,
    Info,
    Debug,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    #[value(alias = "logfmt")]
    Text,
    Json,
}

#[derive(Args)]
#[command(next_help_heading = "Logging")]
pub struct Log {
    /// What goes to stderr; debug adds the probes' diagnostics [default: info for serve, else warn]
    #[arg(long = "log.level", value_name = "LEVEL", global = true)]
    level: Option<Level>,
    /// The format of the log
    #[arg(long = "log.format", value_name = "FORMAT", default_value = "text", global = true)]
    format: Format,
}

impl Log {
    pub fn start(&self, is_daemon: bool) {
        let level = match self.level.unwrap_or(if is_daemon { Level::Info } else { Level::Warn }) {
            Level::Error => LevelFilter::ERROR,
            Level::Warn => LevelFilter::WARN,
            Level::Info => LevelFilter::INFO,
            Level::Debug => LevelFilter::DEBUG,
        };
        // Libraries' warnings are about what they then report to us as errors.
        let filter = Targets::new().with_target("observer", level).with_target("probe", level);
        let layer = tracing_subscriber::fmt::layer().with_writer(|| log::Stderr).with_target(false);
        let registry = tracing_subscriber::registry().with(filter);
        match self.format {
            Format::Text => registry.with(layer.log_internal_errors(false)).init(),
            Format::Json => {
                registry.with(layer.log_internal_errors(false).json().flatten_event(true)).init()
            }
        }
    }
}
