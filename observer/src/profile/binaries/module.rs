//! What is kept of one binary: enough to unwind and name its frames once the file is gone.

use super::{
    debug_files::{self, DwarfFiles},
    debuginfod::Cache,
    elf::{Elf, Segment, Source},
    go,
    rules::{Rule, Rules},
    symbols::Symbols,
};
use crate::{
    profile::model::{Binary, Code, Frame, FrameKind, frames_size, printable},
    source::files::Root,
};
use foldhash::HashMap;
use std::{any::Any, path::Path, sync::Arc};

/// Past this many bytes of sites, they are all worked out anew.
const SITES_SIZE_MAX: usize = 4 << 20;
/// About the bytes that a site takes, besides its frames and its rule.
const SITE_SIZE: usize = 2 * size_of::<(u64, Site)>();
const SEGMENTS_MAX: usize = 32;

/// What a runtime has found out about its interpreter in a binary. Only that runtime knows the type.
pub type Interpreter = Box<dyn Any + Send>;
pub type Detect = fn(&Elf) -> Option<Interpreter>;

/// How to find the caller at one instruction.
#[derive(Default)]
pub enum Way {
    #[default]
    Unknown,
    Rule(Rule),
    Go(go::Unwind),
}

/// What has been worked out for one instruction.
#[derive(Default)]
struct Site {
    /// Its function, and then those that were inlined there.
    frames: Box<[Arc<Frame>]>,
    way: Option<Way>,
    /// What it takes to find the rule.
    bytes_to_run: Option<u64>,
}

#[derive(Default)]
struct Sites {
    by_address: HashMap<u64, Site>,
    size: usize,
}

impl Sites {
    /// With the size of them all, to add to.
    fn at(&mut self, address: u64) -> (&mut Site, &mut usize) {
        if self.size > SITES_SIZE_MAX && !self.by_address.contains_key(&address) {
            *self = Self::default();
        }
        let site = self.by_address.entry(address).or_insert_with(|| {
            self.size += SITE_SIZE;
            Site::default()
        });
        (site, &mut self.size)
    }
}

pub struct Module {
    pub binary: Arc<Binary>,
    pub interpreter: Option<Interpreter>,
    /// Its own symbols were stripped, and none have been found.
    pub lacks_symbols: bool,
    /// The room that it was read into, if that was too little for all of it.
    pub cut_to: Option<usize>,
    pub used_ns: u64,
    /// These two hold files open.
    pub dwarf: Option<DwarfFiles>,
    pub go: Option<Arc<go::Tables>>,
    code: Vec<Segment>,
    rules: Rules,
    symbols: Symbols,
    sites: Sites,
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
        let go = go::Tables::read(&elf, max_size);
        let skipped = go.as_ref().map_or(0..0, |go| go.code.clone());
        let is_complete = elf.has_full_symbols() && elf.find_section(".debug_info").is_some();
        let separate = (!is_complete).then(|| {
            let from_server = || fetched?.open(&binary.build_id, elf.allowance());
            debug_files::find_separate(&elf, path, roots).or_else(from_server)
        });
        let separate = separate.flatten();
        let debug = separate.as_ref().and_then(Elf::parse);
        let rules = Rules::read(&elf, debug.as_ref(), &skipped, max_size);
        let interpreter = detect(&elf);
        let mut symbols = Symbols::new(max_size.saturating_sub(rules.size()));
        symbols.skipped = skipped;
        symbols.add_all(&elf);
        let has_symbols = elf.has_full_symbols()
            || debug.as_ref().map(|debug| symbols.add_all(debug)).is_some()
            || debug_files::add_embedded(&mut symbols, &elf).is_some();
        symbols.seal();
        Some(Self {
            binary: Arc::new(binary),
            interpreter,
            lacks_symbols: !has_symbols,
            cut_to: None,
            used_ns: 0,
            code: elf.segments().filter(|segment| segment.executable).take(SEGMENTS_MAX).collect(),
            dwarf: [&elf].into_iter().chain(&debug).find_map(|elf| DwarfFiles::of(elf, roots)),
            go: go.map(Arc::new),
            rules,
            symbols,
            sites: Sites::default(),
        })
    }

    pub fn size(&self) -> usize {
        let tables = self.rules.size() + self.go.as_ref().map_or(0, |go| go.size());
        size_of::<Self>() + 4096 + tables + self.symbols.size() + self.sites.size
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

    pub fn has_rules(&self) -> bool {
        !self.rules.is_empty()
    }

    /// Go's tables, if they must be read before `address` can be unwound or named.
    pub fn unread_go(&self, address: u64) -> Option<&Arc<go::Tables>> {
        let is_unread =
            || self.sites.by_address.get(&address).is_none_or(|site| site.way.is_none());
        self.go.as_ref().filter(|go| go.code.contains(&address) && is_unread())
    }

    /// `found` is `None` if the tables do not have `address`.
    pub fn add_go_site(&mut self, address: u64, found: Option<go::Site>) {
        let (start, calls, unwind) =
            found.map_or_else(Default::default, |it| (it.function_start, it.calls, it.unwind));
        let frames = calls.into_iter().enumerate().map(|(depth, go::Call { name, file, line })| {
            let line = (!file.is_empty()).then(|| (printable(&file).into(), line));
            let code = Code {
                line,
                is_inlined: depth > 0,
                ..Code::at(&self.binary, start, Some(address))
            };
            Frame::new(&name, FrameKind::Native(code))
        });
        let frames: Box<[_]> = frames.collect();
        let (site, size) = self.sites.at(address);
        *size += frames_size(&frames);
        (site.frames, site.way) = (frames, Some(unwind.map_or(Way::Unknown, Way::Go)));
    }

    /// `may_run` says whether so many bytes of unwind rules may be run now. If not, the way is unknown
    /// until it is asked for again.
    pub fn way(&mut self, address: u64, may_run: impl FnOnce(u64) -> bool) -> &Way {
        let (site, size) = self.sites.at(address);
        if site.way.is_none()
            && !self.go.as_ref().is_some_and(|go| go.code.contains(&address))
            && may_run(*site.bytes_to_run.get_or_insert_with(|| self.rules.cost(address)))
        {
            let rule = self.rules.rule(address);
            *size += rule.as_ref().map_or(0, Rule::size);
            site.way = Some(rule.map_or(Way::Unknown, Way::Rule));
        }
        site.way.as_ref().unwrap_or(&Way::Unknown)
    }

    /// The function that holds `address`, and for Go then those that were inlined there.
    pub fn frames(&mut self, address: u64) -> &[Arc<Frame>] {
        if self.sites.at(address).0.frames.is_empty() {
            let frame = self.name(address, Some(address));
            let (site, size) = self.sites.at(address);
            *size += frame.size();
            site.frames = [frame].into();
        }
        &self.sites.at(address).0.frames
    }

    /// The function that holds `address`, as a frame that was `sampled` there.
    pub fn name(&self, address: u64, sampled: Option<u64>) -> Arc<Frame> {
        let start = self.rules.function(address).map(|function| function.start);
        let code = |start| Code::at(&self.binary, start, sampled);
        match self.symbols.find(address).or_else(|| self.symbols.find(start?)) {
            Some((start, name)) => Frame::new(&name, FrameKind::Native(code(start))),
            None => Frame::unnamed(Code {
                stripped: self.lacks_symbols,
                ..code(start.unwrap_or(address))
            }),
        }
    }

    /// Takes the symbols and the DWARF that a debuginfod server has sent.
    pub fn add_fetched(&mut self, fetched: &Cache, allowance: usize) {
        let source = fetched.open(&self.binary.build_id, allowance);
        let Some(debug) = source.as_ref().and_then(Elf::parse) else { return };
        self.symbols.add_all(&debug);
        self.symbols.seal();
        (self.lacks_symbols, self.dwarf) = (false, DwarfFiles::of(&debug, &[]));
        self.forget_sites();
    }

    pub fn forget_sites(&mut self) {
        self.sites = Sites::default();
    }
}
