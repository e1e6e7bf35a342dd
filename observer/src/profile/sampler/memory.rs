//! The copy of a user stack. It can hold secrets, so it is never logged, stored or served.

use observer_common::STACK_MAX;

/// It can be of several stacks, and lacks the pages that could not be copied.
#[derive(Default)]
pub struct StackMemory {
    bytes: Vec<u8>,
    /// Each stretch without a gap: its address, and where it starts and ends in `bytes`.
    parts: Vec<(u64, usize, usize)>,
}

impl StackMemory {
    pub fn clear(&mut self, kept_bytes: usize) {
        self.bytes.clear();
        self.bytes.shrink_to(kept_bytes);
        self.parts.clear();
    }

    pub fn append(&mut self, address: u64, chunk: &[u8]) {
        let (at, end) = (self.bytes.len(), self.bytes.len() + chunk.len());
        match self.parts.last_mut() {
            _ if at > 2 * STACK_MAX => return,
            Some(last) if last.0.wrapping_add((at - last.1) as u64) == address => last.2 = end,
            _ => self.parts.push((address, at, end)),
        }
        self.bytes.extend_from_slice(chunk);
    }

    /// A number of `len` bytes, which is 4 or 8.
    pub fn word(&self, address: u64, len: u8) -> Option<u64> {
        self.parts.iter().find_map(|&(base, start, end)| {
            let bytes =
                self.bytes[start..end].get(usize::try_from(address.checked_sub(base)?).ok()?..)?;
            match len {
                8 => Some(u64::from_ne_bytes(*bytes.first_chunk()?)),
                4 => Some(u32::from_ne_bytes(*bytes.first_chunk()?).into()),
                _ => None,
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hole_is_not_a_zero() {
        let mut stack = StackMemory::default();
        stack.append(0x2000, &7u64.to_ne_bytes());
        stack.append(0x1000, &[0; 4]);
        stack.append(0x1004, &[0; 4]);
        let words = [0xff8, 0x1000, 0x1008, 0x2000, 0x2001].map(|address| stack.word(address, 8));
        assert_eq!(words, [None, Some(0), None, Some(7), None]);
    }
}
