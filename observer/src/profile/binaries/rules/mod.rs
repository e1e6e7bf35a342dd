//! How to get from a function's registers to its caller's.
//!
//! Every register is followed, not only the stack and frame pointers: vfork keeps its return
//! address in one, and lazy binding its frame in another.

mod cfi;
#[cfg(target_arch = "x86_64")]
pub mod inferred;
mod rule;

pub use rule::{Caller, Rule};

use super::elf::Elf;
use cfi::Cfi;
use std::ops::Range;

/// One way to the rules of a binary.
trait Table: Send {
    fn size(&self) -> usize;

    fn function(&self, address: u64) -> Option<Range<u64>>;

    /// The most bytes that [`Self::rule`] runs.
    fn cost(&self, address: u64) -> u64;

    fn rule(&self, address: u64) -> Option<Rule>;
}

/// The rules of one binary. The first table that knows a function is taken.
#[derive(Default)]
pub struct Rules {
    tables: Vec<Box<dyn Table>>,
    /// Code that returns from a signal handler, and that no table covers.
    signal_return: Range<u64>,
}

impl Rules {
    /// `debug` is its separate debug file. Code in `skipped` has rules from elsewhere.
    pub fn read<'a>(
        elf: &Elf<'a>,
        debug: Option<&Elf<'a>>,
        skipped: &Range<u64>,
        max_size: usize,
    ) -> Self {
        let mut tables = Vec::from_iter(Cfi::of_eh_frame(elf, max_size));
        if skipped.is_empty() {
            let room = max_size.saturating_sub(tables.iter().map(Table::size).sum());
            tables.extend(
                [elf].into_iter().chain(debug).find_map(|it| Cfi::of_debug_frame(it, room)),
            );
        }
        let covered =
            tables.iter().map(Cfi::code_len).fold(skipped.end - skipped.start, u64::saturating_add);
        let tables = tables.into_iter().map(|table| Box::new(table) as Box<dyn Table>);
        let tables = tables.chain(infer(elf, covered)).collect();
        Self { tables, signal_return: find_signal_return(elf).unwrap_or_default() }
    }

    pub fn size(&self) -> usize {
        self.tables.iter().map(|table| table.size()).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.tables.is_empty()
    }

    fn find(&self, address: u64) -> Option<(&dyn Table, Range<u64>)> {
        self.tables.iter().find_map(|table| Some((&**table, table.function(address)?)))
    }

    pub fn function(&self, address: u64) -> Option<Range<u64>> {
        self.find(address).map(|(_, function)| function)
    }

    pub fn cost(&self, address: u64) -> u64 {
        self.find(address).map_or(0, |(table, _)| table.cost(address))
    }

    pub fn rule(&self, address: u64) -> Option<Rule> {
        let Some((table, function)) = self.find(address) else {
            if self.signal_return.contains(&address) {
                return Some(Rule::signal(0));
            }
            // No call is in the padding before a function. `makecontext` plants such a return address.
            self.function(address.checked_add(1)?)?;
            return (1..64)
                .find_map(|back| self.function(address.checked_sub(back)?))
                .map(|_| Rule::root());
        };
        Some(Rule { function, ..table.rule(address)? })
    }
}

/// On arm64 it is in the vDSO or in musl. It counts from the instruction before, as a call would,
/// to the one after, where a thread is while the kernel does the returning.
fn find_signal_return(elf: &Elf) -> Option<Range<u64>> {
    /// `mov x8, #SYS_rt_sigreturn; svc #0`
    const CODE: [u8; 8] = [0x68, 0x11, 0x80, 0xd2, 1, 0, 0, 0xd4];
    elf.find_section(".text")
        .filter(|text| cfg!(target_arch = "aarch64") && text.size < 1 << 20)?;
    let (address, text) = elf.section(".text")?;
    let start = address.checked_add(text.windows(8).position(|code| code == CODE)? as u64)?;
    Some(start.checked_sub(4)?..start.checked_add(12)?)
}

/// For a binary whose tables cover only `covered` bytes, if that is under half of its code.
#[cfg(target_arch = "x86_64")]
fn infer(elf: &Elf, covered: u64) -> Option<Box<dyn Table>> {
    let text =
        elf.find_section(".text").filter(|text| covered < text.size / 2 && !elf.is_32_bit)?;
    (text.size <= inferred::CODE_MAX && 8 * text.size < elf.allowance() as u64).then_some(())?;
    let (address, code) = elf.section(".text")?;
    let exported = elf.exports().filter(|symbol| symbol.is_code).map(|symbol| symbol.address);
    Some(Box::new(inferred::Inferred::of(address, code, exported)?))
}

#[cfg(not(target_arch = "x86_64"))]
fn infer(_: &Elf, _: u64) -> Option<Box<dyn Table>> {
    None
}
