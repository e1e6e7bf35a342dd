//! What makes the sampling probe run: a clock on each CPU, and a hook on exec.

use super::{
    perf::Clock,
    system::{EachCpu, follow},
};
use crate::source::{cpus, probe};
use anyhow::{Context, Result, anyhow};
use aya::{
    Ebpf,
    programs::{PerfEvent, ProgramError, RawTracePoint, raw_trace_point::RawTracePointLink},
};
use std::{
    os::fd::{AsFd, OwnedFd},
    time::{Duration, Instant},
};

fn refused(error: ProgramError) -> anyhow::Error {
    probe::log_refusal(&error);
    let cause = anyhow::Error::from(error).root_cause().to_string();
    anyhow!(
        "the kernel refused the sampler: {}. It needs Linux 5.10 or later, CAP_BPF and CAP_PERFMON; \
         --log.level=debug has more",
        cause.lines().last().unwrap_or_default()
    )
}

const CPU_CHECK_PERIOD: Duration = Duration::from_millis(900);

pub struct Clocks {
    clocks: EachCpu<Clock>,
    program: OwnedFd,
    period: Duration,
    is_running: bool,
    checked_at: Instant,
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
        let (program, mut clocks) = (sample.fd()?.as_fd().try_clone_to_owned()?, EachCpu::new());
        follow(&mut clocks, &cpus::online()?, |cpu| Clock::open(cpu, program.as_fd()))?;

        let exec: &mut RawTracePoint =
            ebpf.program_mut("sampler_exec").context("no exec hook")?.try_into()?;
        if exec.fd().is_err() {
            exec.load().map_err(refused)?;
        }
        let link = exec.attach("sched_process_exec")?;
        Ok(Self {
            clocks,
            program,
            period: Duration::from_secs(1),
            is_running: false,
            checked_at: Instant::now(),
            _exec_hook: exec.take_link(link)?,
        })
    }

    pub fn set_period(&mut self, period: Duration) -> Result<()> {
        self.period = period;
        Ok(self.clocks.values().try_for_each(|clock| clock.set_period(period))?)
    }

    pub fn set_running(&mut self, running: bool) -> Result<()> {
        self.is_running = running;
        Ok(self.clocks.values().try_for_each(|clock| clock.set_running(running))?)
    }

    /// Gives a clock to each CPU that has come online. Call it often.
    pub fn follow_cpus(&mut self) -> Result<()> {
        if self.checked_at.elapsed() < CPU_CHECK_PERIOD {
            return Ok(());
        }
        self.checked_at = Instant::now();
        let open = |cpu| {
            let clock = Clock::open(cpu, self.program.as_fd())?;
            clock.set_period(self.period)?;
            clock.set_running(self.is_running).map(|()| clock)
        };
        follow(&mut self.clocks, &cpus::online()?, open)
    }
}
