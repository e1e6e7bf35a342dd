//! `observer top`: snapshots become frames, frames become tables, and tables are drawn or printed.

mod batch;
mod details;
mod draw;
mod drill;
mod header;
mod incidents;
mod past;
mod screen;
mod source;
mod state;
mod table;
mod usage;
mod views;
mod waiting;

pub use batch::{Format, print, print_incidents};
pub use screen::{Sources, interact};
pub use source::{Live, Replay};
pub use views::View;
