//! Names, lines, inlined calls and frame sizes of Go code, from the tables that its runtime needs and
//! that stripping leaves. `runtime/symtab.go` defines them.
//!
//! They are a quarter of a binary, and a host may run many. So only the index is kept, and the rest is
//! read for each new instruction.

mod module_data;
mod pieces;
mod unwind;

pub use unwind::Unwind;

use super::elf::Elf;
use crate::model::Limit;
use pieces::Pieces;
use std::ops::Range;

/// The first word of the tables: for Go 1.18 and 1.19, and from 1.20.
const MAGICS: [u32; 2] = [0xffff_fff0, 0xffff_fff1];
const INLINED_MAX: usize = 32;
/// Of one function's table of values.
const RUNS_MAX: usize = 1 << 16;
/// The places of the inlining tables among those of a function.
const INLINE_INDEX: u32 = 2;
const INLINE_TREE: u32 = 3;

pub struct Tables {
    pieces: Pieces,
    is_before_1_20: bool,
    /// Bytes in the unit by which addresses advance.
    quantum: u64,
    pub code: Range<u64>,
    /// Addresses of its parts.
    names: u64,
    unit_files: u64,
    files: u64,
    values: u64,
    functions: u64,
    function_data: u64,
    /// In order: each function's offset in the code, and that of its record in `functions`.
    index: Box<[[u32; 2]]>,
}

pub struct Call {
    pub name: String,
    pub file: String,
    pub line: u32,
}

/// What the tables say of one instruction.
pub struct Site {
    pub function_start: u64,
    /// The function, and then those that were inlined here, outermost first.
    pub calls: Vec<Call>,
    pub unwind: Option<Unwind>,
}

/// Each value holds up to that offset in its function.
struct Values(Vec<(u64, i32)>);

impl Values {
    /// A negative value says that there is none.
    fn at(&self, offset: u64) -> Option<u32> {
        self.0.get(self.0.partition_point(|(end, _)| *end <= offset))?.1.try_into().ok()
    }
}

impl Tables {
    pub fn read(elf: &Elf, max_size: usize) -> Option<Self> {
        let pieces = Pieces::new(elf.source.file.clone()?, elf.segments())?;
        let module = module_data::find(elf, &pieces).filter(|_| !elf.is_32_bit)?;
        Self::new(pieces, &module, max_size)
    }

    /// `module` is the start of the runtime's `moduledata`.
    fn new(pieces: Pieces, module: &module_data::Words, max_size: usize) -> Option<Self> {
        let [magic, sizes, count] = pieces.numbers::<u32, 3>(module[0])?;
        Limit::ProfileBinary.allows(count as usize * 8 < max_size / 2).then_some(())?;
        let mut index = vec![[0; 2]; count as usize];
        pieces.fill(module[16], bytemuck::cast_slice_mut(&mut index))?;
        let is_before_1_20 = magic == MAGICS[0];
        Some(Self {
            pieces,
            is_before_1_20,
            quantum: sizes.to_ne_bytes()[2].into(),
            code: Some(module[22]..module[21]).filter(|code| !code.is_empty())?,
            names: module[1],
            unit_files: module[4],
            files: module[7],
            values: module[10],
            functions: module[13],
            function_data: module[if is_before_1_20 { 38 } else { 40 }],
            index: index.into(),
        })
    }

    pub fn size(&self) -> usize {
        size_of_val(&*self.index)
    }

    /// It reads the file, and so may block.
    pub fn site(&self, address: u64) -> Option<Site> {
        (self.code.contains(&address) && self.pieces.held.is_unchanged()).then_some(())?;
        let in_code = address - self.code.start;
        let after = self.index.partition_point(|[entry, _]| u64::from(*entry) <= in_code);
        let &[entry, record] = self.index[..after].last()?;
        let (offset, record) = (in_code - u64::from(entry), place(self.functions, record, 1));

        let [_, name, _, _, sizes, files, lines, value_tables, unit] =
            self.pieces.numbers(record)?;
        let tail = place(record, if self.is_before_1_20 { 9 } else { 10 }, 4);
        let [_, flags, _, data_tables] = self.pieces.numbers::<u8, 4>(tail)?;
        let table =
            |index: u32| self.pieces.numbers::<u32, 1>(place(tail.wrapping_add(4), index, 4));
        let inlining = || {
            (value_tables > INLINE_INDEX && u32::from(data_tables) > INLINE_TREE).then_some(())?;
            let ([indices], [tree]) =
                (table(INLINE_INDEX)?, table(INLINE_TREE.checked_add(value_tables)?)?);
            (tree != u32::MAX).then(|| (self.values(indices), place(self.function_data, tree, 1)))
        };
        let (files, lines, inlining) = (self.values(files), self.values(lines), inlining());
        let call = |name: u32, offset: u64| {
            let file = files.at(offset).and_then(|index| self.file(unit.wrapping_add(index)));
            let name = self.pieces.text(place(self.names, name, 1))?;
            Some(Call { name, file: file.unwrap_or_default(), line: lines.at(offset).unwrap_or(0) })
        };

        let (mut calls, mut at) = (Vec::new(), offset);
        while calls.len() < INLINED_MAX
            && let Some((indices, tree)) = &inlining
            && let Some(index) = indices.at(at)
        {
            // Its name, and an instruction that has the position of the call.
            let fields = match self.is_before_1_20 {
                true => place(*tree, index, 20).wrapping_add(12),
                false => place(*tree, index, 16).wrapping_add(4),
            };
            let [name, caller_at] = self.pieces.numbers::<u32, 2>(fields)?;
            calls.push(call(name, at)?);
            at = caller_at.into();
        }
        let function = call(name, at)?;
        let unwind =
            self.values(sizes).at(offset).map(|size| Unwind::new(&function.name, flags, size));
        calls.push(function);
        calls.reverse();
        Some(Site { function_start: address - offset, calls, unwind })
    }

    fn file(&self, index: u32) -> Option<String> {
        let [at] = self.pieces.numbers::<u32, 1>(place(self.unit_files, index, 4))?;
        self.pieces.text(place(self.files, at, 1))
    }

    /// A table is pairs of varints: a zigzag change of the value, and how far it then holds.
    fn values(&self, table: u32) -> Values {
        let mut bytes = self.pieces.bytes(place(self.values, table, 1));
        let mut varint = || {
            (0..5)
                .try_fold(0u32, |sum, at| match bytes.next() {
                    Some(byte @ 0x80..) => Ok(sum | u32::from(byte & 0x7f) << (7 * at)),
                    last => Err(last.map(|byte| sum | u32::from(byte) << (7 * at))),
                })
                .err()?
        };
        let (mut runs, mut end, mut value) = (Vec::new(), 0u64, -1i32);
        while table != 0
            && runs.len() < RUNS_MAX
            && let Some(change) = varint().filter(|change| *change != 0 || runs.is_empty())
            && let Some(len) = varint()
        {
            value = value.wrapping_add((change >> 1) as i32 ^ -((change & 1) as i32));
            end += u64::from(len) * self.quantum;
            runs.push((end, value));
        }
        Values(runs)
    }
}

/// The address of an item in an array.
fn place(array: u64, index: u32, item_size: u64) -> u64 {
    array.wrapping_add(u64::from(index) * item_size)
}

/// For the fuzzer: takes `file` as loaded at 0, with every part of the tables at its start.
#[cfg(any(test, fuzzing))]
pub fn parse_tables(file: std::fs::File) {
    let (offset, address, file_size, memory_size) = (0, 0, u64::MAX, 0);
    let whole = super::elf::Segment {
        offset,
        address,
        file_size,
        memory_size,
        executable: true,
        writable: true,
    };
    let mut module: module_data::Words = [0; _];
    (module[16], module[21]) = (12, 4096);
    let tables = Pieces::new(file.into(), [whole].into_iter())
        .and_then(|it| Tables::new(it, &module, 1 << 20));
    for site in (0..4096).step_by(257).filter_map(|address| tables.as_ref()?.site(address)) {
        assert!(site.calls.len() <= INLINED_MAX + 1);
    }
}
