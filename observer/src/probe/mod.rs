//! Loads and attaches the probes, and reads what they record.

pub mod btf;
mod load;
mod maps;
pub mod preflight;
mod record;
pub mod scope;
mod syscall;

pub use load::{DEFAULT_MAX_PROCESSES, DEFAULT_RING_BYTES, Options, Probes, SharedEbpf};
pub use maps::loss_name;
pub use record::Record;
#[cfg(any(test, fuzzing))]
pub use record::readings_of_sweep;
