//! Plain types that the other folders pass to each other. It imports none of them.

pub mod allowance;
mod cause;
pub mod command_line;
mod container;
pub mod counters;
mod details;
mod error;
mod event;
mod fetches;
mod histogram;
mod incident;
mod labels;
pub mod limits;
mod period;
mod pressure;
mod process;
mod profiling;
mod quotas;
mod request;
mod samples;
mod service_table;
mod snapshot;
mod time;
mod window;

pub use cause::Cause;
pub use command_line::CommandLine;
pub use container::{
    ContainerNames, ContainerQuery, ContainerRuntime, ContainerStart, Lookup, SANDBOX,
};
pub use counters::{OUTCOMES, Totals, Waits};
pub use details::Details;
pub use error::Invalid;
pub use event::{Deliver, Event, Question};
pub use fetches::{Fetches, SCRAPER_TIMEOUT_NS, ScraperProgress};
pub use histogram::Histogram;
pub use incident::{
    Culprit, CulpritProcess, CulpritRequest, CulpritValue, Incident, Resource, StallShares, Victim,
};
pub use labels::{Identity, Labels, Name, OTHER, Service};
pub use limits::Limit;
pub use period::{Kept, Period, ServiceRow, Span};
pub use pressure::{
    CgroupOwner, Pressure, PressureReport, RESOURCES, ServicePressure, Stall, add_rise,
};
pub use process::{Exit, Process, ProcessRow, Sighting, Tail, held_until_ns};
pub use profiling::ProfileCounts;
pub use quotas::{Quotas, ServiceQuotas};
pub use request::{Cost, Request, RequestRecord, RequestRow};
#[cfg(test)]
pub use samples::tests as made_up;
pub use samples::{NamedFrame, OTHER_STACKS, SampleFilter, SampleSum, Samples};
pub use service_table::{SeriesLimits, ServiceTable};
pub use snapshot::{
    Accounts, CommandRow, FieldRanking, Health, Host, HostCpu, PrepareRow, Ranked, RankedCommand,
    Ranking, Snapshot, shown_value,
};
pub use time::{MILLISECOND_NS, SECOND_NS, nanos, seconds};
pub use window::{Course, ExitsPage, Gap, Point, Seek, ServiceFilter, Spell, Window};
