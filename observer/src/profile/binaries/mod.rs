//! Reads executables and libraries, and keeps their unwind rules and symbols: the processes that
//! ran them may be long gone when those are needed.

mod debug_files;
mod debuginfod;
pub mod dwarf;
pub mod elf;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod go;
mod module;
mod modules;
pub mod registers;
mod rules;
mod symbols;

pub use debug_files::DwarfFiles;
pub use module::{Interpreter, Way};
pub use modules::{Modules, Relatives};
pub use rules::{Caller, Rule};
pub use symbols::Symbols;
