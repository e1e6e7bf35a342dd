//! What is kept of one binary: enough to unwind and name its frames once the file is gone.

use super::{
    cfi::{Cfi, Rule},
    debug_files,
    debuginfod::Cache,
    elf::{Elf, Segment, Source},
    symbols::Symbols,
};
use crate::{
    host::files::Root,
    profile::{
        interpreters::Runtime,
        model::{Binary, Frame, printable},
    },
};
use foldhash::HashMap;
use std::{path::Path, sync::Arc};

/// Past this many bytes of sites, they are all worked out anew.
const SITES_SIZE_MAX: usize = 4 << 20;
const SEGMENTS_MAX: usize = 32;

/// What is known of one instruction.
pub struct Site {
    pub frame: Arc<Frame>,
    pub rule: Option<Rule>,
    /// What it takes to find the rule, until that has been done.
    bytes_to_run: Option<u64>,
}

pub struct Module {
    pub binary: Arc<Binary>,
    /// The interpreter that it holds.
    pub runtime: Option<Runtime>,
    /// Its own symbols were stripped, and none have been found.
    pub lacks_symbols: bool,
    /// The room that it was read into, if that was too little for all of it.
    pub cut_to: Option<usize>,
    pub used_ns: u64,
    code: Vec<Segment>,
    cfi: Cfi,
    symbols: Symbols,
    sites: HashMap<u64, Site>,
    sites_size: usize,
}

impl Module {
    /// `None` if it is no ELF file. Debug files are looked for under `roots`. It keeps no more
    /// than `source` may read, and goes without the tables or symbols that would not fit.
    pub fn read(
        source: &Source,
        path: &Path,
        roots: &[Root],
        fetched: Option<&Cache>,
    ) -> Option<Self> {
        let elf = Elf::parse(source)?;
        let binary = Binary { path: printable(&path.to_string_lossy()), build_id: elf.build_id() };
        let max_size = elf.allowance();
        let cfi = Cfi::read(&elf, max_size).unwrap_or_default();
        let runtime = Runtime::detect(&elf);
        let mut symbols = Symbols::new(max_size.saturating_sub(cfi.size()));
        symbols.add_all(&elf);
        let has_symbols = elf.has_full_symbols()
            || debug_files::add_separate(&mut symbols, &elf, path, roots)
            || fetched
                .is_some_and(|it| it.add_symbols(&mut symbols, &binary.build_id, elf.allowance()))
            || debug_files::add_embedded(&mut symbols, &elf).is_some();
        symbols.seal();
        Some(Self {
            binary: Arc::new(binary),
            runtime,
            lacks_symbols: !has_symbols,
            cut_to: None,
            used_ns: 0,
            code: elf.segments().filter(|segment| segment.executable).take(SEGMENTS_MAX).collect(),
            cfi,
            symbols,
            sites: HashMap::default(),
            sites_size: 0,
        })
    }

    pub fn size(&self) -> usize {
        size_of::<Self>() + 4096 + self.cfi.size() + self.symbols.size() + self.sites_size
    }

    /// The address, as the file counts them, of the code at `offset` in it.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        self.code.iter().find_map(|segment| {
            let into = offset.checked_sub(segment.offset).filter(|at| *at < segment.file_size)?;
            segment.address.checked_add(into)
        })
    }

    /// What to add to the file's addresses in a process that maps its code from `offset` at `start`.
    pub fn bias(&self, start: u64, offset: u64) -> Option<u64> {
        let segment = self.code.iter().find(|s| offset < s.offset.saturating_add(s.file_size))?;
        Some(start.wrapping_sub(offset).wrapping_add(segment.offset).wrapping_sub(segment.address))
    }

    /// `may_run` says whether so many bytes of unwind rules may be run now. If not, the site has no
    /// rule until it is asked for again.
    pub fn site(&mut self, address: u64, may_run: impl FnOnce(u64) -> bool) -> (&Site, &Cfi) {
        if self.sites_size > SITES_SIZE_MAX {
            self.forget_sites();
        }
        let site = self.sites.entry(address).or_insert_with(|| {
            let start = self.cfi.function_start(address);
            let frame = match self.symbols.find(address).or_else(|| self.symbols.find(start?)) {
                Some((start, name)) => Frame::native(&self.binary, start, &name),
                None => Frame::unnamed(&self.binary, start.unwrap_or(address), self.lacks_symbols),
            };
            self.sites_size += 256 + frame.name.len();
            Site { frame, rule: None, bytes_to_run: Some(self.cfi.rules_len(address)) }
        });
        if site.bytes_to_run.take_if(|bytes| may_run(*bytes)).is_some() {
            site.rule = self.cfi.rule(address);
            self.sites_size += site.rule.as_ref().map_or(0, Rule::size);
            if site.rule.as_ref().is_some_and(|rule| rule.is_signal) {
                site.frame = Frame::marker("[signal]");
            }
        }
        (site, &self.cfi)
    }

    /// Takes the symbols that a debuginfod server has sent.
    pub fn add_fetched(&mut self, fetched: &Cache, allowance: usize) {
        let build_id = &self.binary.build_id;
        self.lacks_symbols &= !fetched.add_symbols(&mut self.symbols, build_id, allowance);
        self.symbols.seal();
        self.forget_sites();
    }

    pub fn forget_sites(&mut self) {
        (self.sites, self.sites_size) = Default::default();
    }
}

#[cfg(test)]
mod tests {
    use crate::profile::native::{fuzz::parse_binary, modules::own_vdso};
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
            parse_binary(&bytes);
        }
    }
}
