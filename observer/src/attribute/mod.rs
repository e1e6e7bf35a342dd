//! Pure: a command line, a cgroup path and ancestry become labels. `docs/names.md` has the rules.

mod command;
mod interpreter;
mod lineage;
mod place;
mod pod;
mod tools;
mod unit;

pub use lineage::{Facts, Lineage, Rules};
pub use place::{Metadata, Place, Runtime};
pub use pod::workload_name;
