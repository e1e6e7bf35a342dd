//! Pure: readings become totals. Time is always an argument.

mod processes;
mod ranking;
mod readers;
mod series;
mod services;

pub use processes::{Posting, Processes, REPORT_WAIT_NS};
pub use ranking::Rankings;
pub use readers::{Reader, Readers};
pub use series::Series;
pub use services::ServiceTable;
