//! Finds the runtime's `moduledata`, which points at all its tables. Sections and symbols would not
//! do: a stripped PIE from the system's linker has neither for them.

use super::{MAGICS, pieces::Pieces};
use crate::profile::binaries::elf::Elf;
use std::os::unix::fs::FileExt;

/// As far as its pointer to the functions' data.
pub type Words = [u64; 41];

/// What is searched of the section that holds it, and of the relocations.
const DATA_MAX: u64 = 16 << 20;
const RELOCATIONS_MAX: u64 = 128 << 20;
const RELOCATIONS_AT_ONCE: usize = 4096;
const CANDIDATES_MAX: usize = 64;

pub fn find(elf: &Elf, pieces: &Pieces) -> Option<Words> {
    let section = elf.find_section(".go.module").or_else(|| elf.find_section(".noptrdata"))?;
    let mut words = vec![0u64; (section.size.min(DATA_MAX) as usize).min(elf.allowance()) / 8];
    pieces.fill(section.address, bytemuck::cast_slice_mut(&mut words))?;
    search(&words, pieces).or_else(|| {
        relocate(elf, pieces, section.address, &mut words)?;
        search(&words, pieces)
    })
}

/// It begins with a pointer to the tables' header, and a slice of the names that follow that.
fn search(words: &[u64], pieces: &Pieces) -> Option<Words> {
    let is_likely = |it: &&Words| {
        (64..=128).contains(&it[1].wrapping_sub(it[0])) && it[2] == it[3] && it[2] != 0
    };
    let is_header = |address| pieces.numbers(address).is_some_and(|[it]| MAGICS.contains(&it));
    words
        .array_windows()
        .filter(is_likely)
        .take(CANDIDATES_MAX)
        .find(|it| is_header(it[0]))
        .copied()
}

/// In a PIE, some linkers leave each pointer 0 and give it only in a relocation.
fn relocate(elf: &Elf, pieces: &Pieces, start: u64, words: &mut [u64]) -> Option<()> {
    let section = elf.find_section(".rela.dyn").or_else(|| elf.find_section(".rela"))?;
    let mut relocations = vec![[0u64; 3]; RELOCATIONS_AT_ONCE];
    let size = section.size.min(RELOCATIONS_MAX);
    for done in (0..size).step_by(size_of_val(&*relocations)) {
        relocations.truncate((size - done) as usize / size_of::<[u64; 3]>());
        let bytes = bytemuck::cast_slice_mut(&mut relocations);
        pieces.held.file.read_exact_at(bytes, section.offset.checked_add(done)?).ok()?;
        for [address, _, value] in &relocations {
            if let Some(word) = words.get_mut(address.wrapping_sub(start) as usize / 8) {
                *word = *value;
            }
        }
    }
    Some(())
}
