//! The config file. `docs/config.md` is its reference. Its callers read the file.

mod parse;
mod schema;
mod selectors;
mod service_name;
mod sources;
mod values;

pub use parse::MAX_BYTES;
pub use schema::*;
pub use selectors::{Selectors, ServiceRule};
pub use service_name::Part;
pub use sources::Source;
pub use values::{FREQUENCY_MAX, NO_USERS};
