//! The tables and keys of the config, with their defaults.

use super::selectors::{Details, DurationHistogram, PrepareHistogram, Selectors, ServiceRule};
use super::service_name::Part;
use super::sources::{Field, Label};
use super::values::{
    EnvName, HeaderValue, Url, at_least, duration, frequency, history_age, history_interval,
    history_size, incident_time, profile_memory, profile_size, share,
};
use crate::model::{Name, SeriesLimits, nanos};
use bytesize::ByteSize;
use regex::Regex;
use serde::Deserialize;
use std::{collections::BTreeMap, path::PathBuf, time::Duration};
use toml::Spanned;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub series: Series,
    #[serde(rename = "service")]
    pub services: Vec<Spanned<ServiceRule>>,
    #[serde(rename = "label")]
    pub labels: Vec<Spanned<Label>>,
    #[serde(rename = "field")]
    pub fields: Vec<Spanned<Field>>,
    #[serde(rename = "tool")]
    pub tools: Vec<Tool>,
    pub requests: Option<Requests>,
    pub histogram: Histograms,
    pub details: Option<Details>,
    pub history: History,
    pub incidents: Incidents,
    pub profile: Profile,
    /// By uid. Empty unless a service's name has `${user}`.
    #[serde(skip)]
    pub user_names: BTreeMap<u32, Name>,
}

impl Config {
    /// The only variables that may leave the kernel.
    pub fn env_names(&self) -> Vec<&str> {
        let id = self.requests.as_ref().map(|requests| &*requests.id_env.0);
        let mut names: Vec<&str> = self.sources().filter_map(|it| it.env).chain(id).collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    pub fn service_rules(&self) -> impl Iterator<Item = &ServiceRule> {
        self.services.iter().map(Spanned::get_ref)
    }

    /// Those of the tables other than `[[service]]`, each with its table's name.
    pub fn other_selectors(&self) -> impl Iterator<Item = (&'static str, Selectors<'_>)> {
        let Histograms { duration, prepare } = &self.histogram;
        (duration.iter().map(|it| ("[histogram.duration]", it.selectors())))
            .chain(prepare.iter().map(|it| ("[histogram.prepare]", it.selectors())))
            .chain(self.details.iter().map(|it| ("[details]", it.selectors())))
    }

    fn selectors(&self) -> impl Iterator<Item = Selectors<'_>> {
        let others = self.other_selectors().map(|(_, selectors)| selectors);
        self.service_rules().map(ServiceRule::selectors).chain(others)
    }

    /// Every regex that is matched against command lines.
    pub fn cmdline_regexes(&self) -> impl Iterator<Item = &Regex> {
        let of_sources = self.sources().filter_map(|source| source.cmdline);
        self.selectors().flat_map(Selectors::cmdlines).chain(of_sources)
    }

    pub fn needs_user_names(&self) -> bool {
        self.service_rules().any(|rule| rule.name.parts.contains(&Part::User))
    }

    pub fn needs_exe(&self) -> bool {
        self.selectors().any(|selectors| !selectors.exe.is_empty())
            || self.service_rules().any(ServiceRule::needs_exe)
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Series {
    #[serde(deserialize_with = "at_least::<_, 2>")]
    pub max: usize,
    #[serde(deserialize_with = "duration")]
    pub expire_after: Duration,
    /// Show a Prometheus 0 the first time that it sees a label set.
    pub first_zero: bool,
    /// Never forget a peak. For `run`, which reports once.
    #[serde(skip)]
    pub keeps_peaks: bool,
}

impl Default for Series {
    fn default() -> Self {
        Self {
            max: 500,
            expire_after: Duration::from_mins(15),
            first_zero: true,
            keeps_peaks: false,
        }
    }
}

impl Series {
    pub fn limits(&self) -> SeriesLimits {
        SeriesLimits { max: self.max, expire_after_ns: nanos(self.expire_after) }
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Histograms {
    pub duration: Option<DurationHistogram>,
    pub prepare: Option<PrepareHistogram>,
}

/// Adds a tool with subcommands, or extends a known one.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tool {
    pub cmd: String,
    #[serde(default)]
    pub subcommands: Vec<String>,
    /// Global options whose value is the next argument.
    #[serde(default)]
    pub value_options: Vec<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Requests {
    pub id_env: EnvName,
    pub output: PathBuf,
    pub format: LogFormat,
    #[serde(deserialize_with = "duration")]
    pub linger: Duration,
    #[serde(deserialize_with = "duration")]
    pub max_duration: Duration,
    #[serde(deserialize_with = "duration")]
    pub min_cpu: Duration,
    /// 0 for no limit.
    pub max_lines_per_second: u32,
    #[serde(deserialize_with = "at_least::<_, 1>")]
    pub max_open: usize,
    #[serde(deserialize_with = "duration")]
    pub summary_interval: Duration,
    /// Let request ids leave the host over HTTP.
    pub serve_ids: bool,
}

impl Default for Requests {
    fn default() -> Self {
        Self {
            id_env: EnvName("CORRELATION_ID".into()),
            output: "-".into(),
            format: LogFormat::Json,
            linger: Duration::from_secs(2),
            max_duration: Duration::from_hours(1),
            min_cpu: Duration::ZERO,
            max_lines_per_second: 0,
            max_open: 10_000,
            summary_interval: Duration::from_mins(1),
            serve_ids: false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    Json,
    Logfmt,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct History {
    #[serde(deserialize_with = "history_interval")]
    pub interval: Duration,
    #[serde(deserialize_with = "history_size")]
    pub max_size: ByteSize,
    #[serde(deserialize_with = "history_age")]
    pub max_age: Duration,
    /// Store the arguments of the processes that are kept.
    pub args: bool,
    /// Let those leave the host over HTTP.
    pub serve_args: bool,
}

impl Default for History {
    fn default() -> Self {
        Self {
            interval: Duration::from_secs(10),
            max_size: ByteSize::gib(1),
            max_age: Duration::from_hours(14 * 24),
            args: false,
            serve_args: false,
        }
    }
}

/// The thresholds are shares of the time in which some task stalled.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Incidents {
    #[serde(deserialize_with = "share")]
    pub cpu: f64,
    #[serde(deserialize_with = "share")]
    pub memory: f64,
    #[serde(deserialize_with = "share")]
    pub io: f64,
    /// For how long pressure must stay over its threshold.
    #[serde(deserialize_with = "incident_time")]
    pub after: Duration,
    /// For how long it must then stay under it.
    #[serde(deserialize_with = "incident_time")]
    pub quiet: Duration,
}

impl Default for Incidents {
    fn default() -> Self {
        let [after, quiet] = [5, 30].map(Duration::from_secs);
        Self { cpu: 0.5, memory: 0.1, io: 0.3, after, quiet }
    }
}

impl Incidents {
    /// In the order of `StallShares`.
    pub fn thresholds(&self) -> [f64; 3] {
        [self.cpu, self.memory, self.io]
    }
}

/// Where profiles are sent.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Push {
    pub url: Url,
    pub user: Option<String>,
    pub password_file: Option<PathBuf>,
    pub tenant: Option<HeaderValue>,
    pub ca_file: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Profile {
    /// Always sample, and keep the samples in history.
    pub continuous: bool,
    pub push: Option<Spanned<Push>>,
    pub directory: PathBuf,
    #[serde(deserialize_with = "duration")]
    pub max_duration: Duration,
    #[serde(deserialize_with = "profile_size")]
    pub max_size: ByteSize,
    /// Of the observer and the profiler's helper together; by default 16 times `max_size`.
    #[serde(deserialize_with = "profile_memory")]
    pub max_memory: Option<ByteSize>,
    #[serde(deserialize_with = "at_least::<_, 1>")]
    pub max_profiles: usize,
    #[serde(deserialize_with = "frequency")]
    pub frequency: u32,
}

impl Default for Profile {
    fn default() -> Self {
        Self {
            continuous: false,
            push: None,
            directory: "/var/lib/observer/profiles".into(),
            max_duration: Duration::from_mins(1),
            max_size: ByteSize::mib(16),
            max_memory: None,
            max_profiles: 10,
            frequency: 19,
        }
    }
}
