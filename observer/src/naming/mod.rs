//! Turns events into labels. It touches no probe, file or clock: what it needs looked up, it
//! returns as a question. `docs/names.md` has the rules.

mod cgroup;
mod cgroups;
mod command;
mod container;
mod contexts;
mod facts;
mod generated;
mod launchers;
mod machines;
mod mistakes;
mod namer;
mod owners;
mod pod;
mod rules;
mod script;
mod searches;
mod subject;
mod titles;
mod tools;
mod unit;
mod words;

pub use cgroup::Cgroup;
pub use container::container_name;
pub use facts::Facts;
pub use mistakes::{mistakes_in, mistakes_on_any_host, title_in};
pub use namer::{Namer, Pending};
pub use owners::Owners;
pub use pod::workload_name;
pub use rules::{Lineage, Rules, is_title};
pub use searches::POD_NAME_WAIT_NS;
