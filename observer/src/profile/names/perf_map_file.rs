//! Finds the line for an address in a perf map, without keeping the map.
//!
//! A map can grow to gigabytes, and a later line overrides an earlier one. So it is searched from
//! its end, a block at a time, and all that is kept of a block is a hint of the addresses in it.

use crate::{model::Limit, source::files::Located};
use foldhash::HashMap;
use std::{
    fs::File,
    ops::Range,
    os::unix::fs::{FileExt, MetadataExt},
    sync::Arc,
    time::SystemTime,
};

/// A block holds the lines that start within so many bytes of the file.
const BLOCK_BYTES: u64 = 16 << 10;
/// The rest of a longer line is ignored.
const LINE_MAX: u64 = 2 << 10;
/// Only so much of the end of a file is searched.
const SEARCHED_MAX: u64 = 256 << 20;
/// Passing over a block by its hint takes about as long as parsing this many bytes.
const HINT_COST: u64 = 8;
/// A hint knows addresses by granules of 16 KiB.
const GRANULE_BITS: u32 = 14;

/// The addresses that the lines of a block may cover: a range, and a Bloom filter within it.
struct Hint {
    range: Range<u64>,
    granules: [u64; 16],
}

impl Hint {
    const EMPTY: Self = Self { range: Range { start: u64::MAX, end: 0 }, granules: [0; _] };

    fn place(granule: u64) -> (usize, u64) {
        let bit = granule.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 54;
        (bit as usize / 64, 1 << (bit % 64))
    }

    fn add(&mut self, code: &Range<u64>) {
        self.range = self.range.start.min(code.start)..self.range.end.max(code.end);
        let (first, last) = (code.start >> GRANULE_BITS, code.end >> GRANULE_BITS);
        if last - first > 32 {
            self.granules = [u64::MAX; _];
        } else {
            (first..=last).map(Self::place).for_each(|(word, bit)| self.granules[word] |= bit);
        }
    }

    fn may_cover(&self, address: u64) -> bool {
        let (word, bit) = Self::place(address >> GRANULE_BITS);
        self.range.contains(&address) && self.granules[word] & bit != 0
    }
}

pub enum Search {
    Found(String),
    Absent,
    /// A block must be read, and that was not allowed.
    NeedsRead,
    OutOfAllowance,
}

pub struct MapFile {
    file: File,
    /// Device and inode number.
    id: (u64, u64),
    pub len: u64,
    modified: Option<SystemTime>,
    /// The last bytes before `len`. If they change, the file was rewritten, and has not just grown.
    tail: [u8; 64],
    /// By the number of the block.
    hints: HashMap<u64, Box<Hint>>,
}

impl MapFile {
    pub fn open(found: &Located) -> Option<Self> {
        let (file, id) = (found.open().ok()?, (found.metadata.dev(), found.metadata.ino()));
        Some(Self { file, id, len: 0, modified: None, tail: [0; _], hints: HashMap::default() })
    }

    pub fn is(&self, found: &Located) -> bool {
        self.id == (found.metadata.dev(), found.metadata.ino())
    }

    pub fn size(&self) -> usize {
        self.hints.len() * (size_of::<Hint>() + 48)
    }

    fn tail_before(&self, len: u64) -> [u8; 64] {
        let (mut tail, start) = ([0; 64], len.saturating_sub(64));
        let _ = self.file.read_at(&mut tail[..(len - start) as usize], start);
        tail
    }

    /// Takes up what has been written since the last call. Says whether earlier answers still hold.
    pub fn refresh(&mut self) -> bool {
        let now = self.file.metadata().map(|metadata| (metadata.len(), metadata.modified().ok()));
        let (len, modified) = now.unwrap_or((self.len, self.modified));
        let is_untouched =
            (len, modified) == (self.len, std::mem::replace(&mut self.modified, modified));
        let has_only_grown =
            (is_untouched || len > self.len) && self.tail_before(self.len) == self.tail;
        if len != self.len || !has_only_grown {
            let unchanged = if has_only_grown { first_block_past(self.len) } else { 0 };
            let searched = len.saturating_sub(SEARCHED_MAX) / BLOCK_BYTES;
            self.hints.retain(|block, _| (searched..unchanged).contains(block));
            (self.len, self.tail) = (len, self.tail_before(len));
        }
        has_only_grown
    }

    /// Looks for the last line that covers `address`, among those that were not whole when the file
    /// had `searched_len` bytes. Takes the work, in bytes, off `allowance`.
    pub fn search(
        &mut self,
        address: u64,
        searched_len: u64,
        may_read: bool,
        allowance: &mut u64,
    ) -> Search {
        let (wanted, reach) =
            (first_block_past(searched_len), self.len.saturating_sub(SEARCHED_MAX));
        for block in (wanted.max(reach / BLOCK_BYTES)..self.len.div_ceil(BLOCK_BYTES)).rev() {
            let is_skipped = self.hints.get(&block).is_some_and(|hint| !hint.may_cover(address));
            let cost = if is_skipped { HINT_COST } else { BLOCK_BYTES };
            let Some(left) = allowance.checked_sub(cost) else {
                Limit::ProfilePerfMaps.hit();
                return Search::OutOfAllowance;
            };
            if !is_skipped && !may_read {
                return Search::NeedsRead;
            }
            *allowance = left;
            let mut found = None;
            if !is_skipped {
                self.read_block(block, |code, name| {
                    found = code.contains(&address).then(|| text(name)).or(found.take());
                });
            }
            if let Some(name) = found {
                return Search::Found(name);
            }
        }
        Limit::ProfilePerfMaps.allows(wanted >= reach / BLOCK_BYTES);
        Search::Absent
    }

    /// The same for many addresses, which are in order, in one pass.
    pub fn search_all(
        &mut self,
        addresses: &[u64],
        searched_len: u64,
        allowance: &mut u64,
    ) -> Vec<Option<Arc<str>>> {
        let (mut names, mut blocks) = (vec![None; addresses.len()], vec![0; addresses.len()]);
        let first =
            first_block_past(searched_len).max(self.len.saturating_sub(SEARCHED_MAX) / BLOCK_BYTES);
        for block in (first..self.len.div_ceil(BLOCK_BYTES)).rev() {
            if !Limit::ProfilePerfMaps.allows(*allowance >= BLOCK_BYTES) {
                break;
            }
            *allowance -= BLOCK_BYTES;
            self.read_block(block, |code, name| {
                let [start, end] =
                    [code.start, code.end].map(|at| addresses.partition_point(|it| *it < at));
                let (mut shared, end) = (None::<Arc<str>>, end.min(start + *allowance as usize));
                *allowance -= (end - start) as u64;
                for at in start..end {
                    if blocks[at] <= block {
                        (names[at], blocks[at]) = (
                            Some(shared.get_or_insert_with(|| Arc::from(text(name))).clone()),
                            block,
                        );
                    }
                }
            });
        }
        names
    }

    /// Hands over the code and the name of each of its lines, in order.
    fn read_block(&mut self, block: u64, mut take: impl FnMut(Range<u64>, &[u8])) {
        // From the byte before it, which says whether a line starts at its first.
        let (start, next) = ((block * BLOCK_BYTES).saturating_sub(1), (block + 1) * BLOCK_BYTES);
        let end = self.len.min(next + LINE_MAX);
        let mut text = vec![0; (end - start) as usize];
        if self.file.read_exact_at(&mut text, start).is_err() {
            return;
        }
        let (mut hint, mut at) = (Hint::EMPTY, start);
        for line in text.split_inclusive(|byte| *byte == b'\n') {
            let is_own = at < next && (at > start || block == 0);
            at += line.len() as u64;
            // The last line may be only half written.
            let is_usable = line.ends_with(b"\n") || line.len() as u64 >= LINE_MAX;
            if is_own
                && is_usable
                && let Some((code, name)) = parse(line)
            {
                hint.add(&code);
                take(code, name);
            }
        }
        self.hints.insert(block, hint.into());
    }
}

fn text(name: &[u8]) -> String {
    String::from_utf8_lossy(name).into()
}

/// The first block that can have changed since the file had `len` bytes.
fn first_block_past(len: u64) -> u64 {
    len.saturating_sub(LINE_MAX) / BLOCK_BYTES
}

/// A line is `START SIZE NAME`, with the numbers in hex.
pub fn parse(line: &[u8]) -> Option<(Range<u64>, &[u8])> {
    let mut fields = line.trim_ascii_end().splitn(3, |byte| *byte == b' ');
    let mut hex = || {
        let digits = str::from_utf8(fields.next()?).ok()?;
        u64::from_str_radix(digits.trim_start_matches("0x"), 16).ok()
    };
    let (start, size) = (hex()?, hex()?);
    Some((start..start.checked_add(size)?, fields.next()?))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::files::Root;
    use proptest::{collection::vec, prelude::*};
    use std::io::Write;

    fn name(map: &mut MapFile, address: u64, searched_len: u64) -> Option<String> {
        match map.search(address, searched_len, true, &mut { u64::MAX }) {
            Search::Found(name) => Some(name.split('.').next()?.to_owned()),
            _ => None,
        }
    }

    fn open(file: &tempfile::NamedTempFile) -> MapFile {
        MapFile::open(&Root::at("/".as_ref()).unwrap().locate(file.path()).unwrap()).unwrap()
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, ..crate::testing::seeded() })]

        #[test]
        fn the_last_line_wins_however_the_file_grew(
            lines in vec((0..200u64, 1..60u64, 0..3000usize), 1..80),
            cut in any::<prop::sample::Index>(),
        ) {
            const UNIT: u64 = 12_000;
            let line = |(at, (start, len, padding)): (usize, &(u64, u64, usize))| {
                format!("{:x} {:x} f{at}.{}\n", start * UNIT, len * UNIT, "x".repeat(*padding))
            };
            let text: String = lines.iter().enumerate().map(line).collect();
            let (first, rest) = text.split_at(cut.index(text.len()) + 1);
            let mut file = tempfile::NamedTempFile::new().unwrap();
            file.write_all(first.as_bytes()).unwrap();
            let mut map = open(&file);
            map.refresh();
            let early: Vec<_> = (0..260).map(|unit| name(&mut map, unit * UNIT, 0)).collect();
            file.write_all(rest.as_bytes()).unwrap();
            prop_assert!(map.refresh());
            let addresses = Vec::from_iter((0..260).map(|unit| unit * UNIT));
            let at_once = map.search_all(&addresses, 0, &mut (1 << 30));
            for (unit, early) in (0..).zip(early) {
                let last = lines.iter().rposition(|(start, len, _)| (*start..start + len).contains(&unit));
                let found = name(&mut map, unit * UNIT, first.len() as u64).or(early);
                prop_assert_eq!(found.as_deref(), at_once[unit as usize].as_ref().and_then(|it| it.split('.').next()));
                prop_assert_eq!(found, last.map(|at| format!("f{at}")));
            }
        }
    }

    #[test]
    fn a_file_that_is_rewritten_in_place_is_read_anew() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "10 8 old\n").unwrap();
        let mut map = open(&file);
        map.refresh();
        assert_eq!(name(&mut map, 0x12, 0).as_deref(), Some("old"));
        std::fs::write(&file, "0x900010 0x8 new one\r\n").unwrap();
        assert!(!map.refresh());
        assert_eq!(
            [0x12, 0x900012].map(|at| name(&mut map, at, 0)),
            [None, Some("new one".into())]
        );
    }
}
