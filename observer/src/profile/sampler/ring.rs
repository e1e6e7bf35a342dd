//! Reads the sample ring, and puts together the parts of each sample.

use super::{maps::Maps, memory::StackMemory, system::watch, usercopy::Reads};
use crate::source::{clock::now_ns, cpus};
use anyhow::Result;
use aya::maps::{Array, Map, MapData, RingBuf};
use bytemuck::{Pod, try_pod_read_unaligned};
use observer_common::{Chunk, Exec, Sample, Sampling, part};
use std::{os::fd::OwnedFd, time::Duration};

/// Past this many bytes a second, fewer ticks are sampled and each sample counts for more.
const BYTES_PER_SECOND_MAX: u64 = 64 << 20;
const STRIDE_MAX: u64 = 1000;
const KEPT_BYTES: usize = 16 << 10;

/// The maps that [`Sampler::open`] takes.
pub const MAP_NAMES: [&str; 3] = ["SAMPLES", "SAMPLING", "TICKS_LOST"];

/// The size of the sample ring. It is fixed when the probes load, so a daemon that may never be
/// asked for a profile keeps a smaller one than where profiles are `expected`.
pub fn ring_size(expected: bool) -> u32 {
    let size = (cpus::count() << 18).next_power_of_two().clamp(8 << 20, 16 << 20);
    if expected { size } else { size / 4 }
}

/// All that was taken at one tick.
pub struct Tick<'a> {
    pub sample: &'a Sample,
    /// Return addresses, innermost first.
    pub kernel: &'a [[u8; 8]],
    pub stack: &'a StackMemory,
    /// Frames in the format of the interpreter that the sample names.
    pub interpreted: &'a [u8],
}

pub enum Record<'a> {
    Tick(Tick<'a>),
    Exec(Exec),
    /// See [`part::DEFINITION`].
    Definition(&'a [u8]),
}

/// The chunks that one CPU has sent for the sample that it is taking.
#[derive(Default)]
struct Parts {
    time_ns: u64,
    stack: StackMemory,
    interpreted: Vec<u8>,
}

impl Parts {
    /// With hundreds of CPUs, each cannot keep the room for the deepest stack that it has seen.
    fn clear(&mut self) {
        self.stack.clear(KEPT_BYTES);
        self.interpreted.clear();
        self.interpreted.shrink_to(KEPT_BYTES);
    }
}

pub struct Sampler {
    ring: RingBuf<MapData>,
    control: Array<MapData, [u8; size_of::<Sampling>()]>,
    sampling: Sampling,
    lost: Array<MapData, u64>,
    lost_seen: u64,
    /// By CPU.
    parts: Vec<Parts>,
    /// Read since the last call of `regulate`.
    bytes: u64,
}

impl Sampler {
    /// No clock may be running yet.
    pub fn open(maps: &mut Maps, reads: Reads, epoll: &OwnedFd) -> Result<Self> {
        let [samples, sampling, ticks_lost] = MAP_NAMES.map(|name| maps.take(name));
        let (samples, sampling, ticks_lost) = (samples?, sampling?, ticks_lost?);
        watch(epoll, samples.fd())?;
        let mut sampler = Self {
            ring: Map::RingBuf(samples).try_into()?,
            control: Map::Array(sampling).try_into()?,
            sampling: Sampling { session: now_ns(), stride: 1, reads: reads as u64 },
            lost: Map::Array(ticks_lost).try_into()?,
            lost_seen: 0,
            parts: Vec::new(),
            bytes: 0,
        };
        sampler.parts.resize_with(cpus::possible()?, <_>::default);
        sampler.control.set(0, bytemuck::cast::<_, [u8; _]>(sampler.sampling), 0)?;
        // An earlier session may have left both.
        while sampler.next(u64::MAX, |_| ()) {}
        sampler.take_lost();
        Ok(sampler)
    }

    /// Takes one record from the ring, and hands it over if it is or completes a whole one. Says
    /// whether to go on: not if the ring was empty, or after a sample later than `until_ns`.
    pub fn next(&mut self, until_ns: u64, mut handle: impl FnMut(Record)) -> bool {
        let Some(record) = self.ring.next() else { return false };
        self.bytes += record.len() as u64;
        receive(&mut self.parts, &record, &mut handle).is_none_or(|time_ns| time_ns <= until_ns)
    }

    /// The ticks that have not fitted in the ring since the last call.
    pub fn take_lost(&mut self) -> u64 {
        let lost = self.lost.get(&0, 0).unwrap_or(self.lost_seen);
        lost - std::mem::replace(&mut self.lost_seen, lost)
    }

    /// Keeps the copying of stacks within its budget.
    pub fn regulate(&mut self, elapsed: Duration) {
        let stride = stride_for(std::mem::take(&mut self.bytes), elapsed, self.sampling.stride);
        if stride != std::mem::replace(&mut self.sampling.stride, stride) {
            tracing::debug!("sampling one tick in {stride}");
            let _ = self.control.set(0, bytemuck::cast::<_, [u8; _]>(self.sampling), 0);
        }
    }
}

fn stride_for(bytes: u64, elapsed: Duration, stride: u64) -> u64 {
    let unthrottled = (bytes * stride) as f64 / elapsed.as_secs_f64();
    ((unthrottled / BYTES_PER_SECOND_MAX as f64).ceil() as u64).clamp(1, STRIDE_MAX)
}

fn split<T: Pod>(record: &[u8]) -> Option<(T, &[u8])> {
    let (head, rest) = record.split_at_checked(size_of::<T>())?;
    Some((try_pod_read_unaligned(head).ok()?, rest))
}

/// Returns the time of a record that completes a sample.
fn receive(parts: &mut [Parts], record: &[u8], handle: &mut impl FnMut(Record)) -> Option<u64> {
    // A sample can be lost after its chunks got through.
    fn parts_of(parts: &mut [Parts], cpu: u32, time_ns: u64) -> Option<&mut Parts> {
        let parts = parts.get_mut(cpu as usize)?;
        if std::mem::replace(&mut parts.time_ns, time_ns) != time_ns {
            parts.clear();
        }
        Some(parts)
    }
    match *record.first()? {
        part::SAMPLE => {
            let (sample, kernel) = split::<Sample>(record)?;
            let parts = parts_of(parts, sample.cpu, sample.time_ns)?;
            let (kernel, Parts { stack, interpreted, .. }) = (kernel.as_chunks().0, &*parts);
            handle(Record::Tick(Tick { sample: &sample, kernel, stack, interpreted }));
            parts.clear();
            return Some(sample.time_ns);
        }
        part::EXEC => handle(Record::Exec(split(record)?.0)),
        part::DEFINITION => handle(Record::Definition(record)),
        kind => {
            let (chunk, bytes) = split::<Chunk>(record)?;
            let bytes = bytes.get(..chunk.len.into())?;
            let parts = parts_of(parts, chunk.cpu, chunk.time_ns)?;
            match kind {
                part::STACK => parts.stack.append(chunk.address, bytes),
                _ => parts.interpreted.extend_from_slice(bytes),
            }
        }
    }
    None
}

/// For the fuzzer: takes `bytes` as two records of the ring.
#[cfg(any(test, fuzzing))]
pub fn parse_samples(bytes: &[u8]) {
    let mut parts = [Parts::default()];
    for record in bytes.chunks(bytes.len() / 2 + 1) {
        receive(&mut parts, record, &mut |_| ());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stride_settles_within_the_budget_and_recovers() {
        let second = Duration::from_secs(1);
        let demand = 400 << 20;
        let stride = stride_for(demand, second, 1);
        assert!(demand / stride <= BYTES_PER_SECOND_MAX);
        assert_eq!(stride_for(demand / stride, second, stride), stride);
        assert_eq!(stride_for(1 << 20, second, stride), 1);
    }
}
