//! Reads executables and libraries, and keeps their unwind rules and symbols: the processes that
//! ran them may be long gone when those are needed.

mod cfi;
mod debug_files;
mod debuginfod;
pub mod elf;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod module;
mod modules;
pub mod registers;
mod symbols;

pub use cfi::Caller;
pub use module::Interpreter;
pub use modules::{Modules, Relatives};
pub use symbols::Symbols;
