//! Feeds bytes to the readers of a Ruby process's memory, which that process controls.

use super::{layout::Layout, names::Names, objects::Objects};
use observer_common::RubyFrame;
use std::{fs::File, os::unix::fs::FileExt};

/// The lowest address that is taken for an object's.
const BASE: u64 = 4096;

/// Each pair of bytes becomes a word, so that many words are addresses of others.
pub fn parse_ruby_heap(bytes: &[u8]) {
    let word = |pair: &[u8; 2]| match *pair {
        [at, 0] => BASE + u64::from(at) * 8,
        [below, 0xff] => u64::MAX - u64::from(below),
        pair => u64::from(u16::from_le_bytes(pair)) - 0x100,
    };
    let words: Vec<u64> = bytes.as_chunks().0.iter().map(word).collect();
    let Some((frame, &[id_table, vm_pointer, ..])) =
        words.split_at_checked(size_of::<RubyFrame>() / 8)
    else {
        return;
    };
    let frame: RubyFrame = bytemuck::pod_read_unaligned(bytemuck::cast_slice(frame));
    let memory = rustix::fs::memfd_create("heap", rustix::fs::MemfdFlags::CLOEXEC);
    let memory = File::from(memory.expect("a file in memory"));
    memory.write_all_at(bytemuck::cast_slice(&words), BASE).expect("there is memory");
    for version in ["3.1.2", "3.2.2", "3.4.8"] {
        let layout = Layout::of(version).expect("the version is in the table");
        let objects = Objects { memory: &memory, layout: &layout };
        objects.find_id_table(BASE..BASE + words.len() as u64 * 8);
        super::lines::line(&objects, frame.body, frame.pc);
        Names { objects, id_table, vm_pointer: Some(vm_pointer) }.frame(&frame);
    }
}
