//! Where each version of Python keeps what the probe reads.

use observer_common::PythonLayout;

const TABLE: &str = include_str!("layouts.tsv");

/// `stated` gives the word at an offset of the binary's `_PyRuntime`.
pub fn of(minor: u32, stated: impl Fn(u64) -> Option<u64>) -> Option<PythonLayout> {
    let row = |name: &str| TABLE.lines().find_map(|row| row.strip_prefix(name)?.strip_prefix('\t'));
    let column = row("minor")?.split('\t').position(|cell| cell.parse() == Ok(minor))?;
    PythonLayout::from_rows(|name| {
        let cell = row(name)?.split('\t').nth(column)?;
        match cell.strip_prefix('@') {
            Some(offset) => stated(offset.parse().ok()?)?.try_into().ok(),
            None => cell.parse().ok(),
        }
    })
}

#[cfg(test)]
#[test]
fn every_column_is_complete_and_other_versions_are_unknown() {
    let known = (0..20).filter(|minor| of(*minor, Some).is_some_and(|it| it.minor == *minor));
    assert_eq!(Vec::from_iter(known), Vec::from_iter(9..=15));
}
