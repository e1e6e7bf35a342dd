//! Command lines, and the other text of a process that may leave the kernel.

/// Bytes that are kept of the start of a command line, and of its end.
pub const ARGS_HEAD_MAX: usize = 4096;
pub const ARGS_TAIL_MAX: usize = 2048;
pub const ARGS_MAX: usize = ARGS_HEAD_MAX + ARGS_TAIL_MAX;
/// Bytes of `NAME=` that the allow-list compares.
pub const ENV_NAME_MAX: usize = 64;
/// Bytes of one `NAME=value` that are kept, with its NUL.
pub const ENV_VARIABLE_MAX: usize = 384;
/// No further variable is taken once this many bytes of them are.
pub const ENV_MAX: usize = 2048;
/// Bytes of the name of a file or folder, with its NUL.
pub const FILE_NAME_MAX: usize = 256;
/// No further folder of the working directory is taken once this many bytes of them are.
pub const CWD_MAX: usize = 512;
/// Folders and mounts on the way from it to the root.
pub const CWD_STEPS_MAX: u32 = 64;
/// Text is hashed in blocks of this many bytes, so one is spare.
pub const TEXT_BLOCK: usize = 64;
pub const TEXT_MAX: usize =
    ARGS_MAX + ENV_MAX + ENV_VARIABLE_MAX + CWD_MAX + 2 * FILE_NAME_MAX + TEXT_BLOCK;
/// Bytes of a title that are kept.
pub const TITLE_MAX: usize = 256;

record! { 104,
    /// Defines a context. Its text follows, as NUL-ended strings: the arguments, the variables, the
    /// name of the executable, and the folders of the working directory.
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
        /// 0 unless argv[0] leads to the executable through a descriptor, and so does not name it.
        pub executable_len: u16,
        /// The innermost folder comes first, and an empty name last if the root was reached.
        pub cwd_len: u16,
        pub pid: u32,
        /// 0 unless the middle of the command line is left out. Then, how many arguments it has.
        pub argc: u32,
        pub pad: u32,
        pub time_ns: u64,
        /// The context that the process had until this exec.
        pub previous_context: u64,
        pub origin: crate::Origin,
    }
}

/// The start of a [`StoredCommand`] that holds most commands.
pub const SHORT_COMMAND_BYTES: usize = 1024;

record! { 104 + TEXT_MAX,
    /// A [`Command`] with room for its text: the value of the map of those that missed the ring.
    pub struct StoredCommand {
        pub command: Command,
        pub text: [u8; TEXT_MAX],
    }
}

record! { 32 + TITLE_MAX,
    /// What `ps` would show of a process as it exits.
    pub struct Title {
        pub kind: u8,
        pub pad: [u8; 7],
        pub key: crate::Key,
        pub context: u64,
        /// Padded with NULs.
        pub text: [u8; TITLE_MAX],
    }
}
