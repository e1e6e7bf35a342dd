//! `observer top`: snapshots become frames, frames become tables, and tables are drawn or printed.

mod batch;
mod draw;
mod frame;
mod header;
mod screen;
mod state;
mod table;
mod views;

pub use batch::{Format, print};
pub use screen::interact;
pub use views::View;

use crate::snapshot::Snapshot;

/// Takes a snapshot, from our own probes or from a daemon.
pub type Source = Box<dyn Fn() -> anyhow::Result<Snapshot> + Send>;
