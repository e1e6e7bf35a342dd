//! Reads parts of an ELF file. It copies and never maps, so a file that shrinks is only an error.

use crate::model::Limit;
use flate2::bufread::ZlibDecoder;
use object::{
    Endianness, ReadCache, ReadRef,
    elf::{self, FileHeader32, FileHeader64, Rela64, Sym32, Sym64},
    read::elf::{FileHeader, NoteIterator, ProgramHeader, SectionHeader, Sym},
};
use std::{
    borrow::Cow,
    cell::{Cell, OnceCell},
    ffi::CStr,
    fs::File,
    io::{Cursor, Read, Seek},
    ops::Range,
    sync::Arc,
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
    /// For what is read later, or in pieces.
    pub file: Option<Arc<File>>,
    allowance: Cell<u64>,
    is_exhausted: Cell<bool>,
}

impl Source {
    /// At most `allowance` bytes are read, whatever the file's headers claim.
    pub fn new(file: impl Into<Arc<File>>, allowance: usize) -> Self {
        let file = file.into();
        Self { file: Some(file.clone()), ..Self::of(file, allowance) }
    }

    pub fn from_bytes(bytes: Vec<u8>, allowance: usize) -> Self {
        Self::of(Cursor::new(bytes), allowance)
    }

    fn of(stream: impl Stream + 'static, allowance: usize) -> Self {
        let (allowance, is_exhausted) = (Cell::new(allowance as u64), Cell::new(false));
        Self { cache: ReadCache::new(Box::new(stream)), file: None, allowance, is_exhausted }
    }

    /// Whether a read has been refused for its size.
    pub fn is_exhausted(&self) -> bool {
        self.is_exhausted.get()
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
        // More memory would not help a file that claims more than it has.
        (offset.saturating_add(size) <= self.len()?).then_some(()).ok_or(())?;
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

impl Segment {
    /// Where `address` is in the file, and how many of the segment's bytes are there.
    pub fn place_of(&self, address: u64) -> Option<(u64, u64)> {
        let into = address.checked_sub(self.address).filter(|at| *at < self.file_size)?;
        Some((self.offset.checked_add(into)?, self.file_size - into))
    }
}

#[derive(Clone, Copy)]
pub struct Section {
    name: u32,
    kind: u32,
    is_compressed: bool,
    link: u32,
    align: u64,
    pub address: u64,
    pub offset: u64,
    pub size: u64,
}

#[derive(Clone, Copy)]
pub struct Symbol<'a> {
    pub name: &'a [u8],
    pub address: u64,
    pub size: u64,
    pub is_local: bool,
    pub is_code: bool,
}

/// One of the two lists is empty.
#[derive(Clone, Copy, Default)]
struct SymbolTable<'a> {
    wide: &'a [Sym64<Endianness>],
    narrow: &'a [Sym32<Endianness>],
    names: &'a [u8],
}

impl<'a> SymbolTable<'a> {
    /// A name that never ends must not be searched again for each symbol.
    fn name(self, at: u32) -> &'a [u8] {
        let name = self.names.get(at as usize..).unwrap_or_default();
        let name = &name[..name.len().min(4096)];
        CStr::from_bytes_until_nul(name).map_or(name, CStr::to_bytes)
    }

    fn symbol(self, symbol: &impl Sym<Endian = Endianness>) -> Option<Symbol<'a>> {
        let (name, size) = (self.name(symbol.st_name(ENDIAN)), symbol.st_size(ENDIAN).into());
        let is_code = match symbol.st_type() {
            elf::STT_FUNC | elf::STT_GNU_IFUNC => true,
            // Assemblers leave functions untyped, but so they do labels.
            kind => kind == elf::STT_NOTYPE && size != 0,
        };
        let (address, is_local) = (symbol.st_value(ENDIAN).into(), symbol.is_local());
        let is_defined = !symbol.is_undefined(ENDIAN) && !name.is_empty();
        is_defined.then_some(Symbol { name, address, size, is_local, is_code })
    }

    fn defined(self) -> impl Iterator<Item = Symbol<'a>> + Clone {
        let narrow = self.narrow.iter().filter_map(move |symbol| self.symbol(symbol));
        self.wide.iter().filter_map(move |symbol| self.symbol(symbol)).chain(narrow)
    }
}

pub struct Elf<'a> {
    pub source: &'a Source,
    pub is_32_bit: bool,
    /// Each with its type and its alignment.
    headers: Vec<(u32, u64, Segment)>,
    sections: Vec<Section>,
    section_names: &'a [u8],
    /// `.dynsym` and `.symtab`, which many look at.
    symbol_tables: [OnceCell<SymbolTable<'a>>; 2],
}

impl<'a> Elf<'a> {
    /// `None` for anything but an ELF file in this machine's byte order.
    pub fn parse(source: &'a Source) -> Option<Self> {
        Self::parse_as::<FileHeader64<_>>(source)
            .or_else(|| Self::parse_as::<FileHeader32<_>>(source))
    }

    fn parse_as<H: FileHeader<Endian = Endianness>>(source: &'a Source) -> Option<Self> {
        let file = H::parse(source).ok()?;
        file.endian().ok().filter(|endian| *endian == ENDIAN)?;
        let headers = file.program_headers(ENDIAN, source).ok()?.iter().map(|header| {
            let segment = Segment {
                offset: header.p_offset(ENDIAN).into(),
                file_size: header.p_filesz(ENDIAN).into(),
                address: header.p_vaddr(ENDIAN).into(),
                memory_size: header.p_memsz(ENDIAN).into(),
                executable: header.p_flags(ENDIAN) & elf::PF_X != 0,
                writable: header.p_flags(ENDIAN) & elf::PF_W != 0,
            };
            (header.p_type(ENDIAN), header.p_align(ENDIAN).into(), segment)
        });
        let sections = file.section_headers(ENDIAN, source).unwrap_or_default().iter();
        let sections = sections.map(|header| Section {
            name: header.sh_name(ENDIAN),
            kind: header.sh_type(ENDIAN),
            is_compressed: header.sh_flags(ENDIAN).into() & u64::from(elf::SHF_COMPRESSED) != 0,
            link: header.sh_link(ENDIAN),
            align: header.sh_addralign(ENDIAN).into(),
            address: header.sh_addr(ENDIAN).into(),
            offset: header.sh_offset(ENDIAN).into(),
            size: header.sh_size(ENDIAN).into(),
        });
        let mut elf = Self {
            source,
            is_32_bit: !file.is_type_64(),
            headers: headers.collect(),
            sections: sections.collect(),
            section_names: &[],
            symbol_tables: Default::default(),
        };
        let names = file.shstrndx(ENDIAN, source).ok().and_then(|at| elf.sections.get(at as usize));
        elf.section_names = names.and_then(|names| elf.bytes_of(names)).unwrap_or_default();
        Some(elf)
    }

    /// The bytes that may still be read, of this file or of one that stands in for a part of it.
    pub fn allowance(&self) -> usize {
        self.source.allowance.get() as usize
    }

    fn headers_of(&self, wanted: u32) -> impl Iterator<Item = (u64, Segment)> {
        self.headers
            .iter()
            .filter(move |(kind, ..)| *kind == wanted)
            .map(|(_, align, it)| (*align, *it))
    }

    pub fn segments(&self) -> impl Iterator<Item = Segment> {
        self.headers_of(elf::PT_LOAD).map(|(_, segment)| segment)
    }

    /// Up to `len` of the bytes that are loaded at `address`.
    pub fn bytes_at(&self, address: u64, len: u64) -> Option<&'a [u8]> {
        let (offset, left) = self.segments().find_map(|segment| segment.place_of(address))?;
        self.source.read_bytes_at(offset, len.min(left)).ok()
    }

    /// A debug file has the headers of the sections that were left in its binary, and those are not found.
    pub fn find_section(&self, name: &str) -> Option<&Section> {
        self.sections.iter().find(|section| {
            let found = self.section_names.get(section.name as usize..).unwrap_or_default();
            found.strip_prefix(name.as_bytes()).is_some_and(|rest| rest.first() == Some(&0))
                && section.kind != elf::SHT_NOBITS
                && section.size > 0
        })
    }

    fn bytes_of(&self, section: &Section) -> Option<&'a [u8]> {
        self.source.read_bytes_at(section.offset, section.size).ok()
    }

    /// Its address and bytes.
    pub fn section(&self, name: &str) -> Option<(u64, &'a [u8])> {
        self.find_section(name).and_then(|section| Some((section.address, self.bytes_of(section)?)))
    }

    /// The bytes of a section of DWARF, which may be compressed with zlib.
    pub fn debug_section(&self, name: &str) -> Option<Cow<'a, [u8]>> {
        let section = self.find_section(name)?;
        let bytes = self.bytes_of(section)?;
        if !section.is_compressed {
            return Some(bytes.into());
        }
        // Three words: the format, the size and the alignment.
        let (header, packed) = bytes.split_at_checked(if self.is_32_bit { 12 } else { 24 })?;
        let size = u32::from_ne_bytes(*header[header.len() / 3..].first_chunk()?);
        self.source.spend(size.into()).ok()?;
        let mut unpacked = Vec::new();
        unpacked.try_reserve_exact(size as usize).ok()?;
        unpacked.resize(size as usize, 0);
        ZlibDecoder::new(packed).read_exact(&mut unpacked).ok()?;
        Some(unpacked.into())
    }

    /// The address and bytes of `.eh_frame_hdr`, found without section headers.
    pub fn unwind_header(&self) -> Option<(u64, &'a [u8])> {
        let (_, header) = self.headers_of(elf::PT_GNU_EH_FRAME).next()?;
        Some((header.address, self.source.read_bytes_at(header.offset, header.file_size).ok()?))
    }

    /// In hex; empty if there is none.
    pub fn build_id(&self) -> String {
        let sections = self.sections.iter().filter(|section| section.kind == elf::SHT_NOTE);
        let sections = sections.map(|it| (it.align, it.offset, it.size));
        let segments =
            self.headers_of(elf::PT_NOTE).map(|(align, it)| (align, it.offset, it.file_size));
        // Notes have the same form in a 32-bit file.
        let notes = sections.chain(segments).filter_map(|(align, offset, size)| {
            let bytes = self.source.read_bytes_at(offset, size).ok()?;
            NoteIterator::<FileHeader64<Endianness>>::new(ENDIAN, align, bytes).ok()
        });
        let id = notes.flat_map(|notes| notes.map_while(Result::ok)).find(|note| {
            note.name() == elf::ELF_NOTE_GNU && note.n_type(ENDIAN) == elf::NT_GNU_BUILD_ID
        });
        build_id_text(id.map(|note| note.desc()).unwrap_or_default())
    }

    pub fn has_full_symbols(&self) -> bool {
        self.sections.iter().any(|section| section.kind == elf::SHT_SYMTAB)
    }

    /// What it defines, from `.symtab` if it has one and from `.dynsym` if not.
    pub fn symbols(&self) -> impl Iterator<Item = Symbol<'a>> + Clone + use<'a> {
        self.table(if self.has_full_symbols() { elf::SHT_SYMTAB } else { elf::SHT_DYNSYM })
            .defined()
    }

    pub fn exports(&self) -> impl Iterator<Item = Symbol<'a>> + use<'a> {
        self.table(elf::SHT_DYNSYM).defined()
    }

    /// The address of the word in which the loader puts that of an imported function.
    pub fn import_slot(&self, name: &str) -> Option<u64> {
        let table = self.table(elf::SHT_DYNSYM);
        let index = table.wide.iter().position(|symbol| {
            symbol.is_undefined(ENDIAN) && table.name(symbol.st_name(ENDIAN)) == name.as_bytes()
        })?;
        let sections = self.sections.iter().filter(|section| section.kind == elf::SHT_RELA);
        let lists = sections.filter_map(|it| object::slice_from_all_bytes(self.bytes_of(it)?).ok());
        let is_for_it = |it: &&Rela64<Endianness>| it.r_sym(ENDIAN, false) as usize == index;
        lists.flatten().find(is_for_it).map(|relocation| relocation.r_offset.get(ENDIAN))
    }

    fn table(&self, kind: u32) -> SymbolTable<'a> {
        let read = || {
            let section = self.sections.iter().find(|section| section.kind == kind)?;
            let bytes = self.bytes_of(section)?;
            let (wide, narrow) = if self.is_32_bit { (&[][..], bytes) } else { (bytes, &[][..]) };
            Some(SymbolTable {
                wide: object::slice_from_all_bytes(wide).ok()?,
                narrow: object::slice_from_all_bytes(narrow).ok()?,
                names: self.bytes_of(self.sections.get(section.link as usize)?)?,
            })
        };
        *self.symbol_tables[usize::from(kind == elf::SHT_SYMTAB)]
            .get_or_init(|| read().unwrap_or_default())
    }
}

/// In hex; empty if it is too short or too long to be one.
pub fn build_id_text(bytes: &[u8]) -> String {
    let bytes = Some(bytes).filter(|bytes| (2..=64).contains(&bytes.len()));
    bytes.unwrap_or_default().iter().map(|byte| format!("{byte:02x}")).collect()
}
