//! What is kept of one binary: enough to unwind and name its frames once the file is gone.

use super::{
    cfi::{Cfi, Rule},
    debug_files,
    debuginfod::Cache,
    elf::{Elf, Segment, Source},
    symbols::Symbols,
};
use crate::{
    profile::model::{Binary, Frame, printable},
    source::files::Root,
};
use foldhash::HashMap;
use std::{any::Any, path::Path, sync::Arc};

/// Past this many bytes of sites, they are all worked out anew.
const SITES_SIZE_MAX: usize = 4 << 20;
/// About the bytes that a site takes, besides its name and its rule.
const SITE_SIZE: usize = 256;
const SEGMENTS_MAX: usize = 32;

/// What a runtime has found out about its interpreter in a binary. Only that runtime knows the type.
pub type Interpreter = Box<dyn Any + Send>;
pub type Detect = fn(&Elf) -> Option<Interpreter>;

/// What has been worked out for one instruction.
#[derive(Default)]
struct Site {
    frame: Option<Arc<Frame>>,
    rule: Option<Rule>,
    is_rule_known: bool,
    /// What it takes to find the rule.
    bytes_to_run: Option<u64>,
}

pub struct Module {
    pub binary: Arc<Binary>,
    pub interpreter: Option<Interpreter>,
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
        detect: Detect,
    ) -> Option<Self> {
        let elf = Elf::parse(source)?;
        let binary = Binary { path: printable(&path.to_string_lossy()), build_id: elf.build_id() };
        let max_size = elf.allowance();
        let cfi = Cfi::read(&elf, max_size).unwrap_or_default();
        let interpreter = detect(&elf);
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
            interpreter,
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

    /// How to find the caller at `address`. `may_run` says whether so many bytes of unwind rules may
    /// be run now. If not, there is no rule until it is asked for again.
    pub fn rule(
        &mut self,
        address: u64,
        may_run: impl FnOnce(u64) -> bool,
    ) -> (Option<&Rule>, &Cfi) {
        if self.sites_size > SITES_SIZE_MAX {
            self.forget_sites();
        }
        let site = site_at(&mut self.sites, &mut self.sites_size, address);
        if !site.is_rule_known
            && may_run(*site.bytes_to_run.get_or_insert_with(|| self.cfi.rules_len(address)))
        {
            (site.rule, site.is_rule_known) = (self.cfi.rule(address), true);
            self.sites_size += site.rule.as_ref().map_or(0, Rule::size);
        }
        (site.rule.as_ref(), &self.cfi)
    }

    /// The function that holds `address`.
    pub fn frame(&mut self, address: u64) -> &Arc<Frame> {
        site_at(&mut self.sites, &mut self.sites_size, address).frame.get_or_insert_with(|| {
            let start = self.cfi.function_start(address);
            let frame = match self.symbols.find(address).or_else(|| self.symbols.find(start?)) {
                Some((start, name)) => Frame::native(&self.binary, start, &name),
                None => Frame::unnamed(&self.binary, start.unwrap_or(address), self.lacks_symbols),
            };
            self.sites_size += frame.name.len();
            frame
        })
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

fn site_at<'a>(sites: &'a mut HashMap<u64, Site>, size: &mut usize, address: u64) -> &'a mut Site {
    sites.entry(address).or_insert_with(|| {
        *size += SITE_SIZE;
        Site::default()
    })
}
