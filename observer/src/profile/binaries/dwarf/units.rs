//! Opens compilation units within bounds, and follows references between them to a function's name.

use super::{Bytes, Failure, scopes::Scopes};
use crate::profile::binaries::symbols::demangle;
use gimli::{
    AttributeValue, DebugAbbrev, DebugAbbrevOffset, DebugInfoOffset, DebuggingInformationEntry,
    Dwarf, NativeEndian, Reader, Section, Unit, UnitHeader, UnitOffset, UnitRef,
};
use std::rc::Rc;

/// A unit's abbreviations and its list of files take up to a hundred times their size once parsed.
/// The largest programs have 20 KiB of the first, and 50 KiB of the second.
const ABBREVIATIONS_MAX: usize = 128 << 10;
const FILES_MAX: u64 = 128 << 10;
const UNITS_MAX: usize = 1 << 18;
const REFERENCES_MAX: usize = 8;
const NAME_MAX: usize = 4096;

pub fn open<'a>(
    dwarf: &Dwarf<Bytes<'a>>,
    header: UnitHeader<Bytes<'a>>,
) -> Result<Unit<Bytes<'a>>, Failure> {
    let all = dwarf.debug_abbrev.reader().slice();
    let own = all.get(header.debug_abbrev_offset().0..).ok_or(Failure::Unreadable)?;
    let own = DebugAbbrev::new(&own[..own.len().min(ABBREVIATIONS_MAX)], NativeEndian);
    let abbreviations = own.abbreviations(DebugAbbrevOffset(0))?;
    for attribute in header.entry(&abbreviations, header.root_offset())?.attrs() {
        if let AttributeValue::DebugLineRef(offset) = attribute.value() {
            let mut program = *dwarf.debug_line.reader();
            program.skip(offset.0)?;
            let (_, format) = program.read_initial_length()?;
            let version = program.read_u16()?;
            program.skip(if version >= 5 { 2 } else { 0 })?;
            (program.read_length(format)? as u64 <= FILES_MAX)
                .then_some(())
                .ok_or(Failure::Unreadable)?;
        }
    }
    Ok(Unit::new_with_abbreviations(dwarf, header, abbreviations.into())?)
}

/// The units of a binary, and those of the file that it shares with others.
pub struct Units<'a> {
    dwarf: &'a Dwarf<Bytes<'a>>,
    /// For each file: the offsets of its units, once they are needed, and the last that was opened.
    starts: [Vec<usize>; 2],
    last: [Option<Rc<Unit<Bytes<'a>>>>; 2],
    /// For each file: those of the last unit that needed them, with its offset.
    scopes: [(Option<usize>, Scopes<'a>); 2],
}

impl<'a> Units<'a> {
    pub fn new(dwarf: &'a Dwarf<Bytes<'a>>) -> Self {
        let (starts, last, scopes) = Default::default();
        Self { dwarf, starts, last, scopes }
    }

    fn file(&self, is_shared: bool) -> Option<&'a Dwarf<Bytes<'a>>> {
        if is_shared { self.dwarf.sup() } else { Some(self.dwarf) }
    }

    fn holding(
        &mut self,
        is_shared: bool,
        offset: DebugInfoOffset,
    ) -> Option<(Rc<Unit<Bytes<'a>>>, UnitOffset)> {
        let (dwarf, at) = (self.file(is_shared)?, usize::from(is_shared));
        let (starts, last) = (&mut self.starts[at], &mut self.last[at]);
        if last.as_ref().is_none_or(|unit| offset.to_unit_offset(&unit.header).is_none()) {
            if starts.is_empty() {
                let mut headers = dwarf.units();
                starts.extend(
                    std::iter::from_fn(|| Some(headers.next().ok()??.offset().0)).take(UNITS_MAX),
                );
            }
            let start = *starts[..starts.partition_point(|start| *start <= offset.0)].last()?;
            *last = Some(open(dwarf, dwarf.unit_header(DebugInfoOffset(start)).ok()?).ok()?.into());
        }
        last.clone()
            .and_then(|unit| Some((offset.to_unit_offset(&unit.header)?, unit)))
            .map(|(at, unit)| (unit, at))
    }

    /// Of an inlined call: with its namespace and class.
    pub fn name_of(
        &mut self,
        first: UnitRef<Bytes<'a>>,
        call: &DebuggingInformationEntry<Bytes<'a>>,
    ) -> Option<String> {
        let (mut entry, mut other, mut is_shared, mut plain) = (call.clone(), None, false, None);
        for _ in 0..REFERENCES_MAX {
            let unit = UnitRef::new(self.file(is_shared)?, other.as_deref().unwrap_or(first.unit));
            let text = |name| {
                let bytes = unit.attr_string(entry.attr_value(name)?).ok()?.slice();
                Some(demangle(&bytes[..bytes.len().min(NAME_MAX)]).into_owned())
            };
            if let Some(name) =
                text(gimli::DW_AT_linkage_name).or_else(|| text(gimli::DW_AT_MIPS_linkage_name))
            {
                return Some(name);
            }
            plain = plain.or_else(|| text(gimli::DW_AT_name));
            let origin = entry.attr_value(gimli::DW_AT_abstract_origin);
            let (to_shared, offset) = match origin.or(entry.attr_value(gimli::DW_AT_specification))
            {
                Some(AttributeValue::UnitRef(offset)) => {
                    entry = unit.entry(offset).ok()?;
                    continue;
                }
                Some(AttributeValue::DebugInfoRef(offset)) => (is_shared, offset),
                Some(AttributeValue::DebugInfoRefSup(offset)) => (true, offset),
                _ => break,
            };
            let Some((unit, offset)) = self.holding(to_shared, offset) else { break };
            (entry, is_shared) = (unit.entry(offset).ok()?, to_shared);
            other = Some(unit);
        }
        // The last entry is the declaration, which stands where the source has it.
        let unit = UnitRef::new(self.file(is_shared)?, other.as_deref().unwrap_or(first.unit));
        let (start, (read, scopes)) =
            (unit.header.offset().0, &mut self.scopes[usize::from(is_shared)]);
        if read.replace(start) != Some(start) {
            *scopes = Scopes::read(unit);
        }
        Some(scopes.around(entry.offset()).fold(plain?, |name, scope| {
            format!("{}::{name}", String::from_utf8_lossy(&scope[..scope.len().min(NAME_MAX)]))
        }))
    }
}
