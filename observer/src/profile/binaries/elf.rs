//! Reads parts of an ELF file. It copies and never maps, so a file that shrinks is only an error.

use crate::model::Limit;
use object::{
    Endianness, ReadCache, ReadRef,
    elf::{self, FileHeader64, ProgramHeader64, Sym64},
    read::elf::{FileHeader, ProgramHeader, SectionHeader, SectionTable, Sym},
};
use std::{
    cell::Cell,
    ffi::CStr,
    io::{Cursor, Read, Seek},
    ops::Range,
};

/// What the cache adds to each read.
const READ_OVERHEAD: u64 = 96;

const ENDIAN: Endianness =
    if cfg!(target_endian = "little") { Endianness::Little } else { Endianness::Big };

trait Stream: Read + Seek {}
impl<T: Read + Seek> Stream for T {}

/// The bytes of a file that have been asked for.
pub struct Source {
    cache: ReadCache<Box<dyn Stream>>,
    allowance: Cell<u64>,
    is_exhausted: Cell<bool>,
}

impl Source {
    /// At most `allowance` bytes are read, whatever the file's headers claim.
    pub fn new(file: impl Read + Seek + 'static, allowance: usize) -> Self {
        let (allowance, is_exhausted) = (Cell::new(allowance as u64), Cell::new(false));
        Self { cache: ReadCache::new(Box::new(file)), allowance, is_exhausted }
    }

    pub fn from_bytes(bytes: Vec<u8>, allowance: usize) -> Self {
        Self::new(Cursor::new(bytes), allowance)
    }

    fn spend(&self, size: u64) -> Result<(), ()> {
        let left = self.allowance.get().checked_sub(size.saturating_add(READ_OVERHEAD));
        if left.is_none() && !self.is_exhausted.replace(true) {
            Limit::ProfileBinary.hit();
        }
        left.map(|left| self.allowance.set(left)).ok_or(())
    }
}

impl<'a> ReadRef<'a> for &'a Source {
    fn len(self) -> Result<u64, ()> {
        self.cache.len()
    }

    fn read_bytes_at(self, offset: u64, size: u64) -> Result<&'a [u8], ()> {
        self.spend(size)?;
        self.cache.read_bytes_at(offset, size)
    }

    fn read_bytes_at_until(self, range: Range<u64>, delimiter: u8) -> Result<&'a [u8], ()> {
        self.spend(0)?;
        let bytes = self.cache.read_bytes_at_until(range, delimiter)?;
        self.allowance.set(self.allowance.get().saturating_sub(bytes.len() as u64));
        Ok(bytes)
    }
}

/// A part of the file that is loaded into memory.
#[derive(Clone, Copy)]
pub struct Segment {
    pub offset: u64,
    pub file_size: u64,
    pub address: u64,
    pub memory_size: u64,
    pub executable: bool,
    pub writable: bool,
}

pub struct Symbol<'a> {
    pub name: &'a [u8],
    pub address: u64,
    pub size: u64,
    pub is_local: bool,
}

pub struct Elf<'a> {
    source: &'a Source,
    headers: &'a [ProgramHeader64<Endianness>],
    sections: SectionTable<'a, FileHeader64<Endianness>, &'a Source>,
}

impl<'a> Elf<'a> {
    /// `None` for anything but a 64-bit ELF file in this machine's byte order.
    pub fn parse(source: &'a Source) -> Option<Self> {
        let header = FileHeader64::<Endianness>::parse(source).ok()?;
        header.endian().ok().filter(|endian| *endian == ENDIAN)?;
        let headers = header.program_headers(ENDIAN, source).ok()?;
        Some(Self {
            source,
            headers,
            sections: header.sections(ENDIAN, source).unwrap_or_default(),
        })
    }

    /// The bytes that may still be read, of this file or of one that stands in for a part of it.
    pub fn allowance(&self) -> usize {
        self.source.allowance.get() as usize
    }

    pub fn segments(&self) -> impl Iterator<Item = Segment> {
        let loads = self.headers.iter().filter(|header| header.p_type(ENDIAN) == elf::PT_LOAD);
        loads.map(|header| Segment {
            offset: header.p_offset(ENDIAN),
            file_size: header.p_filesz(ENDIAN),
            address: header.p_vaddr(ENDIAN),
            memory_size: header.p_memsz(ENDIAN),
            executable: header.p_flags(ENDIAN) & elf::PF_X != 0,
            writable: header.p_flags(ENDIAN) & elf::PF_W != 0,
        })
    }

    /// Up to `len` of the bytes that are loaded at `address`.
    pub fn bytes_at(&self, address: u64, len: u64) -> Option<&'a [u8]> {
        self.segments().find_map(|segment| {
            let into = address.checked_sub(segment.address).filter(|at| *at < segment.file_size)?;
            let len = len.min(segment.file_size - into);
            self.source.read_bytes_at(segment.offset.checked_add(into)?, len).ok()
        })
    }

    /// Its address and bytes.
    pub fn section(&self, name: &str) -> Option<(u64, &'a [u8])> {
        let (_, section) = self.sections.section_by_name(ENDIAN, name.as_bytes())?;
        let bytes = section.data(ENDIAN, self.source).ok().filter(|bytes| !bytes.is_empty())?;
        Some((section.sh_addr(ENDIAN), bytes))
    }

    /// The address and bytes of `.eh_frame_hdr`, found without section headers.
    pub fn unwind_header(&self) -> Option<(u64, &'a [u8])> {
        let header = self.headers.iter().find(|h| h.p_type(ENDIAN) == elf::PT_GNU_EH_FRAME)?;
        Some((header.p_vaddr(ENDIAN), header.data(ENDIAN, self.source).ok()?))
    }

    /// In hex; empty if there is none.
    pub fn build_id(&self) -> String {
        let sections = self.sections.iter().filter_map(|s| s.notes(ENDIAN, self.source).ok()?);
        let segments = self.headers.iter().filter_map(|h| h.notes(ENDIAN, self.source).ok()?);
        let id =
            sections.chain(segments).flat_map(|notes| notes.map_while(Result::ok)).find(|note| {
                note.name() == elf::ELF_NOTE_GNU && note.n_type(ENDIAN) == elf::NT_GNU_BUILD_ID
            });
        let bytes = id.map(|note| note.desc()).filter(|bytes| (2..=64).contains(&bytes.len()));
        bytes.unwrap_or_default().iter().map(|byte| format!("{byte:02x}")).collect()
    }

    pub fn has_full_symbols(&self) -> bool {
        self.sections.iter().any(|section| section.sh_type(ENDIAN) == elf::SHT_SYMTAB)
    }

    /// The functions that it defines, from `.symtab` if it has one and from `.dynsym` if not.
    pub fn functions(&self) -> impl Iterator<Item = Symbol<'a>> + Clone {
        self.table(if self.has_full_symbols() { elf::SHT_SYMTAB } else { elf::SHT_DYNSYM }, is_code)
    }

    pub fn exports(&self) -> impl Iterator<Item = Symbol<'a>> {
        self.table(elf::SHT_DYNSYM, |_| true)
    }

    fn table(
        &self,
        kind: u32,
        wanted: fn(&Sym64<Endianness>) -> bool,
    ) -> impl Iterator<Item = Symbol<'a>> + Clone {
        let read = || {
            let table = self.sections.iter().find(|section| section.sh_type(ENDIAN) == kind)?;
            let names = self.sections.section(table.link(ENDIAN)).ok()?;
            let symbols: &[Sym64<Endianness>] = table.data_as_array(ENDIAN, self.source).ok()?;
            Some((symbols, names.data(ENDIAN, self.source).ok()?))
        };
        let (symbols, names) = read().unwrap_or_default();
        let defined = symbols.iter().filter(move |it| !it.is_undefined(ENDIAN) && wanted(it));
        defined.filter_map(move |symbol| {
            // A name that never ends must not be searched again for each symbol.
            let name = names.get(symbol.st_name(ENDIAN) as usize..)?;
            let name = &name[..name.len().min(4096)];
            let name = CStr::from_bytes_until_nul(name).map_or(name, CStr::to_bytes);
            let (address, size) = (symbol.st_value(ENDIAN), symbol.st_size(ENDIAN));
            (!name.is_empty()).then_some(Symbol {
                name,
                address,
                size,
                is_local: symbol.is_local(),
            })
        })
    }
}

fn is_code(symbol: &Sym64<Endianness>) -> bool {
    match symbol.st_type() {
        elf::STT_FUNC | elf::STT_GNU_IFUNC => true,
        // Assemblers leave functions untyped, but so they do labels.
        kind => kind == elf::STT_NOTYPE && symbol.st_size(ENDIAN) != 0,
    }
}
