//! What the sampler's parts ask of the kernel alike.

use crate::source::cpus::Cpu;
use anyhow::{Context, Result};
use rustix::{
    event::epoll,
    process::{Resource, getrlimit},
};
use std::{
    collections::BTreeMap,
    io,
    os::fd::{AsFd, OwnedFd},
};

/// A perf event on each CPU. One whose CPU goes offline stays dead, even when that returns.
pub type EachCpu<T> = BTreeMap<Cpu, T>;

/// Makes `events` those of `cpus`.
pub fn follow<T>(
    events: &mut EachCpu<T>,
    cpus: &[Cpu],
    mut open: impl FnMut(u32) -> io::Result<T>,
) -> Result<()> {
    events.retain(|cpu, _| cpus.binary_search(cpu).is_ok());
    for cpu in cpus {
        if events.contains_key(cpu) {
            continue;
        }
        match open(cpu.number).map_err(|error| (error.raw_os_error(), error)) {
            Ok(event) => drop(events.insert(*cpu, event)),
            // It has gone offline just now.
            Err((Some(libc::ENODEV), _)) => {}
            Err((Some(libc::EMFILE), error)) => Err(error).context(format!(
                "profiles take descriptors for each of {} CPUs, and this process may have only {}: \
                 raise its hard limit, with `ulimit -Hn` or systemd's LimitNOFILE",
                cpus.len(),
                getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
            ))?,
            Err((_, error)) => Err(error).context(
                "cannot open a perf event: profiling needs CAP_PERFMON (CAP_SYS_ADMIN if \
                 kernel.perf_event_paranoid is above 2), and a seccomp filter that allows \
                 perf_event_open. CRI-O's default may not: set the chart's seccompProfile.type to \
                 Unconfined",
            )?,
        }
    }
    Ok(())
}

/// Edge-triggered, or a ring would be ready whenever it is not empty, and not only when it asks.
pub fn watch(epoll: &OwnedFd, ring: impl AsFd) -> io::Result<()> {
    let flags = epoll::EventFlags::IN | epoll::EventFlags::ET;
    Ok(epoll::add(epoll, ring, epoll::EventData::new_u64(0), flags)?)
}
