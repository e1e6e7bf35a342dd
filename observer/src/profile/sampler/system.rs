//! What the sampler's parts ask of the kernel alike.

use anyhow::{Result, anyhow};
use rustix::event::epoll;
use std::os::fd::{AsFd, OwnedFd};

pub const PERF_REFUSED: &str = "cannot open a perf event: profiling needs CAP_PERFMON (CAP_SYS_ADMIN \
    if kernel.perf_event_paranoid is above 2), and a seccomp filter that allows perf_event_open";

pub fn online_cpus() -> Result<Vec<u32>> {
    aya::util::online_cpus().map_err(|(file, error)| anyhow!("cannot read {file}: {error}"))
}

/// Edge-triggered, or a ring would be ready whenever it is not empty, and not only when it asks.
pub fn watch(epoll: &OwnedFd, ring: impl AsFd) -> Result<()> {
    let flags = epoll::EventFlags::IN | epoll::EventFlags::ET;
    Ok(epoll::add(epoll, ring, epoll::EventData::new_u64(0), flags)?)
}
