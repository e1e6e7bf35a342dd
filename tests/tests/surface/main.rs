//! What was released must keep working. The files in `released` were recorded from commit 2ee6136.
//!
//! To record those of a later release, run these tests with `OBSERVER_TEST_RECORD` set to that
//! folder, and with that release's binary.

mod names;
mod snapshots;

use std::{env, fs, path::Path};

/// The released text of `file`. `found` is what this binary gives in its place.
fn released(file: &str, found: &str) -> String {
    if let Some(folder) = env::var_os("OBSERVER_TEST_RECORD") {
        fs::write(Path::new(&folder).join(file), found).unwrap();
    }
    let text = fs::read_to_string(Path::new("tests/surface/released").join(file)).unwrap();
    assert!(!text.trim().is_empty(), "{file} is empty");
    text
}

/// Each value in `json` that is not a list or an object, with the path to it.
fn leaves(path: &str, json: &serde_json::Value) -> Vec<(String, serde_json::Value)> {
    use serde_json::Value::{Array, Object};
    match json {
        Array(items) => {
            let items = items.iter().enumerate();
            items.flat_map(|(at, item)| leaves(&format!("{path}[{at}]"), item)).collect()
        }
        Object(keys) => {
            keys.iter().flat_map(|(key, value)| leaves(&format!("{path}.{key}"), value)).collect()
        }
        leaf => vec![(path.to_owned(), leaf.clone())],
    }
}
