//! `observer top`: snapshots become frames, frames become tables, and tables are drawn or printed.

mod batch;
mod causes;
mod draw;
mod drill;
mod frame;
mod header;
mod screen;
mod services;
mod source;
mod state;
mod table;
mod usage;
mod views;
mod waiting;

pub use batch::{Format, print};
pub use screen::interact;
pub use source::Live;
pub use views::View;
