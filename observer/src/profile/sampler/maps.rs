//! The sampler's maps, which the daemon makes and its helper uses.

use anyhow::{Result, bail};
use aya::{
    Ebpf,
    maps::{Map, MapData},
};
use std::os::fd::{AsFd, FromRawFd, OwnedFd, RawFd};

/// In the order of the fields of [`Maps`].
const MAP_NAMES: [&str; 4] = ["SAMPLES", "SAMPLING", "TICKS_LOST", "RUBIES"];

pub struct Maps {
    pub samples: MapData,
    pub sampling: MapData,
    pub ticks_lost: MapData,
    pub rubies: MapData,
}

/// A new descriptor for each.
pub fn share_maps(ebpf: &Ebpf) -> Result<[OwnedFd; 4]> {
    let [samples, sampling, ticks_lost, rubies] = MAP_NAMES.map(|name| {
        let Some(Map::RingBuf(map) | Map::Array(map) | Map::HashMap(map)) = ebpf.map(name) else {
            bail!("the probes have no map {name}");
        };
        Ok(map.fd().as_fd().try_clone_to_owned()?)
    });
    Ok([samples?, sampling?, ticks_lost?, rubies?])
}

impl Maps {
    /// Takes the descriptors that [`share_maps`] made in the parent process. Call it only once.
    #[expect(unsafe_code, reason = "an inherited descriptor is only a number")]
    pub fn inherit(numbers: [RawFd; 4]) -> Result<Self> {
        // SAFETY: the parent left each open for this process, in which nothing else knows of it.
        let [samples, sampling, ticks_lost, rubies] =
            numbers.map(|number| MapData::from_fd(unsafe { OwnedFd::from_raw_fd(number) }));
        Ok(Self {
            samples: samples?,
            sampling: sampling?,
            ticks_lost: ticks_lost?,
            rubies: rubies?,
        })
    }
}
