//! Refuses an answer that would take too much memory once parsed. A row of 40 bytes of JSON takes
//! 500, so a limit on the bytes is not enough.

use anyhow::{Result, ensure};

/// Objects and lists that are items of a list.
const MAX_ROWS: usize = 50_000;
/// A row of a real snapshot has about 30.
const MAX_VALUES: usize = 30 * MAX_ROWS;
const MAX_DEPTH: usize = 32;
/// A real object has the keys of a row, or one for each `[[label]]`.
const MAX_KEYS: usize = 256;
/// A real name has at most 255 bytes, each of which may be escaped.
const MAX_STRING_BYTES: usize = 4096;
const NOT_OURS: &str = "is this an observer?";

pub const CURE: &str = "if this is an observer, lower `max` under [series] in its config";

pub fn check(json: &[u8]) -> Result<()> {
    let (mut rows, mut values, mut open) = (0, 0, Vec::new());
    let mut bytes = json.iter();
    while let Some(&byte) = bytes.next() {
        match byte {
            b'"' => {
                let before = bytes.len();
                while bytes.find(|byte| b"\"\\".contains(byte)) == Some(&b'\\') {
                    bytes.next();
                }
                ensure!(
                    before - bytes.len() <= MAX_STRING_BYTES,
                    "a name is over the limit of {MAX_STRING_BYTES} bytes: {NOT_OURS}"
                );
            }
            b':' => {
                let Some((_, keys)) = open.last_mut() else { continue };
                *keys += 1;
                ensure!(
                    *keys <= MAX_KEYS,
                    "a row is over the limit of {MAX_KEYS} keys: {NOT_OURS}"
                );
            }
            b'{' | b'[' => {
                rows += usize::from(matches!(open.last(), Some((b'[', _))));
                open.push((byte, 0));
                ensure!(
                    rows <= MAX_ROWS,
                    "the answer is over the limit of {MAX_ROWS} rows: {CURE}"
                );
                ensure!(
                    open.len() <= MAX_DEPTH,
                    "the answer is over the limit of {MAX_DEPTH} levels: {NOT_OURS}"
                );
            }
            b'}' | b']' => _ = open.pop(),
            b',' => {
                values += 1;
                ensure!(
                    values <= MAX_VALUES,
                    "the answer is over the limit of {MAX_VALUES} values: {CURE}"
                );
            }
            _ => {}
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_values_and_levels_are_limited_but_names_are_not_counted() {
        let list = |item: &str, count| format!("[{}]", vec![item; count].join(","));
        let error = |json: &str| check(json.as_bytes()).unwrap_err().to_string();
        check(list(r#"{"cmd": "\"[{,\\"}"#, MAX_ROWS).as_bytes()).unwrap();
        assert!(error(&list("{}", MAX_ROWS + 1)).contains("50000 rows"));
        assert!(error(&list("0", MAX_VALUES + 2)).contains("values"));
        assert!(error(&format!("{{{}", r#""a":0,"#.repeat(MAX_KEYS + 1))).contains("256 keys"));
        assert!(error(&format!("{:?}", "a".repeat(MAX_STRING_BYTES))).contains("4096 bytes"));
        assert!(error(&"[".repeat(33)).contains("levels"));
    }
}
