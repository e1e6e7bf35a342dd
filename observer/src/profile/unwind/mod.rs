//! Turns the copy of a user stack into the locations of its frames' code. It knows no language
//! and no names.

mod spaces;
mod unwinder;

pub use spaces::{Space, Spaces};
pub use unwinder::{Location, Step, Unwinder};
