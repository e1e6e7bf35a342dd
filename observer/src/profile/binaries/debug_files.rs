//! Finds the symbols that were stripped from a binary.

use super::{
    elf::{Elf, Source},
    symbols::Symbols,
};
use crate::{
    model::Limit,
    source::files::{Located, Root},
};
use lzma_rust2::XzReader;
use std::{
    ffi::OsStr,
    io::{self, Read},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

const DEBUG_FOLDER: &str = "/usr/lib/debug";
/// The files that may be a binary's, going only by their checksums, may be this long together.
const CHECKED_MAX: u64 = 384 << 20;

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
    let mut checked = 0u64;
    let mut has_checksum = |file: &Located, sum| {
        checked = checked.saturating_add(file.metadata.len());
        checked <= CHECKED_MAX && checksum(file).ok() == Some(sum)
    };
    files.any(|file| {
        (!build_id.is_empty() || link.is_some_and(|(_, sum)| has_checksum(&file, sum)))
            && file.open().is_ok_and(|file| {
                add_matching(symbols, &Source::new(file, elf.allowance()), &build_id)
            })
    })
}

/// Adds the symbols of a debug file, if it has some and belongs to that build.
pub fn add_matching(symbols: &mut Symbols, file: &Source, build_id: &str) -> bool {
    let debug = Elf::parse(file).filter(|elf| elf.has_full_symbols() && elf.build_id() == build_id);
    debug.map(|elf| symbols.add_all(&elf)).is_some()
}

/// Adds MiniDebugInfo: a compressed ELF file with the symbols that `.dynsym` lacks.
pub fn add_embedded(symbols: &mut Symbols, elf: &Elf) -> Option<()> {
    let (_, compressed) = elf.section(".gnu_debugdata")?;
    // The decoder's window holds a second copy, and so does what is read from the result.
    let (limit, mut bytes) = (elf.allowance() / 3, Vec::new());
    // Symbols pack well. Many tiny blocks would take long and give nothing.
    Limit::ProfileBinary.allows(compressed.len() < limit / 3).then_some(())?;
    XzReader::new(compressed, false).take(limit as u64).read_to_end(&mut bytes).ok()?;
    Limit::ProfileBinary.allows(bytes.len() < limit).then_some(())?;
    symbols.add_all(&Elf::parse(&Source::from_bytes(bytes, 2 * limit))?);
    Some(())
}

/// The name and CRC of the debug file.
fn debug_link<'a>(elf: &Elf<'a>) -> Option<(&'a OsStr, u32)> {
    let (name, sum) = elf.section(".gnu_debuglink")?.1.split_last_chunk()?;
    let name = name.split(|byte| *byte == 0).next().filter(|name| !name.contains(&b'/'))?;
    Some((OsStr::from_bytes(name), u32::from_ne_bytes(*sum)))
}

fn checksum(file: &Located) -> io::Result<u32> {
    let mut reader = flate2::CrcReader::new(file.open()?.take(file.metadata.len()));
    io::copy(&mut reader, &mut io::sink())?;
    Ok(reader.crc().sum())
}
