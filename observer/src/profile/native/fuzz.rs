//! Feeds bytes to the parsers of what a profiled process controls.

use super::{
    elf::Source,
    module::{Module, Site},
    perf_map_file,
    registers::Registers,
    spaces::Mapping,
};
use crate::profile::sampler::StackMemory;

/// Reads an ELF file, and unwinds and names a spread of its addresses.
pub fn parse_binary(bytes: &[u8]) {
    let source = Source::from_bytes(bytes.to_vec(), 4 << 20);
    let Some(mut module) = Module::read(&source, "x".as_ref(), &[], None) else { return };
    let registers = Registers::from_saved(&[u64::MAX; _]);
    for address in (0..0x2000).step_by(61) {
        if let (Site { rule: Some(rule), .. }, cfi) = module.site(address, |_| true) {
            cfi.caller(rule, &registers, &StackMemory::default());
        }
    }
    assert!(module.size() < (8 << 20) + 1000 * bytes.len());
}

/// Reads a line of a perf map, or of `/proc/PID/maps`.
pub fn parse_listing(line: &str) {
    drop((perf_map_file::parse(line.as_bytes()), Mapping::parse(line.as_bytes(), 0)));
}
