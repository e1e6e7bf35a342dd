//! Reads the YAML files of other Prometheus exporters.

use serde::de::{Deserialize, DeserializeOwned, IgnoredAny};

/// The parser's time grows with the square of the depth. Brackets in quotes count too.
const MAX_OPEN_BRACKETS: usize = 2000;
/// Each alias may stand for most of the file.
const MAX_ALIASED_BYTES: usize = 8 << 20;

/// `None` if it is empty. Go's parser reads only the first document, so others must be empty.
pub fn parse<T: DeserializeOwned>(source: &[u8]) -> Result<Option<T>, String> {
    let source = source.strip_prefix("\u{feff}".as_bytes()).unwrap_or(source);
    let source = str::from_utf8(source).map_err(|_| "this is not UTF-8: save the file as UTF-8")?;
    if deepest_brackets(source) > MAX_OPEN_BRACKETS {
        return Err(format!("over {MAX_OPEN_BRACKETS} brackets are open at once: check the file"));
    }
    if source.contains('&') && aliases(source) * source.len() > MAX_ALIASED_BYTES {
        return Err("it has too many aliases for its size: write their values out".into());
    }
    let describe = |error| describe(&error, source);
    // A fault in the syntax can show as one in the types, so the syntax is checked first.
    for (at, document) in serde_norway::Deserializer::from_str(source).enumerate() {
        if Option::<IgnoredAny>::deserialize(document).map_err(describe)?.is_some() && at > 0 {
            return Err("there is more than one document: remove the `---` between them".into());
        }
    }
    let first = serde_norway::Deserializer::from_str(source).next();
    first.map_or(Ok(None), Option::deserialize).map_err(describe)
}

fn aliases(source: &str) -> usize {
    let is_alias = |it: &&[u8]| b" [,".contains(&it[0]) && it[1] == b'*' && it[2] != b' ';
    source.as_bytes().windows(3).filter(is_alias).count()
}

fn deepest_brackets(source: &str) -> usize {
    let depths = source.bytes().scan(0usize, |depth, byte| {
        *depth += usize::from(b"[{".contains(&byte));
        *depth = depth.saturating_sub(usize::from(b"]}".contains(&byte)));
        Some(*depth)
    });
    depths.max().unwrap_or_default()
}

fn describe(error: &serde_norway::Error, source: &str) -> String {
    let number = error.location().map_or(0, |place| place.line());
    let line = source.lines().nth(number.wrapping_sub(1)).unwrap_or_default();
    let message = error.to_string();
    let cures = [
        ("unknown escape", ": put a regex in 'single quotes'"),
        ("duplicate ", ": remove one of the two"),
        ("limit exceeded", ": nest less deeply, and write aliases out"),
    ];
    match cures.into_iter().find(|(cause, _)| message.contains(cause)) {
        Some((_, cure)) => message + cure,
        None if line.trim_start_matches([' ', '-']).starts_with('\t') => {
            format!("line {number} is indented with a tab, which YAML forbids: use spaces")
        }
        None => message,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(source: &str) -> Result<Option<serde_json::Value>, String> {
        parse(source.as_bytes())
    }

    #[test]
    fn markers_of_empty_documents_change_nothing() {
        for source in ["---\na: b", "a: b\n---", "a: b\r\n---\r\n# c\r\n---\r\n", "a: b\n...\n"] {
            assert_eq!(read(source), Ok(Some(serde_json::json!({"a": "b"}))), "{source}");
        }
        assert_eq!(["", "# a", "---"].map(read), [Ok(None), Ok(None), Ok(None)]);
    }

    #[test]
    fn faults_are_named() {
        for (source, words) in [
            ("a:\n\tb: c", "line 2 is indented with a tab"),
            ("a:\n  b: c\n\td: e", "line 3 is indented with a tab"),
            ("a:\n  b: 'c'\n \td: e", "line 3 is indented with a tab"),
            ("---\n---\na: b", "more than one document"),
            ("a: \"\\d\"", "single quotes"),
            (&format!("- &a [{}]{}", "a,".repeat(9000), "\n- *a".repeat(9000)), "aliases"),
            (&"[".repeat(1 << 20), "brackets"),
        ] {
            assert!(read(source).unwrap_err().contains(words), "{:?}", read(source));
        }
    }
}
