//! Finds the file behind a mapping, and keeps a bounded set of the modules that were read.

use super::{
    debug_files::DwarfFiles,
    debuginfod::Debuginfod,
    elf::Source,
    module::{Detect, Module},
};
use crate::{
    model::{
        Limit, SECOND_NS,
        allowance::{Allowance, Rate},
    },
    profile::{
        budget::Budget,
        mapping::{Backing, Inode, MappedFile, Mapping, Version},
        model::{Binary, Code, Frame},
        procs::{FILE_PATIENCE, Process, Procs},
    },
    source::{
        clock::now_ns,
        file_worker::FileWorker,
        files::{Located, Root},
    },
};
use foldhash::HashMap;
use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

/// A small binary may have a large debug file, so this much room is made for any.
const ROOM_WANTED: usize = 8 << 20;
/// With less, no binary is read until some fall out of use. Dropping modules that are in use would
/// mean reading them over and over.
const ROOM_NEEDED: usize = 1 << 20;
/// A file system with this many blocked files is taken for dead, and no other is tried.
const BLOCKED_IN_DEVICE_MAX: usize = 4;
const VDSO_MAX: usize = 1 << 20;
const LATELY_NS: u64 = 2 * SECOND_NS;
/// A file that is held open keeps its file system busy, and its space if it is deleted.
const HELD_IDLE_NS: u64 = 30 * SECOND_NS;
/// Nanoseconds that go to reading Go's tables. An instruction takes about 40,000.
const GO_RATE: Rate = (4 * SECOND_NS, SECOND_NS / 4);
const MODULES_MAX: usize = 512;
const SIGHTINGS_MAX: usize = 512;

/// A process, then others that are likely to share its view of the file system; 0 for none.
pub type Relatives = [u32; 3];

/// What a file held when it was last looked at.
struct Sighting {
    version: Version,
    seen_ns: u64,
    /// Finding it again for each new process would be most of the cost of profiling brief ones. It
    /// keeps its file system busy, so it is let go once it has not been needed lately.
    file: Option<Located>,
}

pub struct Modules {
    pub debuginfod: Option<Debuginfod>,
    /// `None` for a file that is not ELF.
    modules: HashMap<Version, Option<Box<Module>>>,
    sightings: HashMap<Inode, Sighting>,
    files: FileWorker<Inode>,
    go_reading: Allowance,
    budget: Budget,
    detect: Detect,
    /// How many times a file could not be found, or there was no room for it.
    pub misses: u64,
    /// How many times a module that lacks a part, for want of room, was used.
    pub cut_uses: u64,
}

impl Modules {
    pub fn new(budget: Budget, detect: Detect) -> Self {
        let (debuginfod, files) = (Debuginfod::from_environment(), FileWorker::new(FILE_PATIENCE));
        let (modules, sightings, go_reading, misses, cut_uses) = Default::default();
        Self { debuginfod, modules, sightings, files, go_reading, budget, detect, misses, cut_uses }
    }

    fn all(&mut self) -> impl Iterator<Item = &mut Module> {
        self.modules.values_mut().flatten().map(|module| &mut **module)
    }

    fn size(&mut self) -> usize {
        self.all().map(|module| module.size()).sum()
    }

    /// Whatever its generation, which procfs does not give.
    pub fn has_seen(&self, (device, inode, generation): Inode) -> bool {
        [generation, 0].iter().any(|it| self.sightings.contains_key(&(device, inode, *it)))
    }

    pub fn has_blocked_reads(&mut self) -> bool {
        self.files.stuck().next().is_some()
    }

    pub fn add_fetched(&mut self, build_id: &str) {
        let Some(cache) = self.debuginfod.as_ref().map(|it| it.cache.clone()) else { return };
        let allowance = self.budget.one_binary();
        for module in self.all().filter(|module| module.binary.build_id == build_id) {
            module.add_fetched(&cache, allowance);
        }
    }

    /// A frame for `code`, from the symbols that its binary has by now.
    pub fn rename(&mut self, code: &Code) -> Option<Arc<Frame>> {
        let module =
            self.all().find(|module| module.binary == code.binary && !module.lacks_symbols)?;
        Some(module.name(code.address.unwrap_or(code.start), code.address))
    }

    /// Two builds with no id can have had one path, and then neither is taken.
    pub fn dwarf_of(&mut self, binary: &Binary) -> Option<DwarfFiles> {
        let mut same = self.all().filter(|module| *module.binary == *binary);
        let files = same.next()?.dwarf.clone();
        files.filter(|_| !binary.build_id.is_empty() || same.next().is_none())
    }

    /// One that [`Self::get`] has returned, ready for `address`, unless it has had to make room since.
    pub fn at(&mut self, version: Version, address: u64) -> Option<&mut Module> {
        let go = self.modules.get(&version)?.as_ref()?.unread_go(address).cloned();
        let site = go.and_then(|go| {
            let (began_ns, inode) = (now_ns(), version.inode());
            let may_read = Limit::ProfileBinary.allows(self.go_reading.left(GO_RATE, began_ns) > 0);
            (may_read && !self.is_blocked(inode)).then_some(())?;
            let site = self.files.run(inode, move || go.site(address));
            self.go_reading.spent += now_ns() - began_ns;
            site
        });
        let module = self.modules.get_mut(&version)?.as_deref_mut()?;
        site.into_iter().for_each(|site| module.add_go_site(address, site));
        Some(module)
    }

    /// Reads it if it is new.
    pub fn get(
        &mut self,
        procs: &Procs,
        relatives: Relatives,
        mapping: &Mapping,
        time_ns: u64,
    ) -> Option<(Version, &mut Module)> {
        let version = match &mapping.backing {
            Backing::Anonymous => return None,
            Backing::Vdso => Some(Version::VDSO),
            Backing::File(file) => match file.version.get() {
                Some(version) => *version,
                None => {
                    let version = self.identify(procs, relatives, mapping, file);
                    // A file that blocks now may answer later.
                    if !self.is_blocked(file.inode) {
                        let _ = file.version.set(version);
                    }
                    version
                }
            },
        };
        let is_ready = version.is_some_and(|version| {
            self.modules.contains_key(&version)
                || self.read(procs, relatives, mapping, version, time_ns).is_some()
        });
        self.misses += u64::from(!is_ready);
        let module = self.modules.get_mut(&version?)?.as_mut()?;
        module.used_ns = time_ns;
        self.cut_uses += u64::from(module.cut_to.is_some());
        Some((version?, module))
    }

    fn is_blocked(&mut self, (device, inode, _): Inode) -> bool {
        let mut in_device = self.files.stuck().filter(|blocked| blocked.0 == device);
        in_device.clone().count() >= BLOCKED_IN_DEVICE_MAX || in_device.any(|it| it.1 == inode)
    }

    /// Finds the file behind `mapping`, and does `work` on it, where neither can hold up the
    /// profile. `None` if either blocks.
    fn with_file<T: Send + 'static>(
        &mut self,
        (procs, relatives): (&Procs, Relatives),
        (mapping, file): (&Mapping, &Arc<MappedFile>),
        work: impl FnOnce(&Procs, Option<(Located, Version)>) -> T + Send + 'static,
    ) -> Option<T> {
        if self.is_blocked(file.inode) {
            return None;
        }
        let (procs, mapping, file) = (procs.clone(), mapping.clone(), file.clone());
        self.files.run(file.inode, move || work(&procs, find(&procs, relatives, &mapping, &file)))
    }

    /// What the file held when it was mapped. One look serves all that mapped it before.
    fn identify(
        &mut self,
        procs: &Procs,
        relatives: Relatives,
        mapping: &Mapping,
        file: &Arc<MappedFile>,
    ) -> Option<Version> {
        let seen_ns = now_ns();
        let version = match self.sightings.get_mut(&file.inode) {
            Some(last) if last.seen_ns >= file.mapped_ns => last.version,
            Some(last) if last.file.as_ref().is_some_and(Located::is_unchanged) => {
                last.seen_ns = seen_ns;
                last.version
            }
            last => {
                let last = last.map(|last| last.version);
                let found = self.with_file((procs, relatives), (mapping, file), |_, it| it)?;
                let (found, version) = found.unzip();
                let version = version.or(last)?;
                if self.sightings.len() >= SIGHTINGS_MAX {
                    self.sightings.clear();
                }
                self.sightings.insert(file.inode, Sighting { version, seen_ns, file: found });
                version
            }
        };
        (!version.is_newer_than(file.mapped_ns)).then_some(version)
    }

    fn read(
        &mut self,
        procs: &Procs,
        relatives: Relatives,
        mapping: &Mapping,
        version: Version,
        time_ns: u64,
    ) -> Option<()> {
        let module = match &mapping.backing {
            Backing::File(file) => {
                let wanted = (version.size as usize).clamp(ROOM_WANTED, self.budget.one_binary());
                let room = self.make_room(wanted, time_ns).min(self.budget.one_binary());
                Limit::ProfileBinaries.allows(room >= ROOM_NEEDED).then_some(())?;
                let cache = self.debuginfod.as_ref().map(|debuginfod| debuginfod.cache.clone());
                let (path, detect) = (file.path.clone(), self.detect);
                let read = move |procs: &Procs, found: Option<(Located, Version)>| {
                    let source =
                        Source::new(found.filter(|it| it.1 == version)?.0.open().ok()?, room);
                    let own_root = relatives.iter().find_map(|pid| visit(procs, *pid)?.root());
                    let roots: Vec<Root> = own_root.into_iter().chain(procs.host_root()).collect();
                    // A file that a parser panics on is as good as one that is not ELF.
                    let read = || Module::read(&source, &path, &roots, cache.as_ref(), detect);
                    Some(catch_unwind(AssertUnwindSafe(read)).ok().flatten())
                };
                let hits = Limit::ProfileBinary.hits();
                let mut module = self.with_file((procs, relatives), (mapping, file), read)??;
                if let Some(module) = module.as_mut().filter(|_| Limit::ProfileBinary.hits() > hits)
                {
                    module.cut_to = Some(room);
                }
                module
            }
            _ => {
                let source = Source::from_bytes(own_vdso()?, VDSO_MAX);
                Module::read(&source, "[vdso]".as_ref(), &[], None, |_| None)
            }
        };
        if let (Some(module), Some(debuginfod)) = (&module, &mut self.debuginfod)
            && module.lacks_symbols
        {
            debuginfod.request(&module.binary.build_id);
        }
        self.modules.insert(version, module.map(Box::new));
        Some(())
    }

    /// With `are_awaited`, a profile will still want the lines of binaries that are out of use.
    pub fn release_idle_files(&mut self, time_ns: u64, are_awaited: bool) {
        let holds_idle_file = |module: &Module| {
            (module.go.is_some() || module.dwarf.is_some())
                && module.used_ns + HELD_IDLE_NS < time_ns
        };
        self.modules
            .retain(|_, module| are_awaited || !module.as_deref().is_some_and(holds_idle_file));
        let idle = self.sightings.values_mut().filter(|it| it.seen_ns + LATELY_NS < time_ns);
        idle.for_each(|sighting| sighting.file = None);
    }

    /// Drops each module that was cut short when room was scarcer, so that it is read again.
    pub fn retry_cut(&mut self, time_ns: u64) {
        let most = self.budget.one_binary();
        let least = self.all().filter_map(|module| module.cut_to).filter(|to| *to < most).min();
        let Some(wanted) = least.map(|room| (2 * room).min(most)) else { return };
        if self.make_room(wanted, time_ns) >= wanted {
            self.modules.retain(|_, module| module.as_ref().is_none_or(|it| it.cut_to != least));
        }
    }

    /// Drops modules that are out of use, the oldest first, until `wanted` bytes are free. Returns
    /// how many are.
    pub fn make_room(&mut self, wanted: usize, time_ns: u64) -> usize {
        let (mut size, max_size) = (self.size(), self.budget.binaries());
        while size + wanted > max_size || self.modules.len() >= MODULES_MAX {
            let used_ns = |module: &Option<Box<Module>>| module.as_ref().map_or(0, |m| m.used_ns);
            let ages = self.modules.iter().map(|(version, module)| (*version, used_ns(module)));
            let Some((oldest, used_ns)) = ages.min_by_key(|(_, used_ns)| *used_ns) else { break };
            if used_ns + LATELY_NS > time_ns && self.modules.len() < MODULES_MAX {
                break;
            }
            size -= self.modules.remove(&oldest).flatten().map_or(0, |module| module.size());
        }
        if !Limit::ProfileBinaries.allows(size <= max_size) {
            self.all().for_each(Module::forget_sites);
            size = self.size();
        }
        max_size.saturating_sub(size)
    }
}

fn visit(procs: &Procs, pid: u32) -> Option<Process> {
    procs.visit(Some(pid).filter(|pid| *pid != 0)?)
}

/// Looks in the process, in the roots of its relatives and on the host, for that very inode.
fn find(
    procs: &Procs,
    relatives: Relatives,
    mapping: &Mapping,
    file: &MappedFile,
) -> Option<(Located, Version)> {
    let check = |found: Option<Located>| found.and_then(|f| Version::of(file, &f).map(|v| (f, v)));
    let under = |root: Option<Root>| check(root?.locate(&file.path));
    let through = |process: Process| {
        check(process.mapped_file(mapping.range.start, mapping.range.end))
            .or_else(|| under(process.root()))
    };
    let through_relative = relatives.iter().find_map(|pid| through(visit(procs, *pid)?));
    through_relative.or_else(|| under(procs.host_root()))
}

/// Every 64-bit process has the same one. A 32-bit process has another.
pub fn own_vdso() -> Option<Vec<u8>> {
    let maps = fs::read_to_string("/proc/self/maps").ok()?;
    let range = maps.lines().find(|line| line.ends_with("[vdso]"))?.split(' ').next()?;
    let (start, end) = range.split_once('-')?;
    let (start, end) = (u64::from_str_radix(start, 16).ok()?, u64::from_str_radix(end, 16).ok()?);
    let mut bytes = vec![0; (end - start) as usize];
    File::open("/proc/self/mem").ok()?.read_exact_at(&mut bytes, start).ok()?;
    Some(bytes)
}
