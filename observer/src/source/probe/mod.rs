//! Loads and attaches the probes, and reads what they record.

mod allowed;
pub mod btf;
mod hooks;
mod load;
mod maps;
mod overflow;
mod plain;
pub mod preflight;
mod record;
pub mod scope;
mod stored_commands;
mod sweep;
mod syscall;

pub use allowed::Allowed;
pub use load::{
    DEFAULT_MAX_PROCESSES, MAX_DEFAULT_RING_BYTES, Options, Probes, SharedEbpf, default_ring_bytes,
    log_refusal,
};
pub use overflow::OverflowCollector;
#[cfg(any(test, fuzzing))]
pub use {record::Record, sweep::Sweep};
