//! Finds the symbols and the DWARF that were stripped from a binary.

use super::{
    elf::{Elf, Source, build_id_text},
    symbols::Symbols,
};
use crate::{
    model::Limit,
    source::files::{Held, Located, Root},
};
use lzma_rust2::XzReader;
use std::{
    ffi::{CStr, OsStr},
    fs::File,
    io::{self, Read},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::Arc,
};

const DEBUG_FOLDER: &str = "/usr/lib/debug";
/// The files that may be a binary's, going only by their checksums, may be this long together.
const CHECKED_MAX: u64 = 384 << 20;

/// Files that are kept open, so that lines can be looked up when a profile is written.
#[derive(Clone)]
pub struct DwarfFiles {
    pub main: Held,
    /// Where `dwz` has moved what the binaries of a package have in common.
    pub shared: Option<Arc<File>>,
}

impl DwarfFiles {
    pub fn of(elf: &Elf, roots: &[Root]) -> Option<Self> {
        elf.find_section(".debug_info")?;
        Some(Self { main: Held::new(elf.source.file.clone()?)?, shared: shared_file(elf, roots) })
    }
}

fn shared_file(elf: &Elf, roots: &[Root]) -> Option<Arc<File>> {
    let link = elf.section(".gnu_debugaltlink")?.1;
    let path = CStr::from_bytes_until_nul(link).ok()?.to_bytes();
    let build_id = build_id_text(&link[path.len() + 1..]);
    let candidates = [by_build_id(&build_id)?, OsStr::from_bytes(path).into()];
    let mut files = roots.iter().flat_map(|root| candidates.iter().filter_map(|c| root.locate(c)));
    files.find_map(|file| {
        let source = Source::new(file.open().ok()?, elf.allowance());
        (Elf::parse(&source)?.build_id() == build_id).then(|| source.file.clone())?
    })
}

fn by_build_id(build_id: &str) -> Option<PathBuf> {
    let (first, rest) = build_id.split_at_checked(2)?;
    Some(format!("{DEBUG_FOLDER}/.build-id/{first}/{rest}.debug").into())
}

/// The separate debug file of a binary at `path`, under one of `roots`.
pub fn find_separate(elf: &Elf, path: &Path, roots: &[Root]) -> Option<Source> {
    let build_id = elf.build_id();
    let link = debug_link(elf);
    let mut candidates = Vec::from_iter(by_build_id(&build_id));
    if let (Some((name, _)), Some(folder)) = (link, path.parent()) {
        let mirrored = Path::new(DEBUG_FOLDER).join(folder.strip_prefix("/").unwrap_or(folder));
        candidates.extend([folder.into(), folder.join(".debug"), mirrored].map(|f| f.join(name)));
    }
    let files = roots.iter().flat_map(|root| candidates.iter().filter_map(|c| root.locate(c)));
    let mut checked = 0u64;
    let mut has_checksum = |file: &Located, sum| {
        checked = checked.saturating_add(file.metadata.len());
        checked <= CHECKED_MAX && checksum(file).ok() == Some(sum)
    };
    files
        .filter(|file| !build_id.is_empty() || link.is_some_and(|(_, sum)| has_checksum(file, sum)))
        .find_map(|file| matching(Source::new(file.open().ok()?, elf.allowance()), &build_id))
}

/// `file`, if it has symbols and belongs to that build.
pub fn matching(file: Source, build_id: &str) -> Option<Source> {
    let debug = Elf::parse(&file)?;
    (debug.has_full_symbols() && debug.build_id() == build_id).then_some(file)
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
