//! The few facts that are taken from procfs.

use super::{clock, read_text};
use crate::model::{HostCpu, SECOND_NS};
use observer_common::{Image, Key};
use std::{
    io,
    path::{Path, PathBuf},
};

/// How much later than the probes procfs may date the start of one and the same process.
const START_SKEW_NS: u64 = SECOND_NS;

fn tick_ns() -> u64 {
    SECOND_NS / rustix::param::clock_ticks_per_second()
}

pub fn host_cpu(procfs: &Path) -> Option<HostCpu> {
    parse_host_cpu(&read_text(&procfs.join("stat"), 1 << 20).ok()?)
}

pub fn parse_host_cpu(stat: &str) -> Option<HostCpu> {
    let ticks = stat.lines().next()?.strip_prefix("cpu ")?.split_whitespace();
    // The guest columns that follow these are already part of user and nice.
    let ticks: Vec<u64> = ticks.take(8).map(|ticks| ticks.parse().ok()).collect::<Option<_>>()?;
    let [user, nice, system, _idle, _iowait, irq, softirq, _steal] = ticks[..] else { return None };
    let ns = |ticks: &[u64]| {
        ticks.iter().fold(0u64, |sum, n| sum.saturating_add(n.saturating_mul(tick_ns())))
    };
    Some(HostCpu {
        cpus: stat.lines().skip(1).take_while(|line| line.starts_with("cpu")).count() as u32,
        busy_ns: ns(&[user, nice, system, irq, softirq]),
        total_ns: ns(&ticks),
    })
}

#[derive(Debug, PartialEq)]
pub struct Stat {
    pub comm: String,
    pub ppid: u32,
    pub kernel_thread: bool,
    /// Since boot, suspension included, rounded down to a tick.
    pub start_ns: u64,
    pub cpu_ticks: u64,
    pub resident_bytes: u64,
    /// `None` for a process that has no memory of its own, or that we may not trace.
    pub image: Option<Image>,
    /// The room that its arguments had at exec; likewise.
    pub args_len: Option<u64>,
}

pub fn parse_stat(stat: &str) -> Option<Stat> {
    const PF_KTHREAD: u32 = 0x0020_0000;
    // The name may hold anything, brackets included.
    let (comm, fields) = stat.split_once('(')?.1.rsplit_once(')')?;
    let fields: Vec<&str> = fields.split_whitespace().collect();
    let number = |at: usize| fields.get(at)?.parse::<u64>().ok();
    let image = || {
        let (start_code, end_code, start_stack) = (number(23)?, number(24)?, number(25)?);
        (start_stack != 0).then_some(Image { start_code, end_code, start_stack })
    };
    Some(Stat {
        comm: comm.to_owned(),
        ppid: fields.get(1)?.parse().ok()?,
        kernel_thread: fields.get(6)?.parse::<u32>().ok()? & PF_KTHREAD != 0,
        start_ns: number(19)?.saturating_mul(tick_ns()),
        cpu_ticks: number(11)?.saturating_add(number(12)?),
        resident_bytes: number(21)?.saturating_mul(rustix::param::page_size() as u64),
        image: image(),
        args_len: number(46)
            .zip(number(45))
            .and_then(|(end, start)| end.checked_sub(start))
            .filter(|len| *len > 0),
    })
}

/// `folder` is the process's own in procfs.
pub fn stat(folder: &Path) -> io::Result<Stat> {
    parse_stat(&read_text(&folder.join("stat"), 4096)?).ok_or(io::ErrorKind::InvalidData.into())
}

/// The folder of a process that was alive at `seen_ns`, unless it has gone.
pub fn find(procfs: &Path, key: Key, seen_ns: u64) -> Option<(PathBuf, Stat)> {
    let folder = procfs.join(key.pid.to_string());
    let stat = stat(&folder).ok()?;
    // A process that started later has reused the pid, and may be outside the scope. The two start
    // times cannot be compared closely: a fork reads a clock for each, and can be held up between.
    let latest_start_ns = clock::since_boot_ns(seen_ns.min(key.start_ns + START_SKEW_NS));
    (stat.start_ns <= latest_start_ns).then_some((folder, stat))
}

/// Once a main thread has called `pthread_exit`, only the others lead to the process's memory and files.
pub fn other_thread(folder: &Path, pid: u32) -> Option<u32> {
    let threads = std::fs::read_dir(folder.join("task")).ok()?.flatten();
    threads.filter_map(|it| it.file_name().to_str()?.parse().ok()).find(|id| *id != pid)
}

/// A process's cgroups in the order of `Origin::cgroups`; empty where it has none.
pub fn parse_cgroups(file: &str) -> [&str; 3] {
    ["", "pids", "memory"].map(|wanted| {
        let path = |line| {
            let (controllers, path) = str::split_once(line, ':')?.1.split_once(':')?;
            controllers.split(',').any(|controller| controller == wanted).then_some(path)
        };
        file.lines().find_map(path).unwrap_or("")
    })
}

pub fn effective_uid(folder: &Path) -> Option<u32> {
    let status = read_text(&folder.join("status"), 4096).ok()?;
    status
        .lines()
        .find_map(|line| line.strip_prefix("Uid:"))?
        .split_whitespace()
        .nth(1)?
        .parse()
        .ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_forge_the_fields_after_it() {
        let stat =
            parse_stat("7 (a) R 9 (b) S 1 7 7 0 -1 4194560 0 0 0 0 0 0 0 0 20 0 1 0 300 0 5")
                .unwrap();
        assert_eq!((&*stat.comm, stat.ppid, stat.start_ns), ("a) R 9 (b", 1, 300 * tick_ns()));
    }

    #[test]
    fn hybrid_cgroups_are_told_apart() {
        assert_eq!(
            parse_cgroups("4:cpu,memory:/m:1\n1:name=systemd:/s\n0::/u\n"),
            ["/u", "", "/m:1"]
        );
    }
}
