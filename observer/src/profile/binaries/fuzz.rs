//! Feeds bytes to the parser of binaries, which a profiled process controls.

use super::{
    dwarf,
    elf::Source,
    go,
    module::{Detect, Module, Way},
    registers::Registers,
};
use crate::profile::sampler::StackMemory;
use std::{fs::File, io::Write};

pub use dwarf::parse_sections as parse_dwarf;

pub fn parse_go_tables(bytes: &[u8]) {
    let file = rustix::fs::memfd_create("tables", rustix::fs::MemfdFlags::CLOEXEC);
    let mut file = File::from(file.expect("a file in memory"));
    file.write_all(bytes).expect("there is memory");
    go::parse_tables(file);
}

pub fn parse_machine_code(_code: &[u8]) {
    #[cfg(target_arch = "x86_64")]
    super::rules::inferred::Inferred::of(4096, _code, [4096].into_iter());
}

/// Reads an ELF file, and unwinds and names a spread of its addresses.
pub fn parse_binary(bytes: &[u8], detect: Detect) {
    let source = Source::from_bytes(bytes.to_vec(), 4 << 20);
    let Some(mut module) = Module::read(&source, "x".as_ref(), &[], None, detect) else { return };
    let registers = Registers::from_saved(&[u64::MAX; _]);
    for address in (0..0x2000).step_by(61) {
        if let Way::Rule(rule) = module.way(address, |_| true) {
            rule.caller(&registers, &StackMemory::default());
        }
        module.frames(address);
    }
    assert!(module.size() < (8 << 20) + 1000 * bytes.len());
}

#[cfg(test)]
mod tests {
    use super::{super::modules::own_vdso, parse_binary};
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), ..Default::default() })]

        #[test]
        fn a_damaged_file_is_refused_or_read_within_bounds(
            damage in vec((any::<prop::sample::Index>(), any::<u8>()), 0..400),
            kept in 0.5..4.0,
        ) {
            let mut bytes = own_vdso().expect("the vDSO is readable");
            for (at, byte) in damage {
                *at.get_mut(&mut bytes) = byte;
            }
            bytes.truncate((bytes.len() as f64 * kept) as usize);
            parse_binary(&bytes, |_| None);
        }
    }
}
