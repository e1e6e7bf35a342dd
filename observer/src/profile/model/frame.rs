//! One frame of a stack.

use crate::model::OTHER_STACKS;
use foldhash::fast::FixedState;
use std::{
    hash::{BuildHasher, Hash, Hasher},
    sync::{Arc, LazyLock},
};

/// Bytes of a name that are kept. C++ templates reach many thousands.
const NAME_MAX: usize = 1024;

/// The outermost frame of a stack that could not be unwound to its start.
pub static TRUNCATED: LazyLock<Arc<Frame>> = LazyLock::new(|| Frame::marker("[truncated]"));
/// Stands for the stacks that a size limit left no room for.
pub static OTHER: LazyLock<Arc<Frame>> = LazyLock::new(|| Frame::marker(OTHER_STACKS));
/// Stands for the samples that did not fit in the ring.
pub static LOST: LazyLock<Arc<Frame>> = LazyLock::new(|| Frame::marker("[lost]"));
/// The name of generated code that no perf map names.
pub const JIT: &str = "[jit]";

/// An executable or a library.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Binary {
    pub path: String,
    /// In hex; empty if it has none.
    pub build_id: String,
}

impl Binary {
    pub fn file_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}

/// A place in a binary. Its addresses are as the ELF file counts them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Code {
    pub binary: Arc<Binary>,
    /// Of the function; for one that was inlined, of the function that holds it.
    pub start: u64,
    /// Of the instruction that was sampled, or of the call. It is the first to go when room is short.
    pub address: Option<u64>,
    /// The source file and its line, which is 0 if unknown.
    pub line: Option<(Arc<str>, u32)>,
    pub is_inlined: bool,
    /// It has no name here, but would have one in a debug file.
    pub stripped: bool,
}

impl Code {
    pub fn at(binary: &Arc<Binary>, start: u64, address: Option<u64>) -> Self {
        Self {
            binary: binary.clone(),
            start,
            address,
            line: None,
            is_inlined: false,
            stripped: false,
        }
    }
}

/// What writes a process's generated code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Compiler {
    Jvm,
    Node,
    #[default]
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum FrameKind {
    Native(Code),
    Kernel,
    /// A line of interpreted code. The line is 0 if unknown, and a built-in has no file.
    Source {
        file: String,
        line: u32,
    },
    /// Code that a JIT compiler wrote. While it has no name, it may have its process and its address,
    /// by which a later perf map can give it one.
    Generated {
        compiler: Compiler,
        place: Option<(u64, u64)>,
    },
    /// Not code, but a remark about the stack.
    Marker,
}

impl FrameKind {
    pub const GENERATED: Self = Self::Generated { compiler: Compiler::Unknown, place: None };
}

/// How finely native frames are told apart.
#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    Lines,
    Functions,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Frame {
    /// Stacks are hashed for every sample, and names are long.
    hash: u64,
    /// Free of control characters.
    pub name: String,
    pub kind: FrameKind,
}

impl Hash for Frame {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(self.hash);
    }
}

impl Frame {
    pub fn new(name: &str, kind: FrameKind) -> Arc<Self> {
        Self::named(printable(name), kind)
    }

    fn named(name: String, kind: FrameKind) -> Arc<Self> {
        Arc::new(Self { hash: FixedState::default().hash_one((&name, &kind)), name, kind })
    }

    pub fn marker(name: &str) -> Arc<Self> {
        Self::new(name, FrameKind::Marker)
    }

    /// A function that has no symbol, named by its binary and address.
    pub fn unnamed(code: Code) -> Arc<Self> {
        Self::new(
            &format!("{}+{:#x}", code.binary.file_name(), code.start),
            FrameKind::Native(code),
        )
    }

    pub fn with_kind(&self, kind: FrameKind) -> Arc<Self> {
        Self::named(self.name.clone(), kind)
    }

    /// `None` if it has no more than that already.
    pub fn reduced_to(&self, detail: Detail) -> Option<Arc<Self>> {
        let kind = match &self.kind {
            FrameKind::Native(code) => {
                let line = code.line.clone().filter(|_| detail == Detail::Lines);
                FrameKind::Native(Code { address: None, line, ..code.clone() })
            }
            &FrameKind::Generated { compiler, .. } => {
                FrameKind::Generated { compiler, place: None }
            }
            _ => return None,
        };
        (kind != self.kind).then(|| self.with_kind(kind))
    }

    /// Its source file, and the line, which is 0 if unknown.
    pub fn source(&self) -> Option<(&str, u32)> {
        match &self.kind {
            FrameKind::Source { file, line } if !file.is_empty() => Some((file, *line)),
            FrameKind::Native(Code { line: Some((file, line)), .. }) => Some((file, *line)),
            _ => None,
        }
    }

    /// About the memory that it takes, with its place in a table.
    pub fn size(&self) -> usize {
        size_of::<Self>() + 48 + self.text_size()
    }

    pub fn text_size(&self) -> usize {
        let suffix = if self.kind == FrameKind::Kernel { 4 } else { 0 };
        self.name.len() + self.source().map_or(suffix, |(file, _)| file.len() + 14) + 1
    }
}

/// Whether `frames`, outermost first, begin at their thread's start.
pub fn is_whole(frames: &[Arc<Frame>]) -> bool {
    frames.first().is_some_and(|root| root != &*TRUNCATED && root != &*LOST)
}

pub fn frames_size(frames: &[Arc<Frame>]) -> usize {
    frames.iter().map(|frame| frame.size()).sum()
}

/// `text`, cut short, with escapes for all that could act on a terminal or be refused in XML.
pub fn printable(text: &str) -> String {
    let text = crate::text::printable(&text[..text.floor_char_boundary(NAME_MAX)]);
    text.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}
