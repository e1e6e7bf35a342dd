//! Gzipped `profile.proto`, as `go tool pprof`, Parca and Pyroscope read it.

use super::{TooLarge, within};
use crate::{
    model::{Labels, Name},
    profile::model::{self, Binary, Frame, FrameKind, printable},
};
use anyhow::Result;
use foldhash::{HashMap, HashSet};
use prost::Message;
use std::{io::Write, sync::Arc, time::UNIX_EPOCH};

/// Pyroscope refuses a profile with more samples, or more bytes before compression.
const SAMPLES_MAX: usize = 16_000;
const BYTES_MAX: usize = 4 << 20;

/// Writes the message, which the caller compresses.
pub(super) fn write(
    profile: &model::Profile,
    max_memory: usize,
    output: &mut impl Write,
) -> Result<Result<(), TooLarge>> {
    let frames = || profile.stacks().flat_map(|(stack, _)| stack.frames.iter());
    // A frame's name is in the message and in the table of strings, and it has several entries.
    let distinct: usize = frames().collect::<HashSet<_>>().iter().map(|it| 3 * it.size()).sum();
    let fits = within(SAMPLES_MAX, profile.stacks().len())
        .and(within(max_memory, distinct + size_of::<u64>() * frames().count()));
    if fits.is_err() {
        return Ok(fits);
    }
    let message = Builder::default().build(profile);
    let fits = within(BYTES_MAX, message.encoded_len());
    if fits.is_ok() {
        output.write_all(&message.encode_to_vec())?;
    }
    Ok(fits)
}

fn pairs(labels: &Labels) -> impl Iterator<Item = (&str, &Name)> {
    let fixed = [
        ("service_name", &labels.service.service_name),
        // Alloy gives every sample its target's `service_name`.
        ("service", &labels.service.service_name),
        ("cmd", &labels.cmd),
        ("subcmd", &labels.subcmd),
        ("k8s_namespace", &labels.service.k8s_namespace),
        ("k8s_container", &labels.service.k8s_container),
    ];
    fixed.into_iter().chain(labels.extra.iter().map(|(name, value)| (&**name, value)))
}

#[derive(Default)]
struct Builder<'a> {
    message: Profile,
    strings: HashMap<String, i64>,
    mappings: HashMap<(&'a str, &'a str), u64>,
    functions: HashMap<(i64, i64), u64>,
    locations: HashMap<&'a [Arc<Frame>], u64>,
}

impl<'a> Builder<'a> {
    fn build(mut self, profile: &'a model::Profile) -> Profile {
        self.string("");
        let period = profile.period.as_nanos() as i64;
        // Heaviest first: viewers take the first mapping for the main program.
        let mut stacks: Vec<_> = profile.stacks().collect();
        stacks.sort_unstable_by_key(|(_, ticks)| std::cmp::Reverse(*ticks));
        for (stack, ticks) in stacks {
            let is_inlined =
                |frame: &Frame| matches!(&frame.kind, FrameKind::Native(code) if code.is_inlined);
            let places = stack.frames.chunk_by(|_, next| is_inlined(next));
            let mut location_id: Vec<_> = places.map(|frames| self.location(frames)).collect();
            location_id.reverse();
            let label = pairs(&stack.labels).filter(|(_, value)| !value.is_empty());
            let label = label
                .map(|(key, value)| Label {
                    key: self.string(key),
                    str: self.string(&printable(value)),
                })
                .collect();
            let value = vec![ticks as i64, ticks as i64 * period];
            self.message.sample.push(Sample { location_id, value, label });
        }
        let count = ValueType { kind: self.string("samples"), unit: self.string("count") };
        let cpu = ValueType { kind: self.string("cpu"), unit: self.string("nanoseconds") };
        let comment = profile.notes.iter().map(|note| self.string(note)).collect();
        let since_epoch = profile.started.duration_since(UNIX_EPOCH).unwrap_or_default();
        Profile {
            sample_type: vec![count, cpu],
            time_nanos: since_epoch.as_nanos() as i64,
            duration_nanos: profile.duration.as_nanos() as i64,
            period_type: Some(cpu),
            period,
            comment,
            ..self.message
        }
    }

    fn string(&mut self, text: &str) -> i64 {
        if let Some(index) = self.strings.get(text) {
            return *index;
        }
        let index = self.strings.len() as i64;
        self.strings.insert(text.into(), index);
        self.message.string_table.push(text.into());
        index
    }

    /// One mapping stands for a binary in every process, so addresses are the file's own.
    fn mapping(&mut self, path: &'a str, build_id: &'a str) -> u64 {
        if let Some(id) = self.mappings.get(&(path, build_id)) {
            return *id;
        }
        let id = self.mappings.len() as u64 + 1;
        self.mappings.insert((path, build_id), id);
        let (filename, build_id) = (self.string(path), self.string(build_id));
        // pprof takes addresses as they are only for these bounds.
        let mapping =
            Mapping { id, memory_limit: u64::MAX, filename, build_id, has_functions: true };
        self.message.mapping.push(mapping);
        id
    }

    /// `frames` are a function, and those that were inlined in it there.
    fn location(&mut self, frames: &'a [Arc<Frame>]) -> u64 {
        if let Some(id) = self.locations.get(frames) {
            return *id;
        }
        let id = self.locations.len() as u64 + 1;
        self.locations.insert(frames, id);
        let (mapping_id, address) = match &frames[0].kind {
            FrameKind::Native(code) => {
                let Binary { path, build_id } = &*code.binary;
                (self.mapping(path, build_id), code.address.unwrap_or(code.start))
            }
            FrameKind::Kernel => (self.mapping("[kernel.kallsyms]", ""), 0),
            FrameKind::Source { .. } => (self.mapping("[interpreted]", ""), 0),
            FrameKind::Generated { .. } | FrameKind::Marker => (self.mapping("[generated]", ""), 0),
        };
        let line = frames.iter().rev().map(|frame| self.line(frame)).collect();
        self.message.location.push(Location { id, mapping_id, address, line });
        id
    }

    fn line(&mut self, frame: &Frame) -> Line {
        let (file, line) = frame.source().unwrap_or_default();
        let (name, filename) = (self.string(&frame.name), self.string(file));
        let function_id = *self.functions.entry((name, filename)).or_insert_with(|| {
            let id = self.message.function.len() as u64 + 1;
            self.message.function.push(Function { id, name, filename });
            id
        });
        Line { function_id, line: line.into() }
    }
}

#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_type: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    sample: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mapping: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    location: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    function: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    string_table: Vec<String>,
    #[prost(int64, tag = "9")]
    time_nanos: i64,
    #[prost(int64, tag = "10")]
    duration_nanos: i64,
    #[prost(message, optional, tag = "11")]
    period_type: Option<ValueType>,
    #[prost(int64, tag = "12")]
    period: i64,
    #[prost(int64, repeated, tag = "13")]
    comment: Vec<i64>,
}

#[derive(Clone, Copy, Message)]
struct ValueType {
    #[prost(int64, tag = "1")]
    kind: i64,
    #[prost(int64, tag = "2")]
    unit: i64,
}

#[derive(Message)]
struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    location_id: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    value: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    label: Vec<Label>,
}

#[derive(Message)]
struct Label {
    #[prost(int64, tag = "1")]
    key: i64,
    #[prost(int64, tag = "2")]
    str: i64,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "3")]
    memory_limit: u64,
    #[prost(int64, tag = "5")]
    filename: i64,
    #[prost(int64, tag = "6")]
    build_id: i64,
    #[prost(bool, tag = "7")]
    has_functions: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping_id: u64,
    #[prost(uint64, tag = "3")]
    address: u64,
    #[prost(message, repeated, tag = "4")]
    line: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function_id: u64,
    #[prost(int64, tag = "2")]
    line: i64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(int64, tag = "2")]
    name: i64,
    #[prost(int64, tag = "4")]
    filename: i64,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::{
        model::tests::stack,
        output::{Format, tests::rendered},
    };
    use std::time::Duration;

    #[test]
    fn a_large_profile_fits_the_limits_and_keeps_its_weight() {
        let mut profile = model::Profile::new(Duration::from_millis(10), usize::MAX);
        for index in 0..20_000 {
            profile.add(&stack("big", &["main", &format!("{index:0>400}")]), 1);
        }
        profile.add(&stack("big", &["main", "hot"]), 500);
        let message = Profile::decode(&rendered(Format::Pprof, &profile, 1 << 30)[..]).unwrap();
        assert!(message.sample.len() <= SAMPLES_MAX && message.encoded_len() <= BYTES_MAX);
        assert_eq!(message.sample.iter().map(|sample| sample.value[0]).sum::<i64>(), 20_500);
        assert!(message.string_table.contains(&"hot".into()));
    }
}
