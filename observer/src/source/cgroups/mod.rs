//! What cgroups' files say, summed by service: pressure (PSI), throttling, and limits.

mod pressure;
mod pressure_baselines;
mod pressure_files;
mod quota_files;
mod quotas;
mod stalls;
mod tracker;
mod worker;

pub use pressure_files::parse as parse_pressure;
pub use stalls::OverallStalls;
pub use tracker::CgroupReport;
pub use worker::CgroupWorker;

/// The most that are followed.
const MAX_CGROUPS: usize = 8192;
