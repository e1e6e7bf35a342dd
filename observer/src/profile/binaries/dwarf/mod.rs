//! Looks up the lines and the inlined calls of many addresses, in one pass over a binary's DWARF.
//!
//! `addr2line` builds tables that a crafted file can make thousands of times its own size. This keeps
//! only what it finds for the addresses.

mod lines;
mod scopes;
mod units;

use super::{
    debug_files::DwarfFiles,
    elf::{Elf, Source},
};
use gimli::{
    AttributeValue, DwarfSections, EndianSlice, LineInstruction, NativeEndian, RangeIter,
    SectionId, UnitRef,
};
use lines::Files;
use std::{borrow::Cow, ops::Range, sync::Arc};
use units::Units;

type Bytes<'a> = EndianSlice<'a, NativeEndian>;

const INLINED_MAX: usize = 64;
/// Those that are read. The others describe variables and types.
const SECTIONS: [SectionId; 9] = [
    SectionId::DebugAbbrev,
    SectionId::DebugAddr,
    SectionId::DebugInfo,
    SectionId::DebugLine,
    SectionId::DebugLineStr,
    SectionId::DebugRanges,
    SectionId::DebugRngLists,
    SectionId::DebugStr,
    SectionId::DebugStrOffsets,
];

pub type Line = (Arc<str>, u32);

/// What is at one address.
#[derive(Clone, Default)]
pub struct Place {
    /// The functions that were inlined there, outermost first, each with the line that calls it.
    pub inlined: Vec<(Arc<str>, Option<Line>)>,
    pub line: Option<Line>,
    /// One more than the depth in the tree of the last function that was found, or 0.
    depth: isize,
}

#[derive(Debug, PartialEq)]
pub enum Failure {
    TooLarge,
    Unreadable,
    Stopped,
}

impl From<gimli::Error> for Failure {
    fn from(_: gimli::Error) -> Self {
        Self::Unreadable
    }
}

/// A place for each of `addresses`, which are in order. It takes about `max_memory`, and asks
/// `may_go_on` often.
pub fn look_up(
    files: &DwarfFiles,
    addresses: &[u64],
    max_memory: usize,
    may_go_on: &dyn Fn() -> bool,
) -> Result<Vec<Place>, Failure> {
    let main = Source::new(files.main.file.clone(), max_memory / 8 * 7);
    let elf = Elf::parse(&main).filter(|_| files.main.is_unchanged()).ok_or(Failure::Unreadable)?;
    let sections = load(&elf)?;
    let shared = files.shared.clone().map(|file| Source::new(file, elf.allowance()));
    let shared = shared.as_ref().and_then(Elf::parse).map(|elf| load(&elf)).transpose()?;
    search(&sections, shared.as_ref(), addresses, max_memory / 8, may_go_on)
}

type Sections<'a> = DwarfSections<Cow<'a, [u8]>>;

fn load<'a>(elf: &Elf<'a>) -> Result<Sections<'a>, Failure> {
    DwarfSections::load(|id| match elf.find_section(id.name()).filter(|_| SECTIONS.contains(&id)) {
        None => Ok(Cow::default()),
        Some(_) => elf.debug_section(id.name()).ok_or_else(|| match elf.source.is_exhausted() {
            true => Failure::TooLarge,
            false => Failure::Unreadable,
        }),
    })
}

fn search(
    sections: &Sections,
    shared: Option<&Sections>,
    addresses: &[u64],
    room: usize,
    may_go_on: &dyn Fn() -> bool,
) -> Result<Vec<Place>, Failure> {
    let dwarf = sections.borrow_with_sup(shared, |bytes| Bytes::new(bytes, NativeEndian));
    let places = vec![Place::default(); addresses.len()];
    let mut search = Search { addresses, places, units: Units::new(&dwarf), room, may_go_on };
    let (mut headers, mut is_damaged) = (dwarf.units(), false);
    while let Some(header) = headers.next()? {
        // A unit that makes no sense costs only its own lines.
        let searched = units::open(&dwarf, header).and_then(|it| search.unit(it.unit_ref(&dwarf)));
        is_damaged |= searched == Err(Failure::Unreadable);
        searched.or_else(|it| if it == Failure::Unreadable { search.spend(0) } else { Err(it) })?;
    }
    let has_lines = search.places.iter().any(|place| place.line.is_some());
    if is_damaged && !has_lines { Err(Failure::Unreadable) } else { Ok(search.places) }
}

struct Search<'a> {
    addresses: &'a [u64],
    places: Vec<Place>,
    units: Units<'a>,
    /// Bytes that the places may still take.
    room: usize,
    may_go_on: &'a dyn Fn() -> bool,
}

impl<'a> Search<'a> {
    fn spend(&mut self, bytes: usize) -> Result<(), Failure> {
        self.room = self.room.checked_sub(bytes).ok_or(Failure::TooLarge)?;
        if (self.may_go_on)() { Ok(()) } else { Err(Failure::Stopped) }
    }

    /// The indices of the addresses in `code`. What a linker has dropped starts at 0 or 1.
    fn within(&self, code: Range<u64>) -> Range<usize> {
        let [start, end] =
            [code.start, code.end].map(|at| self.addresses.partition_point(|it| *it < at));
        if code.start > 1 { start..end } else { 0..0 }
    }

    fn covered(&mut self, mut ranges: RangeIter<Bytes>) -> Result<Vec<usize>, Failure> {
        let mut covered = Vec::new();
        while let Some(range) = ranges.next()? {
            self.spend(0)?;
            covered.extend(
                self.within(range.begin..range.end).take(self.addresses.len() - covered.len()),
            );
        }
        Ok(covered)
    }

    fn unit(&mut self, unit: UnitRef<'_, Bytes<'a>>) -> Result<(), Failure> {
        if self.covered(unit.unit_ranges()?)?.is_empty() {
            return self.spend(0);
        }
        let mut files = Files::new(unit)?;
        self.add_lines(unit, &mut files)?;
        let mut entries = unit.entries();
        while let Some(entry) = entries.next_dfs()? {
            self.spend(0)?;
            let is_inlined = entry.tag() == gimli::DW_TAG_inlined_subroutine;
            if !is_inlined && entry.tag() != gimli::DW_TAG_subprogram {
                continue;
            }
            let (covered, depth) = (self.covered(unit.die_ranges(entry)?)?, entry.depth() + 1);
            if covered.is_empty() {
                continue;
            } else if !is_inlined {
                // Identical functions may have been merged, and then the last has its way.
                for at in covered {
                    self.places[at] =
                        Place { depth, line: self.places[at].line.take(), inlined: Vec::new() };
                }
                continue;
            }
            let number = |name| match entry.attr_value(name)? {
                AttributeValue::FileIndex(index) => Some(index),
                value => value.udata_value(),
            };
            let name: Arc<str> =
                self.units.name_of(unit, entry).unwrap_or("[inlined]".into()).into();
            let call = number(gimli::DW_AT_call_file).zip(number(gimli::DW_AT_call_line));
            let call = call.and_then(|(file, line)| files.line(file, line));
            self.spend(name.len() + files.take_growth() + 64 * covered.len())?;
            for at in covered {
                let place = &mut self.places[at];
                if (1..depth).contains(&place.depth) && place.inlined.len() < INLINED_MAX {
                    place.inlined.push((name.clone(), call.clone()));
                    place.depth = depth;
                }
            }
        }
        Ok(())
    }

    /// A row of the line program holds up to the address of the next.
    fn add_lines(&mut self, unit: UnitRef<Bytes>, files: &mut Files) -> Result<(), Failure> {
        let program = unit.line_program.clone().ok_or(Failure::Unreadable)?;
        // No compiler adds files in the program itself, and each would be kept.
        let mut instructions = program.header().instructions();
        while let Some(instruction) = instructions.next_instruction(program.header())? {
            if matches!(instruction, LineInstruction::DefineFile(_)) {
                return Err(Failure::Unreadable);
            }
        }
        let mut rows = program.rows();
        let (mut last, mut is_dropped) = (None, false);
        while let Some((_, row)) = rows.next_row()? {
            self.spend(files.take_growth())?;
            match last {
                None => is_dropped = row.address() <= 1,
                Some((start, file, line)) if !is_dropped => {
                    for at in self.within(start..row.address()) {
                        self.places[at].line = files.line(file, line);
                    }
                }
                Some(_) => {}
            }
            let line = row.line().map_or(0, u64::from);
            last = (!row.end_sequence()).then_some((row.address(), row.file_index(), line));
        }
        Ok(())
    }
}

/// For the fuzzer: `bytes` are the sections, with 0xfe 0xfe between them.
#[cfg(any(test, fuzzing))]
pub fn parse_sections(bytes: &[u8]) {
    let ends =
        (0..bytes.len()).filter(|at| bytes[*at..].starts_with(&[0xfe; 2])).chain([bytes.len()]);
    let parts =
        ends.scan(0, |start, end| Some(&bytes[std::mem::replace(start, end + 2).min(end)..end]));
    let parts = Vec::from_iter(SECTIONS.into_iter().zip(parts));
    let part = |id| parts.iter().find(|(known, _)| *known == id).map_or(&[][..], |(_, it)| it);
    let Ok(sections) =
        DwarfSections::load(|id| Ok::<_, std::convert::Infallible>(Cow::from(part(id))));
    let addresses = Vec::from_iter((0..0x2000).step_by(7));
    let _ = search(&sections, Some(&sections), &addresses, 1 << 20, &|| true);
}
