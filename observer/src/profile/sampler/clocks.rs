//! What makes the sampling probe run: a clock on each CPU, and a hook on exec.

use super::{
    perf::Clock,
    system::{PERF_REFUSED, online_cpus},
};
use crate::source::probe;
use anyhow::{Context, Result, anyhow};
use aya::{
    Ebpf,
    programs::{PerfEvent, ProgramError, RawTracePoint, raw_trace_point::RawTracePointLink},
};
use std::{os::fd::AsFd, time::Duration};

fn refused(error: ProgramError) -> anyhow::Error {
    probe::log_refusal(&error);
    anyhow!(
        "the kernel refused the sampler: it needs Linux 5.15 or later, CAP_BPF and CAP_PERFMON; \
         --log.level=debug has more"
    )
}

pub struct Clocks {
    clocks: Vec<Clock>,
    _exec_hook: RawTracePointLink,
}

impl Clocks {
    /// They start out stopped.
    pub fn open(ebpf: &mut Ebpf) -> Result<Self> {
        let sample: &mut PerfEvent =
            ebpf.program_mut("sample").context("no sampler")?.try_into()?;
        if sample.fd().is_err() {
            sample.load().map_err(refused)?;
        }
        let program = sample.fd()?.as_fd();
        let clocks = online_cpus()?.into_iter().map(|cpu| Clock::open(cpu, program));
        let clocks = clocks.collect::<Result<_, _>>().context(PERF_REFUSED)?;

        let exec: &mut RawTracePoint =
            ebpf.program_mut("sampler_exec").context("no exec hook")?.try_into()?;
        if exec.fd().is_err() {
            exec.load().map_err(refused)?;
        }
        let link = exec.attach("sched_process_exec")?;
        Ok(Self { clocks, _exec_hook: exec.take_link(link)? })
    }

    pub fn set_period(&self, period: Duration) -> Result<()> {
        Ok(self.clocks.iter().try_for_each(|clock| clock.set_period(period))?)
    }

    pub fn set_running(&self, running: bool) -> Result<()> {
        Ok(self.clocks.iter().try_for_each(|clock| clock.set_running(running))?)
    }
}
