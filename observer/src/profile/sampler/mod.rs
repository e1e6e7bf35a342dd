//! Runs the sampling probe, and puts together what it sends.

mod changes;
mod memory;
mod perf;

#[cfg(any(test, fuzzing))]
pub use changes::parse_journal;
pub use changes::{Change, Changes};
pub use memory::StackMemory;

use crate::host::clock::now_ns;
use anyhow::{Context, Result, anyhow, bail};
use aya::{
    Ebpf,
    maps::{Array, Map, MapData, RingBuf},
    programs::{PerfEvent, ProgramError, RawTracePoint, raw_trace_point::RawTracePointLink},
};
use bytemuck::{Pod, try_pod_read_unaligned};
use observer_common::{Chunk, Exec, Sample, Sampling, part};
use perf::Clock;
use rustix::event::epoll;
use std::{
    os::fd::{AsFd, OwnedFd},
    time::Duration,
};

/// Past this many bytes a second, fewer ticks are sampled and each sample counts for more.
const BYTES_PER_SECOND_MAX: u64 = 64 << 20;
const STRIDE_MAX: u64 = 1000;

const PERF_REFUSED: &str = "cannot open a perf event: profiling needs CAP_PERFMON (CAP_SYS_ADMIN \
    if kernel.perf_event_paranoid is above 2), and a seccomp filter that allows perf_event_open";

/// The verifier's log runs to hundreds of lines.
fn refused(error: ProgramError) -> anyhow::Error {
    tracing::debug!("{error}");
    anyhow!(
        "the kernel refused the sampler: it needs Linux 5.15 or later, CAP_BPF and CAP_PERFMON; \
         --log.level=debug has more"
    )
}

/// Edge-triggered, or a ring would be ready whenever it is not empty, and not only when it asks.
fn watch(epoll: &OwnedFd, ring: impl AsFd) -> Result<()> {
    let flags = epoll::EventFlags::IN | epoll::EventFlags::ET;
    Ok(epoll::add(epoll, ring, epoll::EventData::new_u64(0), flags)?)
}

/// A handle of our own on a map, so that dropping it gives back what it mapped.
pub fn shared_map(ebpf: &Ebpf, name: &str) -> Result<MapData> {
    let Some(Map::RingBuf(map) | Map::Array(map) | Map::HashMap(map)) = ebpf.map(name) else {
        bail!("the probes have no map {name}");
    };
    Ok(MapData::from_fd(map.fd().as_fd().try_clone_to_owned()?)?)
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
}

/// The chunks that one CPU has sent for the sample that it is taking.
#[derive(Default)]
struct Parts {
    time_ns: u64,
    stack: StackMemory,
    interpreted: Vec<u8>,
}

pub struct Sampler {
    ring: RingBuf<MapData>,
    clocks: Vec<Clock>,
    _exec_hook: RawTracePointLink,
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
    pub fn online_cpus() -> Result<Vec<u32>> {
        aya::util::online_cpus().map_err(|(file, error)| anyhow!("cannot read {file}: {error}"))
    }

    /// It starts out stopped.
    pub fn open(ebpf: &mut Ebpf, cpus: &[u32], epoll: &OwnedFd) -> Result<Self> {
        let sample: &mut PerfEvent =
            ebpf.program_mut("sample").context("no sampler")?.try_into()?;
        if sample.fd().is_err() {
            sample.load().map_err(refused)?;
        }
        let program = sample.fd()?.as_fd();
        let clocks = cpus.iter().map(|cpu| Clock::open(*cpu, program));
        let clocks = clocks.collect::<Result<_, _>>().context(PERF_REFUSED)?;

        let exec: &mut RawTracePoint =
            ebpf.program_mut("sampler_exec").context("no exec hook")?.try_into()?;
        if exec.fd().is_err() {
            exec.load().map_err(refused)?;
        }
        let link = exec.attach("sched_process_exec")?;
        let exec_hook = exec.take_link(link)?;

        let samples = shared_map(ebpf, "SAMPLES")?;
        watch(epoll, samples.fd())?;
        let mut sampler = Self {
            ring: Map::RingBuf(samples).try_into()?,
            clocks,
            _exec_hook: exec_hook,
            control: Map::Array(shared_map(ebpf, "SAMPLING")?).try_into()?,
            sampling: Sampling { session: now_ns(), stride: 1 },
            lost: Map::Array(shared_map(ebpf, "TICKS_LOST")?).try_into()?,
            lost_seen: 0,
            parts: Vec::new(),
            bytes: 0,
        };
        sampler
            .parts
            .resize_with(cpus.iter().max().map_or(0, |cpu| *cpu as usize + 1), <_>::default);
        sampler.control.set(0, bytemuck::cast::<_, [u8; 16]>(sampler.sampling), 0)?;
        // An earlier session may have left both.
        sampler.drain(u64::MAX, |_| ());
        sampler.take_lost();
        Ok(sampler)
    }

    pub fn set_period(&self, period: Duration) -> Result<()> {
        Ok(self.clocks.iter().try_for_each(|clock| clock.set_period(period))?)
    }

    pub fn set_running(&self, running: bool) -> Result<()> {
        Ok(self.clocks.iter().try_for_each(|clock| clock.set_running(running))?)
    }

    /// Hands over what waits in the ring, but stops after the first sample later than `until_ns`.
    pub fn drain(&mut self, until_ns: u64, mut handle: impl FnMut(Record)) {
        while let Some(record) = self.ring.next() {
            self.bytes += record.len() as u64;
            if receive(&mut self.parts, &record, &mut handle).is_some_and(|time| time > until_ns) {
                return;
            }
        }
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
            let _ = self.control.set(0, bytemuck::cast::<_, [u8; 16]>(self.sampling), 0);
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
            parts.stack.clear();
            parts.interpreted.clear();
        }
        Some(parts)
    }
    match *record.first()? {
        part::SAMPLE => {
            let (sample, kernel) = split::<Sample>(record)?;
            let Parts { stack, interpreted, .. } = parts_of(parts, sample.cpu, sample.time_ns)?;
            let kernel = kernel.as_chunks().0;
            handle(Record::Tick(Tick { sample: &sample, kernel, stack, interpreted }));
            return Some(sample.time_ns);
        }
        part::EXEC => handle(Record::Exec(split(record)?.0)),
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
