//! Renders snapshots and finished processes: as metrics, as JSON and as log lines.

pub mod disclosure;
pub mod events;
pub mod frame;
pub mod incident;
pub mod mask;
pub mod metrics;
pub mod requests;
pub mod rows;
pub mod scrapers;
pub mod wire;
