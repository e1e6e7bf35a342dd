//! What history is asked, and what it answers.

use super::{
    cause::Cause,
    counters::Waits,
    incident::Incident,
    labels::{Labels, Name, Service},
    period::{Period, Span},
    pressure::Pressure,
    process::ProcessRow,
};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// Which interval, from a time on the wall clock. Its JSON names are released.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Seek {
    /// The one that holds the time. It is an error if none does.
    At,
    /// The first that ends after it.
    After,
    /// The last that begins before it.
    Before,
}

/// All that a report says.
#[derive(Debug, Default)]
pub struct Window {
    /// The sum of every interval that overlaps what was asked for.
    pub total: Period,
    /// Only the commands of a window of the same length just before, if that has any record.
    pub before: Option<Period>,
    pub course: Course,
    /// Those that overlap it, in the order in which they began.
    pub incidents: Vec<Incident>,
}

/// How a window went over time. Its JSON keys are released.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Course {
    pub gaps: Vec<Gap>,
    /// In the order of time.
    pub points: Vec<Point>,
    pub spells: Vec<Spell>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gap {
    #[serde(flatten)]
    pub span: Span,
    /// Why, if a file cannot be read. Otherwise nothing was recorded.
    pub reason: Option<String>,
}

/// One column of a chart.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Point {
    pub span: Span,
    pub elapsed_ns: u64,
    pub cpu_ns: u64,
    /// The heaviest commands, each with its part of `cpu_ns`.
    pub commands: Vec<(Arc<Labels>, u64)>,
    pub pressure: Pressure,
}

/// For how long in all a cause held for a service, and when it first did.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spell {
    #[serde(flatten)]
    pub service: Service,
    pub cause: Cause,
    pub since_ns: u64,
    pub duration_ns: u64,
}

/// Some of the processes that were kept, in the order in which they ended.
#[derive(Debug, Default)]
pub struct ExitsPage {
    pub waits: Waits,
    pub exits: Vec<ProcessRow>,
    /// How many others ended. Each page has its own part of that.
    pub left_out: u64,
    /// Why some files were passed over.
    pub unreadable: Vec<String>,
    /// Where the next page starts, unless this is the last.
    pub next: Option<(u64, u64)>,
}

/// A service as a user names it: with its namespace or without.
#[derive(Clone, Debug, Default)]
pub struct ServiceFilter(pub Option<String>);

impl ServiceFilter {
    /// `runs_in` are the owners of its cgroups, whose names select it too.
    pub fn takes(&self, service: &Service, runs_in: &[Name]) -> bool {
        let Some(wanted) = &self.0 else { return true };
        let bare =
            wanted.split_once('/').filter(|(namespace, _)| **namespace == *service.k8s_namespace);
        let is_named =
            |name: &Name| **name == **wanted || bare.is_some_and(|(_, it)| *it == **name);
        is_named(&service.service_name) || runs_in.iter().any(is_named)
    }
}
