//! `cargo xtask letter-pairs`: counts which letter follows which in names that people chose.

use anyhow::Result;
use std::io;

const DIGIT: usize = 26;
const EDGE: usize = 27;
/// No pair is taken for rarer than this, in thirds of a nat: abbreviations can hold any.
const MAX_SURPRISE: u32 = 24;

/// Reads names, and prints `observer/data/letter-pairs.txt`.
pub fn run() -> Result<()> {
    let names = io::read_to_string(io::stdin())?.to_lowercase();
    // Each word counts once, so that no large family of names sets the odds.
    let words = names.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| word.len() >= 3);
    let mut counts = [[1.0_f64; EDGE + 1]; EDGE + 1];
    for word in std::collections::HashSet::<&str>::from_iter(words) {
        let symbol = |byte: u8| byte.checked_sub(b'a').map_or(DIGIT, usize::from);
        word.bytes().map(symbol).chain([EDGE]).fold(EDGE, |first, second| {
            counts[first][second] += 1.0;
            second
        });
    }
    for row in counts {
        let thirds = |count: f64| (3.0 * (row.iter().sum::<f64>() / count).ln()).round() as u32;
        let cell = |count| char::from_digit(thirds(count).min(MAX_SURPRISE), 36);
        println!("{}", String::from_iter(row.into_iter().filter_map(cell)));
    }
    Ok(())
}
