//! The names that usage is counted under. Their JSON keys are released.

use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, sync::Arc};

/// Where usage goes when it cannot have a name of its own.
pub const OTHER: &str = "other";

/// Valid UTF-8 of bounded length, but still hostile: escape it for wherever it goes.
pub type Name = Arc<str>;

/// The labels of a service.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Service {
    pub service_name: Name,
    #[serde(default, skip_serializing_if = "str::is_empty")]
    pub k8s_namespace: Name,
    #[serde(default, skip_serializing_if = "str::is_empty")]
    pub k8s_container: Name,
}

impl Service {
    pub fn named(service_name: impl Into<Name>) -> Self {
        Self { service_name: service_name.into(), ..Self::default() }
    }
}

/// The labels of a command's series.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Labels {
    #[serde(flatten)]
    pub service: Service,
    pub cmd: Name,
    pub subcmd: Name,
    /// The config's `[[label]]`s that have a value.
    #[serde(default, rename = "labels", skip_serializing_if = "BTreeMap::is_empty")]
    pub extra: BTreeMap<Name, Name>,
}

impl Labels {
    /// `cmd="other"` in `service`.
    pub fn other_in(service: Service) -> Self {
        Self { service, cmd: OTHER.into(), ..Self::default() }
    }

    /// `cmd="other"` in the service `other`.
    pub fn other() -> Self {
        Self::other_in(Service::named(OTHER))
    }

    /// `cmd` and `subcmd`, as a person would say them.
    pub fn command(&self) -> String {
        if self.subcmd.is_empty() {
            self.cmd.to_string()
        } else {
            format!("{} {}", self.cmd, self.subcmd)
        }
    }
}

/// A process's labels, and what else its usage is summed by.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Identity {
    pub labels: Arc<Labels>,
    /// The config's `[[field]]`s that have a value.
    pub fields: BTreeMap<Name, Name>,
    pub request_id: Option<Name>,
    /// Whether `[histogram.duration]` selects it.
    pub timed: bool,
    /// Whether `[details]` does.
    pub detailed: bool,
    /// The service that owns its cgroup, unless that is its own.
    pub runs_in: Option<Name>,
    /// A bit for each of the config's sources that may yet take a value from a process's title.
    pub open_titles: u64,
}
