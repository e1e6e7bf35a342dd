//! Runs the sampling probe, and reads what it and the kernel's journals of mappings send.

mod changes;
mod clocks;
mod maps;
mod memory;
mod perf;
mod ring;
mod system;
mod usercopy;

pub use changes::{Change, Changes};
pub use clocks::Clocks;
pub use maps::{Maps, share_map};
pub use memory::StackMemory;
pub use ring::{MAP_NAMES, Record, Sampler, Tick, ring_size};
pub use system::watch;
pub use usercopy::Reads;
#[cfg(any(test, fuzzing))]
pub use {changes::parse_journal, ring::parse_samples};
