//! Finds the line of a program counter.
//!
//! A body has one entry for each run of instructions with the same line and events. Which
//! instructions start a run is kept as a bit vector with precomputed ranks.

use super::objects::Objects;

/// The first positions have their ranks written out, in 7 bits each and 9 to a word.
const DIRECT: u64 = 54;
const DIRECT_BYTES: u64 = DIRECT / 9 * 8;
/// The rest come in blocks: the rank so far, that of each word within the block, then the bits.
const BLOCK_BITS: u64 = 512;
const BLOCK_BYTES: u64 = 80;

/// A body starts with its kind, of which there are about ten.
const KINDS_MAX: u32 = 32;
/// No file is longer.
const LINE_MAX: u32 = 1 << 20;

/// 0 if it is not known, and `None` if `body` has been freed.
///
/// During a compaction, Ruby 3.1 frees a body well before it clears the object that owns it. What
/// gives that away is the pointers that the allocator writes over the start of each freed part.
pub fn line(objects: &Objects, body: u64, pc: u64) -> Option<u32> {
    let line = stored_line(objects, body, pc).unwrap_or(0);
    let is_intact = line.unsigned_abs() < LINE_MAX && objects.half_word(body)? < KINDS_MAX;
    // Code that is evaluated can claim a negative line.
    is_intact.then_some(line.max(0) as u32)
}

/// `None` if `pc` is not in `body`: JIT code does not keep it up to date.
fn stored_line(objects: &Objects, body: u64, pc: u64) -> Option<i32> {
    let (len, code) =
        (objects.half_word(body.wrapping_add(4))?, objects.word(body.wrapping_add(8))?);
    let position = pc.checked_sub(code).map(|bytes| bytes / 8).filter(|at| *at <= len.into())?;
    let [entries, _, count, ranks] = objects.words(body.wrapping_add(objects.layout.body_lines))?;
    let index = match count as u32 {
        0 => return None,
        1 => 0,
        // The counter has already moved past the instruction that is running.
        count => rank(objects, ranks, position.saturating_sub(1))?
            .checked_sub(1)
            .filter(|at| *at < count.into())?,
    };
    let line = objects.half_word(entries.wrapping_add(index * objects.layout.line_entry_size))?;
    Some(line as i32)
}

/// How many runs start at or before `position`.
fn rank(objects: &Objects, ranks: u64, position: u64) -> Option<u64> {
    let Some(position) = position.checked_sub(DIRECT) else {
        return Some(
            objects.word(ranks.wrapping_add(position / 9 * 8))? >> (position % 9 * 7) & 0x7f,
        );
    };
    let block = ranks.wrapping_add(DIRECT_BYTES + position / BLOCK_BITS * BLOCK_BYTES);
    let [before_block, before_words, bits @ ..] = objects.words::<10>(block)?;
    let word = position % BLOCK_BITS / 64;
    let before_word = if word == 0 { 0 } else { before_words >> ((word - 1) * 9) & 0x1ff };
    let within_word = (bits[word as usize] << (63 - position % 64)).count_ones();
    Some(u64::from(before_block as u32) + before_word + u64::from(within_word))
}
