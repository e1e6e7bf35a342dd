//! Feeds bytes to the parser of binaries, which a profiled process controls.

use super::{
    elf::Source,
    module::{Detect, Module},
    registers::Registers,
};
use crate::profile::sampler::StackMemory;

/// Reads an ELF file, and unwinds and names a spread of its addresses.
pub fn parse_binary(bytes: &[u8], detect: Detect) {
    let source = Source::from_bytes(bytes.to_vec(), 4 << 20);
    let Some(mut module) = Module::read(&source, "x".as_ref(), &[], None, detect) else { return };
    let registers = Registers::from_saved(&[u64::MAX; _]);
    for address in (0..0x2000).step_by(61) {
        if let (Some(rule), cfi) = module.rule(address, |_| true) {
            cfi.caller(rule, &registers, &StackMemory::default());
        }
        module.frame(address);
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
