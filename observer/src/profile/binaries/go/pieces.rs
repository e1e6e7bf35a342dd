//! Reads a file by the addresses at which it is loaded, and keeps nothing.

use crate::{profile::binaries::elf::Segment, source::files::Held};
use bytemuck::Pod;
use std::{fs::File, os::unix::fs::FileExt, sync::Arc};

const SEGMENTS_MAX: usize = 32;
const BLOCK_BYTES: usize = 256;
const TEXT_MAX: usize = 1024;

pub struct Pieces {
    pub held: Held,
    segments: Vec<Segment>,
}

impl Pieces {
    pub fn new(file: Arc<File>, segments: impl Iterator<Item = Segment>) -> Option<Self> {
        Some(Self { held: Held::new(file)?, segments: segments.take(SEGMENTS_MAX).collect() })
    }

    fn offset_of(&self, address: u64) -> Option<u64> {
        Some(self.segments.iter().find_map(|segment| segment.place_of(address))?.0)
    }

    pub fn fill(&self, address: u64, target: &mut [u8]) -> Option<()> {
        self.held.file.read_exact_at(target, self.offset_of(address)?).ok()
    }

    pub fn numbers<T: Pod, const N: usize>(&self, address: u64) -> Option<[T; N]> {
        let mut numbers = [T::zeroed(); N];
        self.fill(address, bytemuck::cast_slice_mut(&mut numbers)).map(|()| numbers)
    }

    /// From `address` to the end of the file.
    pub fn bytes(&self, address: u64) -> impl Iterator<Item = u8> {
        let offsets =
            self.offset_of(address).into_iter().flat_map(|at| (at..u64::MAX).step_by(BLOCK_BYTES));
        let blocks = offsets.map_while(|offset| {
            let mut block = [0; BLOCK_BYTES];
            let len = self.held.file.read_at(&mut block, offset).ok().filter(|len| *len > 0)?;
            Some(block.into_iter().take(len))
        });
        blocks.flatten()
    }

    /// Up to its NUL.
    pub fn text(&self, address: u64) -> Option<String> {
        let bytes =
            Vec::from_iter(self.bytes(address).take(TEXT_MAX).take_while(|byte| *byte != 0));
        (!bytes.is_empty()).then(|| String::from_utf8_lossy(&bytes).into())
    }
}
