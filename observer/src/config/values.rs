//! Config values that check themselves as they are read, so that an error has their line.

use crate::{model::Name, text::durations};
use bytesize::ByteSize;
use observer_common::ENV_NAME_MAX;
use regex::{Regex, RegexBuilder};
use serde::{Deserialize, Deserializer, de::Error};
use std::{
    cell::{LazyCell, RefCell},
    sync::Arc,
    time::Duration,
};
use toml::Value;
use ureq::http::Uri;

pub fn duration<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    let value = Value::deserialize(input)?;
    let bad = format!("{value} is not a duration: write \"500ms\", \"90s\" or \"15m\"");
    match durations::parse(value.as_str().unwrap_or_default()) {
        // Ten years: far enough from overflow to add to any clock.
        Ok(duration) if duration.as_secs() < 10 * 365 * 86_400 => Ok(duration),
        Ok(_) => Err(D::Error::custom(format!("{value} is too long: use under ten years"))),
        Err(fault) => Err(D::Error::custom(fault.message(bad))),
    }
}

fn size<'de, D: Deserializer<'de>>(input: D) -> Result<ByteSize, D::Error> {
    ByteSize::deserialize(input)
        .map_err(|_| D::Error::custom("this is not a size: write \"512KiB\" or \"16MiB\""))
}

/// Samples a second on each CPU.
pub const FREQUENCY_MAX: u32 = 1000;

pub fn frequency<'de, D: Deserializer<'de>>(input: D) -> Result<u32, D::Error> {
    let hertz = u32::deserialize(input).ok().filter(|hertz| (1..=FREQUENCY_MAX).contains(hertz));
    hertz.ok_or_else(|| D::Error::custom(format!("use a whole number from 1 to {FREQUENCY_MAX}")))
}

/// An empty flamegraph is already 20 KiB.
pub fn profile_size<'de, D: Deserializer<'de>>(input: D) -> Result<ByteSize, D::Error> {
    let size = Some(size(input)?).filter(|size| (32 << 10..=1 << 30).contains(&size.0));
    size.ok_or_else(|| D::Error::custom("use a size from \"32KiB\" to \"1GiB\""))
}

pub fn profile_memory<'de, D: Deserializer<'de>>(input: D) -> Result<Option<ByteSize>, D::Error> {
    let size = Some(size(input)?).filter(|size| (128 << 20..=64 << 30).contains(&size.0));
    size.map(Some).ok_or_else(|| D::Error::custom("use a size from \"128MiB\" to \"64GiB\""))
}

pub fn history_interval<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    let allowed = Duration::from_secs(1)..=Duration::from_mins(10);
    let interval = Some(duration(input)?).filter(|interval| allowed.contains(interval));
    interval.ok_or_else(|| D::Error::custom("use an interval from \"1s\" to \"10m\""))
}

pub fn history_size<'de, D: Deserializer<'de>>(input: D) -> Result<ByteSize, D::Error> {
    let size = Some(size(input)?).filter(|size| size.0 >= 256_000);
    size.ok_or_else(|| D::Error::custom("use \"256KiB\" or more; --no-history turns history off"))
}

pub fn history_age<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    let age = Some(duration(input)?).filter(|age| age.as_secs() > 0);
    age.ok_or_else(|| D::Error::custom("use \"1s\" or more; --no-history turns history off"))
}

pub fn share<'de, D: Deserializer<'de>>(input: D) -> Result<f64, D::Error> {
    let share = f64::deserialize(input).ok().filter(|share| *share > 0.0 && *share <= 1.0);
    share.ok_or_else(|| D::Error::custom("use a number above 0 and up to 1: 0.5 is half the time"))
}

pub fn incident_time<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    let time = Some(duration(input)?).filter(|time| *time <= Duration::from_hours(24));
    time.ok_or_else(|| D::Error::custom("use at most \"24h\"; --no-incidents turns them off"))
}

/// Of a server, with no `/` at its end.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Url(pub String);

impl TryFrom<String> for Url {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let bad = "this is not a server's URL: write \"https://pyroscope.example:4040\"";
        let uri: Uri = text.trim().parse().map_err(|_| bad)?;
        let (scheme, authority) = uri.scheme_str().zip(uri.authority()).ok_or(bad)?;
        let has_good_port = authority.as_str() == authority.host() || authority.port().is_some();
        if authority.as_str().contains('@') {
            return Err("a password in the URL would reach the log: give user and password_file");
        } else if !["http", "https"].contains(&scheme) || uri.query().is_some() || !has_good_port {
            return Err(bad);
        }
        Ok(Self(format!("{scheme}://{authority}{}", uri.path().trim_end_matches('/'))))
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct HeaderValue(pub String);

impl TryFrom<String> for HeaderValue {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_plain = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic());
        is_plain.then_some(Self(text)).ok_or("use ASCII letters, digits and punctuation")
    }
}

pub fn at_least<'de, D: Deserializer<'de>, const MIN: usize>(input: D) -> Result<usize, D::Error> {
    const MAX: usize = 1_000_000;
    let value = Value::deserialize(input)?;
    let number = value.as_integer().and_then(|number| usize::try_from(number).ok());
    number.filter(|number| (MIN..=MAX).contains(number)).ok_or_else(|| {
        D::Error::custom(format!("{value} will not do: use a whole number from {MIN} to {MAX}"))
    })
}

#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Pattern(pub Regex);

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(source: String) -> Result<Self, String> {
        RegexBuilder::new(&source).size_limit(1 << 20).build().map(Self).map_err(|error| {
            let error = error.to_string();
            let cause = error.rsplit("error: ").next().unwrap_or_default();
            let cure = if cause.contains("size limit") {
                r"Write [[:word:]] for \w, which is any script's letter; or use smaller counts"
            } else if cause.contains("Unicode property") {
                "List the characters in brackets"
            } else if cause.contains("capture group") {
                "Give each group a name of its own that starts with a letter"
            } else if cause.contains("not supported") {
                "Match the text around it, outside the group"
            } else {
                "Put a \\ before a literal bracket, dot or star"
            };
            format!("bad regex: {}. {cure}", cause.trim_end_matches('.'))
        })
    }
}

/// A regex whose one group is a value.
#[derive(Debug, Deserialize)]
#[serde(try_from = "Pattern")]
pub struct Capture(pub Regex);

impl TryFrom<Pattern> for Capture {
    type Error = String;

    fn try_from(Pattern(regex): Pattern) -> Result<Self, String> {
        match regex.captures_len() - 1 {
            1 => Ok(Self(regex)),
            groups => Err(format!(
                "the regex has {groups} groups and needs one: put (…) around the value, \
                 and write any other group as (?:…)"
            )),
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct EnvName(pub Name);

impl TryFrom<String> for EnvName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let plain =
            !name.contains(|c: char| "=$*".contains(c) || c.is_whitespace() || c.is_control());
        if plain && (1..ENV_NAME_MAX).contains(&name.len()) {
            return Ok(Self(name.into()));
        }
        Err(format!(
            "{name:?} is not a variable's name: give the bare name, such as \"GRPC_METHOD\", \
             in under {ENV_NAME_MAX} bytes"
        ))
    }
}

/// A `cmd`.
#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Basename(pub String);

impl TryFrom<String> for Basename {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        match name.rsplit_once('/') {
            Some((_, base)) => Err(format!("a cmd has no folder: write {base:?}, or use exe")),
            None => Ok(Self(name)),
        }
    }
}

/// A string, or a list of them.
#[derive(Debug)]
pub struct OneOrMore<T>(pub Vec<T>);

/// For a key that is absent.
impl<T> Default for OneOrMore<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for OneOrMore<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let items = match Value::deserialize(input)? {
            Value::Array(items) if items.is_empty() => {
                return Err(D::Error::custom(
                    "the list is empty, and would match nothing: fill it",
                ));
            }
            Value::Array(items) => items,
            one => vec![one],
        };
        let parse = |item| {
            T::deserialize(item).map_err(|error: toml::de::Error| D::Error::custom(error.message()))
        };
        items.into_iter().map(parse).collect::<Result<_, _>>().map(Self)
    }
}

/// The name of a label or field.
#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct KeyName(pub Name);

impl TryFrom<String> for KeyName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        // Our own labels and request-log keys, and the labels that Prometheus adds.
        const TAKEN: &str = "service_name cmd subcmd k8s_namespace k8s_container mode outcome \
            ctxswitchtype le quantile time correlation_id partial job instance";
        let valid = name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if !valid {
            Err(format!("{name:?} is not a valid name: use a letter, then letters, digits and _"))
        } else if TAKEN.split_whitespace().any(|taken| taken == name) {
            Err(format!("the name {name:?} is taken: use another, such as \"app_{name}\""))
        } else {
            Ok(Self(name.into()))
        }
    }
}

/// The name and uid of each of the host's users.
pub type Users = Vec<(String, u32)>;
type LazyUsers = LazyCell<Users, Box<dyn FnOnce() -> Users>>;

thread_local! {
    /// Serde has no way to pass this to a field.
    pub static USERS: RefCell<LazyUsers> = RefCell::new(LazyCell::new(Box::new(Vec::new)));
}

pub const NO_USERS: &str =
    "there is no /etc/passwd under --path.rootfs: mount the host's, or set the chart's userNames";

/// A uid, given as a number or a name.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "Value")]
pub struct User(pub u32);

impl TryFrom<Value> for User {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let uid = match &value {
            Value::Integer(uid) => u32::try_from(*uid).ok(),
            Value::String(name) => {
                let find = |users: &LazyUsers| Some(users.iter().find(|it| it.0 == *name)?.1);
                name.parse().ok().or_else(|| USERS.with_borrow(find))
            }
            _ => None,
        };
        uid.map(Self).ok_or_else(|| match USERS.with_borrow(|users| users.is_empty()) {
            true => format!("give the numeric uid of {value}, since {NO_USERS}"),
            false => format!("the host has no user {value}: give its numeric uid"),
        })
    }
}

/// Upper bounds in seconds.
#[derive(Debug, Deserialize)]
#[serde(try_from = "Vec<f64>")]
pub struct Buckets(pub Arc<[f64]>);

impl Buckets {
    pub fn for_lifetimes() -> Self {
        Self([0.01, 0.1, 1.0, 10.0].into())
    }

    pub fn for_start_up() -> Self {
        Self([1.0, 5.0, 30.0, 180.0].into())
    }
}

impl TryFrom<Vec<f64>> for Buckets {
    type Error = &'static str;

    fn try_from(bounds: Vec<f64>) -> Result<Self, Self::Error> {
        let valid = (1..=32).contains(&bounds.len())
            && bounds.iter().all(|bound| bound.is_finite() && *bound > 0.0)
            && bounds.is_sorted_by(|a, b| a < b);
        valid.then(|| Self(bounds.into())).ok_or(
            "buckets must be 1 to 32 positive numbers of seconds in rising order, \
             such as [0.01, 0.1, 1, 10]",
        )
    }
}
