//! What the probes and the daemon must agree on. Internal: none of it is a stable interface.
#![no_std]
#![doc(hidden)]

/// Declares a `repr(C)` struct that crosses the kernel boundary, and asserts its size.
macro_rules! record {
    ($size:expr, $(#[$meta:meta])* pub struct $name:ident $body:tt) => {
        $(#[$meta])*
        #[repr(C)]
        #[derive(Clone, Copy)]
        #[cfg_attr(feature = "user", derive(Debug, bytemuck::Pod, bytemuck::Zeroable))]
        pub struct $name $body
        const _: () = assert!(size_of::<$name>() == $size);
    };
}

mod cgroup;
mod command;
mod control;
mod layout;
mod process;
mod python;
mod ruby;
mod sample;

pub use cgroup::*;
pub use command::*;
pub use control::*;
pub use layout::*;
pub use process::*;
pub use python::*;
pub use ruby::*;
pub use sample::*;

/// The first byte of every record in the event ring and in a sweep.
pub mod kind {
    /// A [`Reading`](crate::Reading) of a process that is still running.
    pub const ALIVE: u8 = 1;
    /// A reading that closes the share of one command or cgroup; the process goes on.
    pub const HANDOVER: u8 = 2;
    /// A reading at exit. Teardown is still to come.
    pub const EXIT: u8 = 3;
    /// The last reading, once the process has been reaped.
    pub const FINAL: u8 = 4;
    /// The last reading of a process that left the `--cgroup` scope.
    pub const LEFT: u8 = 5;
    /// A [`Command`](crate::Command) and its text.
    pub const COMMAND: u8 = 6;
    /// A [`CgroupBirth`](crate::CgroupBirth).
    pub const CGROUP_BIRTH: u8 = 7;
    /// A [`ThreadRow`](crate::ThreadRow).
    pub const THREAD: u8 = 8;
    /// A [`Title`](crate::Title).
    pub const TITLE: u8 = 9;
}
