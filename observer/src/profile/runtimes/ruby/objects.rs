//! Reads objects from a running Ruby. It goes on collecting and compacting meanwhile, so every
//! object's type is checked, and every reference is read again once it has been followed.

use super::layout::Layout;
use std::{fs::File, ops::Range, os::unix::fs::FileExt};

const TYPE_MASK: u64 = 0x1f;
pub const CLASS: u64 = 2;
pub const MODULE: u64 = 3;
const STRING: u64 = 5;
const ARRAY: u64 = 7;

/// Set in an array whose items are in the object, and in a string whose bytes are not.
const PLACEMENT_FLAG: u64 = 1 << 13;
const STRING_MAX: u64 = 1024;

/// The table of IDs is an array of arrays, each with a string and a symbol for this many.
const IDS_PER_PAGE: u64 = 512;

pub struct Objects<'a> {
    /// `/proc/PID/mem`.
    pub memory: &'a File,
    pub layout: &'a Layout,
}

impl Objects<'_> {
    pub fn words<const N: usize>(&self, address: u64) -> Option<[u64; N]> {
        let mut words = [0; N];
        self.memory.read_exact_at(bytemuck::cast_slice_mut(&mut words), address).ok()?;
        Some(words)
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        self.words::<1>(address).map(|[word]| word)
    }

    pub fn half_word(&self, address: u64) -> Option<u32> {
        let mut bytes = [0; 4];
        self.memory.read_exact_at(&mut bytes, address).ok()?;
        Some(u32::from_ne_bytes(bytes))
    }

    /// The flags of `object`, if it has one of `types`.
    pub fn flags(&self, object: u64, types: &[u64]) -> Option<u64> {
        self.header::<1>(object, types).map(|[flags]| flags)
    }

    fn header<const N: usize>(&self, object: u64, types: &[u64]) -> Option<[u64; N]> {
        let is_pointer = object.is_multiple_of(8) && object >= 4096;
        let words = self.words(Some(object).filter(|_| is_pointer)?)?;
        types.contains(&(words[0] & TYPE_MASK)).then_some(words)
    }

    /// Applies `read` to the object that `slot` refers to, unless it moves meanwhile.
    pub fn follow<T>(&self, slot: u64, read: impl FnOnce(u64) -> Option<T>) -> Option<T> {
        let object = self.word(slot)?;
        read(object).filter(|_| self.word(slot) == Some(object))
    }

    pub fn string(&self, object: u64) -> Option<String> {
        let [flags, _, len, pointer] = self.header(object, &[STRING])?;
        let (address, len) = match self.layout.string_embedded {
            _ if flags & PLACEMENT_FLAG != 0 => (pointer, len),
            16 => (object + 16, flags >> 14 & 0x1f),
            offset => (object + offset, len),
        };
        let mut bytes = vec![0; len.min(STRING_MAX) as usize];
        self.memory.read_exact_at(&mut bytes, address).ok()?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// The address of an array's item.
    fn slot(&self, array: u64, index: u64) -> Option<u64> {
        let [flags, _, len, _, pointer] = self.header(array, &[ARRAY])?;
        let is_embedded = flags & PLACEMENT_FLAG != 0;
        let (items, len) =
            if is_embedded { (array + 16, flags >> 15 & 0x7f) } else { (pointer, len) };
        (index < len).then(|| items.wrapping_add(index * 8))
    }

    /// `table` is the address of `ruby_global_symbols.ids`.
    pub fn id_name(&self, table: u64, id: u64) -> Option<String> {
        let serial = if id > self.layout.last_operator_id { id >> 4 } else { id };
        self.follow(table, |pages| {
            self.follow(self.slot(pages, serial / IDS_PER_PAGE)?, |page| {
                self.follow(self.slot(page, serial % IDS_PER_PAGE * 2)?, |name| self.string(name))
            })
        })
    }

    /// Finds the table of IDs, which has no exported symbol, among a binary's variables: it comes
    /// two words after a count, and knows that each operator is its own ID.
    pub fn find_id_table(&self, data: Range<u64>) -> Option<u64> {
        let start = data.start.checked_next_multiple_of(8)?;
        let mut words = vec![0u64; data.end.checked_sub(start)? as usize / 8];
        self.memory.read_exact_at(bytemuck::cast_slice_mut(&mut words), start).ok()?;
        let is_likely = |near: &[u64]| (256..1 << 28).contains(&near[0]) && near[2] >= 4096;
        let likely = (2..).zip(words.windows(3)).filter(|(_, near)| is_likely(near));
        likely.map(|(index, _)| start + index * 8).take(4096).find(|table| {
            ["+", "<"].iter().all(|operator| {
                self.id_name(*table, operator.as_bytes()[0].into()).as_deref() == Some(operator)
            })
        })
    }
}
