//! Loads and attaches the probes, and reads what they record.

mod allowed;
pub mod btf;
mod load;
mod maps;
mod overflow;
mod plain;
pub mod preflight;
mod record;
pub mod scope;
mod syscall;

pub use allowed::Allowed;
pub use load::{
    DEFAULT_MAX_PROCESSES, DEFAULT_RING_BYTES, Options, Probes, SharedEbpf, log_refusal,
};
pub use overflow::OverflowCollector;
#[cfg(any(test, fuzzing))]
pub use record::{Record, readings_of_sweep};
