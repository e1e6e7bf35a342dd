//! Command lines, and the environment variables that may leave the kernel.

/// Bytes of a command line that are kept.
pub const ARGS_MAX: usize = 4096;
/// Bytes of `NAME=` that the allow-list compares.
pub const ENV_NAME_MAX: usize = 64;
/// Bytes of one `NAME=value` that are kept, with its NUL.
pub const ENV_VARIABLE_MAX: usize = 384;
/// No further variable is taken once this many bytes of them are.
pub const ENV_MAX: usize = 2048;
pub const TEXT_MAX: usize = ARGS_MAX + ENV_MAX + ENV_VARIABLE_MAX;

record! { 96,
    /// Defines a context. Its text follows: NUL-ended arguments, then NUL-ended variables.
    ///
    /// `origin.context` is a keyed hash of all that bears on labels, the previous context
    /// included. So a command that runs a million times is one context, and one that could not be
    /// sent through the ring needs storing only once.
    #[derive(Default)]
    pub struct Command {
        pub kind: u8,
        /// The process had a command of its own before, which this one replaces.
        pub replaces: u8,
        pub args_len: u16,
        pub env_len: u16,
        /// It was captured by the exec hook itself, at `time_ns`.
        pub at_exec: u16,
        pub pid: u32,
        pub pad: u32,
        pub time_ns: u64,
        /// The context that the process had until this exec.
        pub previous_context: u64,
        pub origin: crate::Origin,
    }
}

record! { 96 + TEXT_MAX,
    /// A [`Command`] with room for its text: the value of the map of those that missed the ring.
    pub struct StoredCommand {
        pub command: Command,
        pub text: [u8; TEXT_MAX],
    }
}
