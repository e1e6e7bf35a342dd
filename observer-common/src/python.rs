//! How the sampler finds Python's frames, and what it sends of each.

use crate::Image;

/// Frames of one stack that are kept, from the innermost out. Each call from C takes one more.
pub const PYTHON_FRAMES_MAX: usize = 2048;
/// How many images, and how many programs, can be registered as Python at once.
pub const PYTHON_IMAGES_MAX: usize = 512;
/// Bytes that are kept of the end of a name or a path.
pub const PYTHON_TEXT_MAX: usize = 504;
/// Bytes that are kept of a line table: enough for a function of about 500 lines.
pub const PYTHON_LINES_MAX: usize = 24 << 10;
/// A [`PythonCode`] that is in use is sent again in each period of 2 to this power nanoseconds.
pub const PYTHON_PERIOD_BITS: u32 = 33;
/// Set in the [`Interpreted::runtime`](crate::Interpreted::runtime) of every Python.
pub const PYTHON_RUNTIME: u32 = 1 << 31;

macro_rules! layout {
    ($size:expr, $($(#[$meta:meta])* $row:ident,)*) => {
        record! { $size,
            /// Byte offsets, unless said otherwise. Each is a row of the daemon's `layouts.tsv`.
            #[derive(Default, PartialEq, Eq, Hash)]
            pub struct PythonLayout { $($(#[$meta])* pub $row: u32,)* }
        }

        impl PythonLayout {
            pub fn from_rows(cell: impl Fn(&str) -> Option<u32>) -> Option<Self> {
                Some(Self { $($row: cell(stringify!($row))?,)* })
            }
        }
    };
}

layout! { 112,
    /// The 12 of 3.12.
    minor,
    runtime_interpreters,
    interpreter_next,
    interpreter_threads,
    thread_id,
    /// In 3.11 and 3.12, that is in the thread's `_PyCFrame`.
    thread_frame,
    /// A `_PyCFrame` lies on the C stack, one for each run of the interpreter's loop. 0 if the
    /// version has none.
    thread_cframe,
    cframe_previous,
    /// The bytes of a frame that are read.
    frame_size,
    frame_previous,
    frame_code,
    /// Up to 3.10 an index, and then the address of the instruction.
    frame_position,
    /// In 3.11, `is_entry` is the byte before.
    frame_owner,
    /// The bytes before its instructions.
    code_size,
    code_name,
    code_file,
    code_first_line,
    code_lines,
    /// A frame that has not reached this instruction is still being set up.
    code_first_traceable,
    /// Where the characters of a string begin.
    ascii_size,
    compact_size,
    /// These serve only 3.9 and 3.10, in which code does not know its qualified name.
    frame_generator,
    frame_locals,
    generator_name,
    function_code,
    function_name,
    type_dict,
    type_mro,
}

record! { 136,
    /// A value of the `PYTHONS` map.
    #[derive(Default, PartialEq)]
    pub struct PythonProbe {
        /// From the start of the executable's code to a word that points into libpython; or 0.
        pub anchor: u64,
        /// To `_PyRuntime`, from where that word points or else from the start of the code.
        pub state: u64,
        /// Comes back as [`Interpreted::runtime`](crate::Interpreted::runtime).
        pub runtime: u32,
        pub pad: u32,
        pub layout: PythonLayout,
    }
}

/// The key in `PYTHONS` of every process with this [`Sample::program`](crate::Sample::program).
#[inline(always)]
pub fn python_program_key(program: u64) -> Image {
    Image { start_code: program, end_code: 0, start_stack: 0 }
}

record! { 16,
    pub struct PythonFrame {
        /// The id of a [`PythonCode`]. 0 says that the frames before were entered from C.
        pub code: u64,
        /// A byte offset in its instructions. For 0, an address in the loop's native frame.
        pub position: u64,
    }
}

record! { 520,
    pub struct PythonText {
        pub len: u32,
        /// Bytes for each character: 1, 2 or 4.
        pub width: u32,
        pub words: [u64; PYTHON_TEXT_MAX / 8 + 1],
    }
}

record! { 1584,
    /// A code object, whose line table follows. It is sent before any frame that has its id, so a
    /// process need not outlive its sample.
    pub struct PythonCode {
        pub kind: u8,
        pub minor: u8,
        pub pad: u16,
        pub first_line: u32,
        pub time_ns: u64,
        /// A hash of its contents, and so the same in all the processes of one cgroup.
        pub id: u64,
        /// Its name and its file. Before 3.11, then the qualified name of a function that has it.
        pub texts: [PythonText; 3],
    }
}
