//! Names kernel frames from kallsyms. Their addresses never reach a profile: they are secret.

use crate::profile::{
    binaries::{Symbols, elf::Symbol},
    model::{Frame, FrameKind},
};
use foldhash::HashMap;
use std::{
    fs::File,
    io::{BufRead, BufReader},
    path::Path,
    sync::Arc,
};

/// kallsyms has no sizes. This keeps code that was loaded later from taking a distant name.
const FUNCTION_SIZE_MAX: u64 = 64 << 10;
const FRAMES_MAX: usize = 16_384;
/// A distribution's kernel with its modules takes about half of this.
const SYMBOLS_SIZE_MAX: usize = 16 << 20;

pub const HIDDEN: &str = "kernel functions have no names, because /proc/kallsyms hides their \
    addresses: grant CAP_SYSLOG, and set kernel.kptr_restrict below 2";

pub struct Kernel {
    symbols: Symbols,
    frames: HashMap<u64, Arc<Frame>>,
}

impl Kernel {
    pub fn read(procfs: &Path) -> Self {
        let mut symbols = Symbols::new(SYMBOLS_SIZE_MAX);
        if let Ok(file) = File::open(procfs.join("kallsyms")) {
            let (mut file, mut line) = (BufReader::with_capacity(64 << 10, file), String::new());
            while file.read_line(&mut line).is_ok_and(|len| len > 0) {
                parse(&line).inspect(|symbol| symbols.add(symbol));
                line.clear();
            }
        }
        symbols.seal();
        Self { symbols, frames: HashMap::default() }
    }

    pub fn is_hidden(&self) -> bool {
        self.symbols.size() == 0
    }

    pub fn frame(&mut self, address: u64) -> Arc<Frame> {
        if self.frames.len() >= FRAMES_MAX {
            self.frames.clear();
        }
        let name = || self.symbols.find(address).map_or("[kernel]".into(), |found| found.1);
        self.frames.entry(address).or_insert_with(|| Frame::new(&name(), FrameKind::Kernel)).clone()
    }
}

fn parse(line: &str) -> Option<Symbol<'_>> {
    let mut fields = line.split_ascii_whitespace();
    let address = u64::from_str_radix(fields.next()?, 16).ok().filter(|address| *address != 0)?;
    let (kind, name) = (fields.next()?, fields.next()?);
    // Every function has a second symbol for the padding before it.
    let is_code = matches!(kind, "t" | "T" | "w" | "W") && !name.starts_with("__pfx_");
    let name = name.as_bytes();
    is_code.then_some(Symbol {
        name,
        address,
        size: FUNCTION_SIZE_MAX,
        is_local: kind == "t",
        is_code: true,
    })
}
