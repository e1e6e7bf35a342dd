//! Recognises Ruby in a binary, from what even a stripped one exports.

use super::layout::Layout;
use crate::profile::{binaries::elf::Elf, model::printable};
use observer_common::RubyProbe;
use std::ops::Range;

/// Bytes of a binary's variables that are searched for the table of IDs.
const DATA_MAX: u64 = 16 << 20;

/// From the thread pointer. On arm64 this holds for glibc only.
const TLS_VECTOR: u32 = if cfg!(target_arch = "x86_64") { 8 } else { 0 };

#[derive(Clone, PartialEq)]
pub struct Library {
    pub version: String,
    /// `None` for a version that is not in the table.
    pub layout: Option<Layout>,
    /// Its variables, at the file's own addresses.
    pub data: Vec<Range<u64>>,
    /// The address of `ruby_current_vm_ptr`, which later versions hide.
    pub vm_pointer: Option<u64>,
    collector: Collector,
}

/// Where the flag is that is set during a collection. No header has it: the type is private.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Collector {
    vm_heap: u32,
    heap_flags: u32,
    mask: u32,
}

impl Library {
    pub fn detect(elf: &Elf) -> Option<Self> {
        let (mut version, mut description, mut vm_pointer, mut during_gc) =
            (None, None, None, None);
        for symbol in elf.exports() {
            let bytes = || elf.bytes_at(symbol.address, symbol.size.min(128));
            match symbol.name {
                b"ruby_version" => version = bytes(),
                b"ruby_description" => description = bytes(),
                b"ruby_current_vm_ptr" => vm_pointer = Some(symbol.address),
                b"rb_during_gc" => during_gc = bytes(),
                _ => {}
            }
        }
        version = version.filter(|_| !elf.is_32_bit);
        let mut version = printable(&crate::text::until_nul(version?));
        // A preview has the number of the release, but not yet its layout.
        let description = crate::text::until_nul(description.unwrap_or_default());
        if let Some(full) = description.split(' ').nth(1)
            && ["dev", "preview", "rc"].iter().any(|suffix| full.contains(suffix))
        {
            version = printable(full);
        }
        let data = elf.segments().filter(|segment| segment.writable).take(4).map(|segment| {
            segment.address..segment.address.saturating_add(segment.memory_size.min(DATA_MAX))
        });
        Some(Self {
            layout: Layout::of(&version),
            version,
            data: data.collect(),
            vm_pointer,
            collector: during_gc.and_then(Collector::decode).unwrap_or_default(),
        })
    }

    pub fn probe(&self, runtime: u32) -> Option<RubyProbe> {
        let layout = self.layout?;
        Some(RubyProbe {
            runtime,
            frame_size: layout.frame_size as u32,
            context_thread: layout.context_thread as u32,
            thread_context: layout.thread_context as u32,
            thread_vm: layout.thread_vm as u32,
            thread_blocking: layout.thread_blocking as u32,
            vm_heap: self.collector.vm_heap,
            heap_flags: self.collector.heap_flags,
            collecting_mask: self.collector.mask,
            body_location: layout.body_location as u32,
            definition_name: layout.definition_name as u32,
            class_marks: layout.class_marks().map(|offset| offset as u32),
            tls_vector: TLS_VECTOR,
            context_slot: 0,
        })
    }
}

impl Collector {
    /// Reads it from the code of `rb_during_gc`, which does nothing but test that flag.
    fn decode(code: &[u8]) -> Option<Self> {
        if cfg!(target_arch = "x86_64") { Self::of_x86_64(code) } else { Self::of_arm64(code) }
    }

    /// `ldr x0,[x0,#HEAP]; ldr x0,[x0,#FLAGS]; ubfx w0,w0,#BIT,#1`, with loads of any width.
    fn of_arm64(code: &[u8]) -> Option<Self> {
        let offset = |load: u32| {
            (load & 0x3fc0_03ff == 0x3940_0000).then_some((load >> 10 & 0xfff) << (load >> 30))
        };
        code.as_chunks().0.array_windows().find_map(|words| {
            let [heap, flags, extract] = words.map(u32::from_le_bytes);
            let bit = extract >> 16 & 31;
            (extract & 0x7fa0_83ff == 0x5300_0000 && extract >> 10 & 31 == bit).then_some(())?;
            Some(Self { vm_heap: offset(heap)?, heap_flags: offset(flags)?, mask: 1 << bit })
        })
    }

    /// `mov HEAP(%rax),%rax; movzbl FLAGS(%rax),%eax; shr $BIT,%al`.
    fn of_x86_64(code: &[u8]) -> Option<Self> {
        code.windows(14).find_map(|code| match *code {
            [
                0x48,
                0x8b,
                0x80,
                a,
                b,
                c,
                d,
                0x0f,
                0xb6,
                0x40,
                flags,
                0xc0 | 0xc1,
                0xe8,
                bit @ ..8,
            ] => {
                let vm_heap = u32::from_le_bytes([a, b, c, d]);
                Some(Self { vm_heap, heap_flags: flags.into(), mask: 1 << bit })
            }
            _ => None,
        })
    }
}
