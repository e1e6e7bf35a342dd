//! Finds the symbols that were stripped from a binary.

use super::{
    elf::{Elf, READ_MAX, Source},
    symbols::Symbols,
};
use crate::profile::procs::{Located, Root};
use std::{
    ffi::OsStr,
    io::{self, Read, Write},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

const DEBUG_FOLDER: &str = "/usr/lib/debug";

/// Adds the symbols of a separate debug file under one of `roots`, and says whether there was one.
pub fn add_separate(symbols: &mut Symbols, elf: &Elf, path: &Path, roots: &[Root]) -> bool {
    let build_id = elf.build_id();
    let link = debug_link(elf);
    let mut candidates = Vec::<PathBuf>::new();
    if let Some((first, rest)) = build_id.split_at_checked(2) {
        candidates.push(format!("{DEBUG_FOLDER}/.build-id/{first}/{rest}.debug").into());
    }
    if let (Some((name, _)), Some(folder)) = (link, path.parent()) {
        let mirrored = Path::new(DEBUG_FOLDER).join(folder.strip_prefix("/").unwrap_or(folder));
        candidates.extend([folder.into(), folder.join(".debug"), mirrored].map(|f| f.join(name)));
    }
    let mut files = roots.iter().flat_map(|root| candidates.iter().filter_map(|c| root.locate(c)));
    files.any(|file| {
        (!build_id.is_empty() || link.is_some_and(|(_, sum)| checksum(&file).ok() == Some(sum)))
            && file.open().is_ok_and(|file| add_matching(symbols, &Source::new(file), &build_id))
    })
}

/// Adds the symbols of a debug file, if it has some and belongs to that build.
pub fn add_matching(symbols: &mut Symbols, file: &Source, build_id: &str) -> bool {
    let debug = Elf::parse(file).filter(|elf| elf.has_full_symbols() && elf.build_id() == build_id);
    debug.map(|elf| symbols.add_all(&elf)).is_some()
}

/// Adds MiniDebugInfo: a compressed ELF file with the symbols that `.dynsym` lacks.
pub fn add_embedded(symbols: &mut Symbols, elf: &Elf) -> Option<()> {
    let (_, mut compressed) = elf.section(".gnu_debugdata")?;
    let mut bytes = Bounded(Vec::new());
    lzma_rs::xz_decompress(&mut compressed, &mut bytes).ok()?;
    symbols.add_all(&Elf::parse(&Source::from_bytes(bytes.0))?);
    Some(())
}

/// The name and CRC of the debug file.
fn debug_link<'a>(elf: &Elf<'a>) -> Option<(&'a OsStr, u32)> {
    let (name, sum) = elf.section(".gnu_debuglink")?.1.split_last_chunk()?;
    let name = name.split(|byte| *byte == 0).next().filter(|name| !name.contains(&b'/'))?;
    Some((OsStr::from_bytes(name), u32::from_ne_bytes(*sum)))
}

fn checksum(file: &Located) -> io::Result<u32> {
    let mut reader = flate2::CrcReader::new(file.open()?.take(4 * READ_MAX));
    io::copy(&mut reader, &mut io::sink())?;
    Ok(reader.crc().sum())
}

struct Bounded(Vec<u8>);

impl Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if (self.0.len() + bytes.len()) as u64 > READ_MAX {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
