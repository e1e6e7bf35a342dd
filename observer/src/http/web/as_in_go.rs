//! Reads values as exporter-toolkit does, where Go's YAML parser differs from ours.

use serde::{
    Deserialize, Deserializer,
    de::{Error, MapAccess, Visitor},
};
use std::{collections::BTreeMap, fmt};

pub fn null_as_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(
    input: D,
) -> Result<T, D::Error> {
    Option::deserialize(input).map(Option::unwrap_or_default)
}

/// `Some` if the key is there at all.
pub fn present<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(
    input: D,
) -> Result<Option<T>, D::Error> {
    null_as_default(input).map(Some)
}

pub fn blank_as_none<'de, D: Deserializer<'de>, T: From<String>>(
    input: D,
) -> Result<Option<T>, D::Error> {
    Ok(Option::<String>::deserialize(input)?.filter(|text| !text.is_empty()).map(T::from))
}

/// With the spellings of YAML 1.1.
pub fn boolean<'de, D: Deserializer<'de>>(input: D) -> Result<Option<bool>, D::Error> {
    match Option::<String>::deserialize(input)?.map(|word| word.to_lowercase()).as_deref() {
        None => Ok(None),
        Some("true" | "yes" | "y" | "on") => Ok(Some(true)),
        Some("false" | "no" | "n" | "off") => Ok(Some(false)),
        Some(_) => Err(D::Error::custom("a switch has another value: write true or false")),
    }
}

/// A map in which no key may be repeated.
#[derive(Default)]
pub struct Unique(pub BTreeMap<String, String>);

impl<'de> Deserialize<'de> for Unique {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Unique {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = entries.next_entry::<String, String>()? {
            if self.0.insert(key.clone(), value).is_some() {
                return Err(A::Error::custom(format!("`{key}` is there twice: remove one")));
            }
        }
        Ok(self)
    }
}
