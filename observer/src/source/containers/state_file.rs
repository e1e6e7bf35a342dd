//! Reads the JSON files of container runtimes. They are parsed as they are read, and only the keys
//! that are asked for are kept: the files also hold containers' environments.

use crate::{model::Limit, source::files::Root};
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, IgnoredAny, SeqAccess, Visitor},
};
use std::{
    fmt,
    fs::File,
    io::{BufReader, Read, Take},
    marker::PhantomData,
};

/// A runtime's state file is a few kilobytes; Podman's list of containers can be megabytes.
const MAX_BYTES: u64 = 16 << 20;
/// For a file that a rootless user controls. It holds the list of about 2,000 containers.
const MAX_USER_BYTES: u64 = 2 << 20;

pub fn limit(rootless_user: Option<u32>) -> u64 {
    if rootless_user.is_some() { MAX_USER_BYTES } else { MAX_BYTES }
}

fn open(root: &Root, path: &str, max_bytes: u64) -> Option<BufReader<Take<File>>> {
    let found = root.locate(path.as_ref())?;
    Limit::StateFile.allows(found.metadata.len() <= max_bytes).then_some(())?;
    Some(BufReader::new(found.open().ok()?.take(max_bytes)))
}

pub fn read<T: DeserializeOwned>(root: &Root, path: &str, max_bytes: u64) -> Option<T> {
    serde_json::from_reader(open(root, path, max_bytes)?).ok()
}

/// For a file that is not JSON.
pub fn bytes(root: &Root, path: &str, max_bytes: u64) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    open(root, path, max_bytes)?.read_to_end(&mut bytes).ok().map(|_| bytes)
}

/// The first `wanted` item of a file that holds a list.
pub fn find<T: DeserializeOwned>(
    root: &Root,
    path: &str,
    max_bytes: u64,
    wanted: impl Fn(&T) -> bool,
) -> Option<T> {
    let mut json = serde_json::Deserializer::from_reader(open(root, path, max_bytes)?);
    json.deserialize_seq(Find(wanted, PhantomData)).ok()?
}

/// For `deserialize_with`: keeps only the first item of a list.
pub fn first<'de, D: Deserializer<'de>>(list: D) -> Result<Option<String>, D::Error> {
    list.deserialize_seq(Find(|_: &String| true, PhantomData))
}

struct Find<F, T>(F, PhantomData<T>);

impl<'de, T: Deserialize<'de>, F: Fn(&T) -> bool> Visitor<'de> for Find<F, T> {
    type Value = Option<T>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Option<T>, A::Error> {
        while let Some(item) = list.next_element()? {
            if self.0(&item) {
                while list.next_element::<IgnoredAny>()?.is_some() {}
                return Ok(Some(item));
            }
        }
        Ok(None)
    }
}
