//! Turns events into labels. It touches no probe, file or clock: what it needs looked up, it
//! returns as a question. `docs/names.md` has the rules.

mod cgroup;
mod cgroups;
mod command;
mod contexts;
mod facts;
mod namer;
mod owners;
mod pod;
mod rules;
mod script;
mod searches;
mod tools;
mod unit;
mod words;

pub use cgroup::Cgroup;
pub use facts::Facts;
pub use namer::{Namer, Pending};
pub use owners::Owners;
pub use pod::workload_name;
pub use rules::{Lineage, Rules};
pub use searches::POD_NAME_WAIT_NS;
