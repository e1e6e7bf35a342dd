//! The host's CPUs, which can go offline and come back.

use anyhow::{Result, anyhow};
use std::{fs, os::unix::fs::MetadataExt};

/// One CPU, for as long as it stays online.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cpu {
    pub number: u32,
    /// Of a folder that the kernel makes anew each time that the CPU comes online.
    inode: Option<u64>,
}

pub fn online() -> Result<Vec<Cpu>> {
    let numbers = aya::util::online_cpus();
    let numbers = numbers.map_err(|(file, error)| anyhow!("cannot read {file}: {error}"))?;
    let cpu = |number| {
        let folder = fs::metadata(format!("/sys/devices/system/cpu/cpu{number}/topology"));
        Cpu { number, inode: folder.ok().map(|it| it.ino()) }
    };
    Ok(numbers.into_iter().map(cpu).collect())
}

/// Of those that are online.
pub fn count() -> u32 {
    aya::util::online_cpus().map_or(1, |numbers| numbers.len() as u32)
}

/// Every CPU that the host could ever have has a number below this.
pub fn possible() -> Result<usize> {
    aya::util::nr_cpus().map_err(|(file, error)| anyhow!("cannot read {file}: {error}"))
}
