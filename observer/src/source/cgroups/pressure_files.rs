//! Reads pressure files.

use crate::{
    model::{Pressure, RESOURCES, Stall},
    source::read_text,
};
use std::path::{Path, PathBuf};

pub fn parse(file: &str) -> Stall {
    let total = |kind| {
        let line = file.lines().find(|line| line.starts_with(kind))?;
        line.split_whitespace().find_map(|field| field.strip_prefix("total="))?.parse().ok()
    };
    Stall { waiting_us: total("some "), stalled_us: total("full ") }
}

/// Disabled PSI gives ENOENT or EOPNOTSUPP, and either way there is no value.
fn read(file: impl Fn(&str) -> PathBuf) -> Pressure {
    RESOURCES.map(|resource| {
        read_text(&file(resource), 1024).map(|text| parse(&text)).unwrap_or_default()
    })
}

pub fn read_host(procfs: &Path) -> Pressure {
    let mut host = read(|resource| procfs.join("pressure").join(resource));
    // The kernel forces this to 0 for the host.
    host[0].stalled_us = None;
    host
}

pub fn read_cgroup(folder: &Path) -> Pressure {
    read(|resource| folder.join(format!("{resource}.pressure")))
}
