//! The profiler's samples. They have files of their own, so that they can be removed first.

mod reading;
mod store;
mod writing;

pub use reading::read;
pub use store::SampleStore;

/// In history's folder.
pub const FOLDER: &str = "profiles";
