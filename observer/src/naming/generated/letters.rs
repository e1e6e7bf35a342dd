//! Tells letters that were drawn at random from those that a person chose.

/// A row for each symbol, with a cell for each that can follow it. A cell is a base-36 digit that
/// says how unlikely that is in a name, in thirds of a nat. `data/README.md` says how it is made.
const PAIRS: &[u8] = include_bytes!("../../../data/letter-pairs.txt");
/// The symbols are the letters, then any digit, then the edge of a word.
const DIGIT: usize = 26;
const EDGE: usize = 27;
const ROW_BYTES: usize = EDGE + 2;

fn symbol(byte: u8) -> usize {
    if byte.is_ascii_alphabetic() { usize::from(byte.to_ascii_lowercase() - b'a') } else { DIGIT }
}

fn surprise(first: usize, second: usize) -> f64 {
    let cell = char::from(PAIRS[first * ROW_BYTES + second]);
    f64::from(cell.to_digit(36).unwrap_or(0)) / 3.0
}

/// How much likelier `word` is by chance than by choice, in nats. It is ASCII letters and digits.
pub fn randomness(word: &str) -> f64 {
    let bytes = word.as_bytes();
    let has_both_cases = bytes.iter().skip(1).any(u8::is_ascii_uppercase)
        && bytes.iter().any(u8::is_ascii_lowercase);
    let alphabet: f64 = if has_both_cases { 62.0 } else { 36.0 };
    // Before any letter is looked at: most names are one case of letters alone, and few ids are.
    let is_plain = !has_both_cases && bytes.iter().all(u8::is_ascii_alphabetic);
    let mut nats = if has_both_cases {
        2.0
    } else if is_plain {
        -2.0
    } else {
        0.0
    };
    let mut previous = None::<u8>;
    for &byte in bytes {
        let mut before = previous.map_or(EDGE, symbol);
        if has_both_cases && byte.is_ascii_alphabetic() {
            let follows_lowercase = previous.is_some_and(|it| it.is_ascii_lowercase());
            // In `CamelCase`, about one in seven letters after a lowercase one starts a new word.
            nats += match (follows_lowercase, byte.is_ascii_uppercase()) {
                (true, true) => surprise(std::mem::replace(&mut before, EDGE), EDGE).max(2.0),
                (true, false) => 0.15,
                (false, _) => 0.7,
            };
        }
        let ways: f64 = if byte.is_ascii_digit() { 10.0 } else { 1.0 };
        nats += surprise(before, symbol(byte)) - (alphabet / ways).ln();
        previous = Some(byte);
    }
    nats
}
