//! Changes to address spaces, from every CPU, in the order they happened.

use super::{
    perf::Journal,
    system::{EachCpu, follow, watch},
};
use crate::{
    profile::mapping::Mapping,
    source::{
        clock::now_ns,
        cpus::{self, Cpu},
    },
};
use anyhow::Result;
use bytes::Buf;
use std::{
    collections::VecDeque,
    fs::{self, File},
    os::{
        fd::{AsFd, OwnedFd},
        unix::fs::MetadataExt,
    },
    path::PathBuf,
    sync::Arc,
};

/// Per CPU. A short process leaves about 600 bytes.
const JOURNAL_SIZE: usize = 256 << 10;
/// With many CPUs each gets less, so that together they stay within this.
const ALL_JOURNALS_SIZE: usize = 16 << 20;

const RECORD_LOST: u32 = 2;
const RECORD_COMM: u32 = 3;
const RECORD_EXIT: u32 = 4;
const RECORD_FORK: u32 = 7;
const RECORD_MMAP2: u32 = 10;
const MISC_COMM_EXEC: u16 = 1 << 13;

pub enum Change {
    Fork {
        pid: u32,
        parent: u32,
    },
    Exec {
        pid: u32,
    },
    Map {
        pid: u32,
        mapping: Mapping,
    },
    Exit {
        pid: u32,
    },
    /// Some changes went unseen.
    Gap,
}

/// The journals of one cgroup, or of the whole host.
struct Source {
    cgroup: Option<PathBuf>,
    /// Of the cgroup's folder. Another means that it was made again, and needs new journals.
    inode: u64,
    journals: EachCpu<Journal>,
}

impl Source {
    /// Those that it lacks.
    fn open_journals(&mut self, cpus: &[Cpu], epoll: &OwnedFd) -> Result<()> {
        let folder = match self.cgroup.as_ref().map(File::open) {
            // Its service is being restarted.
            Some(Err(error)) if error.kind() == std::io::ErrorKind::NotFound => return Ok(()),
            folder => folder.transpose()?,
        };
        let inode = folder.as_ref().map(File::metadata).transpose()?.map_or(0, |it| it.ino());
        if inode != self.inode {
            self.journals.clear();
        }
        let share = ALL_JOURNALS_SIZE / cpus.len().next_power_of_two();
        let size = share.clamp(rustix::param::page_size(), JOURNAL_SIZE);
        follow(&mut self.journals, cpus, |cpu| {
            let journal = Journal::open(cpu, folder.as_ref().map(AsFd::as_fd), size)?;
            watch(epoll, &journal).map(|()| journal)
        })?;
        self.inode = inode;
        Ok(())
    }
}

pub struct Changes {
    sources: Vec<Source>,
    cpus: Vec<Cpu>,
    epoll: Arc<OwnedFd>,
    waiting: VecDeque<(u64, Change)>,
    /// Everything before this time has been read.
    read_ns: u64,
    records: Vec<u8>,
}

impl Changes {
    /// Follows the cgroups whose folders are given, or the whole host if none are.
    pub fn open(cgroups: &[PathBuf], epoll: &Arc<OwnedFd>) -> Result<Self> {
        let mut changes = Self {
            sources: Vec::new(),
            cpus: cpus::online()?,
            epoll: epoll.clone(),
            waiting: VecDeque::new(),
            read_ns: 0,
            records: Vec::new(),
        };
        // A cgroup's journals cover its descendants.
        let nested = |inner: &PathBuf| cgroups.iter().any(|c| c != inner && inner.starts_with(c));
        let outermost = cgroups.iter().filter(|cgroup| !nested(cgroup));
        match outermost.map(|cgroup| changes.source(Some(cgroup.clone()))).collect() {
            Ok(sources) => changes.sources = sources,
            // Cgroup v1 may own the perf_event controller.
            Err(error) => tracing::info!("following the whole host's mappings: {error:#}"),
        }
        if changes.sources.is_empty() {
            changes.sources.push(changes.source(None)?);
        }
        Ok(changes)
    }

    fn source(&self, cgroup: Option<PathBuf>) -> Result<Source> {
        let mut source = Source { cgroup, inode: 0, journals: EachCpu::new() };
        source.open_journals(&self.cpus, &self.epoll).map(|()| source)
    }

    /// Moves on to each cgroup that has been made again, and each CPU that has come online.
    pub fn follow_host(&mut self) {
        let is_remade = |source: &Source| {
            let folder = source.cgroup.as_ref().and_then(|cgroup| fs::metadata(cgroup).ok());
            folder.is_some_and(|now| now.ino() != source.inode)
        };
        let new_cpus = cpus::online().ok().filter(|cpus| *cpus != self.cpus);
        if new_cpus.is_none() && !self.sources.iter().any(is_remade) {
            return;
        }
        self.read();
        let cpus = new_cpus.as_ref().unwrap_or(&self.cpus);
        let mut sources = self.sources.iter_mut();
        if sources.all(|source| source.open_journals(cpus, &self.epoll).is_ok())
            && let Some(cpus) = new_cpus
        {
            self.cpus = cpus;
            self.waiting.push_back((now_ns(), Change::Gap));
        }
    }

    pub fn read(&mut self) {
        self.read_ns = now_ns();
        for journal in self.sources.iter_mut().flat_map(|source| source.journals.values_mut()) {
            let overflowed = journal.drain(&mut self.records);
            let mut records = &self.records[..];
            let mut last_ns = 0;
            while let Some((kind, misc, body, time_ns)) = split_record(&mut records) {
                last_ns = time_ns;
                self.waiting.extend(decode(kind, misc, body, time_ns).map(|c| (time_ns, c)));
            }
            if overflowed {
                self.waiting.push_back((last_ns, Change::Gap));
            }
        }
        self.waiting.make_contiguous().sort_by_key(|(time_ns, _)| *time_ns);
    }

    /// The next change that happened no later than `until_ns`, with its time.
    pub fn next_until(&mut self, until_ns: u64) -> Option<(u64, Change)> {
        if until_ns > self.read_ns {
            self.read();
        }
        self.waiting.pop_front_if(|(time_ns, _)| *time_ns <= until_ns)
    }
}

fn split_record<'a>(records: &mut &'a [u8]) -> Option<(u32, u16, &'a [u8], u64)> {
    let kind = records.try_get_u32_ne().ok()?;
    let misc = records.try_get_u16_ne().ok()?;
    let len = usize::from(records.try_get_u16_ne().ok()?).checked_sub(8)?;
    let (body, time) = records.split_off(..len)?.split_last_chunk()?;
    Some((kind, misc, body, u64::from_ne_bytes(*time)))
}

fn decode(kind: u32, misc: u16, mut body: &[u8], time_ns: u64) -> Option<Change> {
    let (pid, second) = (body.try_get_u32_ne().ok()?, body.try_get_u32_ne().ok()?);
    match kind {
        RECORD_LOST => Some(Change::Gap),
        RECORD_COMM if misc & MISC_COMM_EXEC != 0 => Some(Change::Exec { pid }),
        RECORD_FORK if pid != second => Some(Change::Fork { pid, parent: second }),
        RECORD_EXIT if pid == body.try_get_u32_ne().ok()? => Some(Change::Exit { pid }),
        RECORD_MMAP2 if body.len() > 56 => {
            let (start, len, offset) = (body.get_u64_ne(), body.get_u64_ne(), body.get_u64_ne());
            let device = rustix::fs::makedev(body.get_u32_ne(), body.get_u32_ne());
            let (inode, generation) = (body.get_u64_ne(), body.get_u64_ne());
            let path = body[8..].split(|byte| *byte == 0).next()?;
            let range = start..start.checked_add(len)?;
            let mapping = Mapping::new(range, offset, (device, inode, generation), path, time_ns);
            Some(Change::Map { pid, mapping })
        }
        _ => None,
    }
}

/// For the fuzzer.
#[cfg(any(test, fuzzing))]
pub fn parse_journal(mut records: &[u8]) {
    while let Some((kind, misc, body, time_ns)) = split_record(&mut records) {
        decode(kind, misc, body, time_ns);
    }
}
