//! The config file. `docs/config.md` is its reference. Its callers read the file.

mod parse;
mod schema;
mod values;

pub use parse::MAX_BYTES;
pub use schema::*;
pub use values::FREQUENCY_MAX;
