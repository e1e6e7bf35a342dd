//! The copy of a user stack. It can hold secrets, so it is never logged, stored or served.

use observer_common::{CHUNK_MAX, STACK_MAX};
use std::ops::Range;

#[derive(Default)]
pub struct StackMemory {
    base: u64,
    bytes: Vec<u8>,
    /// Parts that could not be copied.
    holes: Vec<Range<u64>>,
}

impl StackMemory {
    pub fn clear(&mut self, kept_bytes: usize) {
        self.bytes.clear();
        self.bytes.shrink_to(kept_bytes);
        self.holes.clear();
    }

    /// Chunks come in the order of their addresses.
    pub fn append(&mut self, address: u64, chunk: &[u8]) {
        if self.bytes.is_empty() {
            self.base = address;
        }
        let at = address.wrapping_sub(self.base) as usize;
        if at < self.bytes.len() || at > STACK_MAX + CHUNK_MAX {
            return;
        }
        if at > self.bytes.len() {
            self.holes.push(self.base + self.bytes.len() as u64..address);
            self.bytes.resize(at, 0);
        }
        self.bytes.extend_from_slice(chunk);
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        let at = usize::try_from(address.checked_sub(self.base)?).ok()?;
        let word = u64::from_ne_bytes(*self.bytes.get(at..)?.first_chunk()?);
        (word != 0 || !self.holes.iter().any(|hole| hole.contains(&address))).then_some(word)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hole_is_not_a_zero() {
        let mut stack = StackMemory::default();
        stack.append(0x1000, &[0; 8]);
        stack.append(0x2000, &7u64.to_ne_bytes());
        let words = [0xff8, 0x1000, 0x1008, 0x2000, 0x2001].map(|address| stack.word(address));
        assert_eq!(words, [None, Some(0), None, Some(7), None]);
    }
}
