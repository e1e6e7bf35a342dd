//! The probes' maps that the daemon makes and its helper uses.

use anyhow::{Context, Result, bail};
use aya::{
    Ebpf,
    maps::{Map, MapData},
};
use std::{
    collections::BTreeMap,
    os::fd::{AsFd, FromRawFd, OwnedFd, RawFd},
};

/// A new descriptor, for the helper to inherit.
pub fn share_map(ebpf: &Ebpf, name: &str) -> Result<OwnedFd> {
    let Some(Map::RingBuf(map) | Map::Array(map) | Map::HashMap(map)) = ebpf.map(name) else {
        bail!("the probes have no map {name}");
    };
    Ok(map.fd().as_fd().try_clone_to_owned()?)
}

/// By name.
pub struct Maps(BTreeMap<String, OwnedFd>);

impl Maps {
    /// Takes the descriptors that [`share_map`] made in the parent process. Call it only once.
    #[expect(unsafe_code, reason = "an inherited descriptor is only a number")]
    pub fn inherit(numbers: &BTreeMap<String, RawFd>) -> Self {
        // SAFETY: the parent left each open for this process, in which nothing else knows of it.
        let own = |number| unsafe { OwnedFd::from_raw_fd(number) };
        Self(numbers.iter().map(|(name, number)| (name.clone(), own(*number))).collect())
    }

    pub fn take(&mut self, name: &str) -> Result<MapData> {
        let map = self.0.remove(name).with_context(|| format!("the helper has no map {name}"))?;
        Ok(MapData::from_fd(map)?)
    }
}
