//! The flight recorder: a folder of SQLite files, one for each hour. `docs/history-format.md`
//! describes them.
//!
//! ```text
//! engine ─▶ recorder ─▶ writer ─▶ store ─▶ writing ─▶ files ─▶ reading ─▶ reader
//!    watch ──┘  profiler ──┘        └────▶ samples ─▶ files ─────────────────┘
//! ```

mod columns;
mod database;
mod file_name;
mod folder;
mod queries;
mod reader;
mod reading;
mod recorder;
mod samples;
mod store;
mod thinning;
mod watch;
mod writer;
mod writing;

pub use reader::Reader;
pub use recorder::Recorder;
pub use watch::Watch;
pub use writer::Writer;

use crate::model::{
    ExitsPage, Incident, Period, SampleFilter, Samples, Seek, ServiceFilter, Span, Window,
};
use anyhow::Result;

/// History, in a folder or behind a daemon. Where there is no record at all of a time that is asked
/// for, the error says what range there is.
pub trait Archive: Send + 'static {
    fn window(&self, span: Span, filter: &ServiceFilter) -> Result<Window>;

    /// `None` past either end of the record.
    fn interval(&self, seek: Seek, unix_ns: u64) -> Result<Option<Period>>;

    /// The kept processes that ended in `span`. `after` is the `next` of the page before.
    fn exits(&self, span: Span, after: Option<(u64, u64)>) -> Result<ExitsPage>;

    /// The latest, in the order in which they began.
    fn incidents(&self) -> Result<Vec<Incident>>;

    /// The sum of every slice that overlaps `span`.
    fn samples(&self, span: Span, filter: &SampleFilter) -> Result<Samples>;
}

#[cfg(test)]
mod tests;
