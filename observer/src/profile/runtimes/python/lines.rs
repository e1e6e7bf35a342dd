//! Decodes a code object's line table. CPython describes each form in `Objects/lnotab_notes.txt` and
//! `InternalDocs/code_objects.md`.

/// The line of the instruction that is `position` bytes in.
pub fn line(minor: u8, table: &[u8], first_line: u32, position: u64) -> Option<u32> {
    let (mut line, mut end) = (i64::from(first_line), 0);
    if minor == 9 {
        for &[len, change] in table.as_chunks().0 {
            end += u64::from(len);
            if end > position {
                break;
            }
            line += i64::from(change as i8);
        }
        return line.try_into().ok();
    }
    let mut covering = runs(minor, table).map(|(len, change)| {
        (end, line) = (end + len, line + change.unwrap_or(0));
        (end > position).then(|| change.and(line.try_into().ok()))
    });
    covering.find_map(|found| found)?
}

/// Each run of instructions with its bytes, and how its line differs from the last; `None` if it has none.
fn runs(minor: u8, table: &[u8]) -> impl Iterator<Item = (u64, Option<i64>)> {
    let (pairs, entries) = if minor == 10 { (table, &[][..]) } else { (&[][..], table) };
    let pairs = pairs
        .as_chunks()
        .0
        .iter()
        .map(|&[len, change]| (len.into(), (change != 0x80).then_some((change as i8).into())));
    // Only the first byte of an entry has its top bit set.
    let entries = entries.chunk_by(|_, next| next & 0x80 == 0).map(|entry| {
        let change = match entry[0] >> 3 & 15 {
            15 => None,
            13 | 14 => Some(signed_varint(&entry[1..])),
            kind @ 10.. => Some(i64::from(kind) - 10),
            _ => Some(0),
        };
        (2 * (u64::from(entry[0] & 7) + 1), change)
    });
    pairs.chain(entries)
}

/// Six bits in each byte, the lowest first. The seventh says that more follow.
fn signed_varint(bytes: &[u8]) -> i64 {
    let len = bytes.iter().take(5).position(|byte| byte & 0x40 == 0).map_or(0, |last| last + 1);
    let value = bytes[..len].iter().rev().fold(0, |sum, byte| sum << 6 | i64::from(byte & 0x3f));
    if value & 1 == 0 { value >> 1 } else { -(value >> 1) }
}
