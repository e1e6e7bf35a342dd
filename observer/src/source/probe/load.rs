//! Fits the probe object to the running kernel, loads it and attaches it.

use super::{allowed::Allowed, btf, plain::Plain, preflight, record, scope, syscall::TaskIterator};
use crate::source::{Paths, clock};
use anyhow::{Context, Result, anyhow};
use aya::{
    Btf, Ebpf, EbpfLoader, VerifierLogLevel,
    maps::{Array, HashMap, LpmTrie, Map, MapData, RingBuf},
    programs::{Iter, RawTracePoint},
};
use observer_common::{
    CgroupPath, ENV_NAME_MAX, Entry, FIELD_PATHS, Key, Origin, Overflow, Reading, SETTINGS_LEN,
    ScopeKey, Setting, State, StoredCommand,
};
use std::{
    fs::File,
    hash::{BuildHasher, RandomState},
    io::{self, BufReader, Read},
    os::fd::AsFd,
    path::PathBuf,
    sync::{Arc, Mutex, PoisonError},
};

static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../bpf/probes.o");

/// Free first: a process that gets an entry must also lose it.
const TRACEPOINTS: [&str; 7] = [
    "sched_process_free",
    "sched_process_exit",
    "cgroup_attach_task",
    "sched_process_exec",
    "sched_process_fork",
    "signal_deliver",
    "cgroup_mkdir",
];

/// The most that the kernel gives in one read of an iterator.
const SWEEP_BUFFER_BYTES: usize = 32 << 10;

pub const DEFAULT_RING_BYTES: u32 = 4 << 20;
pub const DEFAULT_MAX_PROCESSES: u32 = 32_768;

#[derive(Clone, Debug)]
pub struct Options {
    pub paths: Paths,
    /// Empty for the whole host.
    pub cgroups: Vec<PathBuf>,
    /// A power of two.
    pub ring_bytes: u32,
    pub max_processes: u32,
    /// A power of two. One page will do where nothing is profiled.
    pub sample_ring_bytes: u32,
}

/// The loaded object. Dropping the last handle detaches the probes.
pub type SharedEbpf = Arc<Mutex<Ebpf>>;

pub struct Probes {
    pub ebpf: SharedEbpf,
    pub ring: RingBuf<MapData>,
    pub ring_bytes: usize,
    /// The offset of each `Field` in this kernel.
    pub layout: Vec<u32>,
    /// Records in the ring that made no sense.
    pub(super) bad_records: u64,
    /// Processes older than this are credited only from their first reading.
    pub started_ns: u64,
    /// Apart from `ebpf`, so that no sweep waits while the profiler's programs are verified.
    sweeper: TaskIterator,
    /// How many processes the last sweep found.
    swept: usize,
    logger: Option<aya_log::EbpfLogger<&'static dyn ::log::Log>>,
    pub(super) processes: HashMap<MapData, Plain<Key>, Plain<Entry>>,
    pub(super) cgroups: HashMap<MapData, u64, Plain<CgroupPath>>,
    pub(super) commands: HashMap<MapData, u64, Plain<StoredCommand>>,
    pub(super) overflow: HashMap<MapData, Plain<Origin>, Plain<Overflow>>,
    pub(super) env_names: LpmTrie<MapData, [u8; ENV_NAME_MAX], u8>,
    pub(super) env_count: Array<MapData, u32>,
    pub(super) reads_cwd: Array<MapData, u32>,
    pub(super) titled: HashMap<MapData, u64, u8>,
    pub(super) has_title_probe: bool,
    pub(super) state: Array<MapData, Plain<State>>,
}

fn take<T: TryFrom<Map, Error = aya::maps::MapError>>(ebpf: &mut Ebpf, name: &str) -> Result<T> {
    Ok(ebpf.take_map(name).with_context(|| format!("no map {name}"))?.try_into()?)
}

/// The verifier's account can take megabytes, and the cause is at its end.
pub fn log_refusal(error: &dyn std::fmt::Display) {
    let account = format!("{error:#}");
    let start = account.floor_char_boundary(account.len().saturating_sub(16 << 10));
    tracing::debug!("{}", &account[start..]);
}

impl Probes {
    pub fn load(options: &Options, allowed: &Allowed) -> Result<Self> {
        preflight::check()?;
        if let Err(error) = preflight::procfs(&options.paths) {
            tracing::warn!("processes that are already running will be named poorly: {error}");
        }
        let scope = options.cgroups.iter().map(|cgroup| scope::key(&options.paths, cgroup));
        Self::load_scoped(options, &scope.collect::<Result<Vec<ScopeKey>>>()?, allowed)
    }

    /// Loads, attaches and sweeps with a scope that holds no process, to show that all this works.
    pub fn rehearse(options: &Options) -> Result<()> {
        let nowhere = ScopeKey { parent: u64::MAX, ..bytemuck::Zeroable::zeroed() };
        Self::load_scoped(options, &[nowhere], &Allowed::default())?.sweep(|_| true).map(drop)
    }

    fn load_scoped(options: &Options, scope: &[ScopeKey], allowed: &Allowed) -> Result<Self> {
        let layout = btf::offsets(&preflight::btf()?, FIELD_PATHS)?;
        Self::attach(options, scope, &layout, allowed).map_err(|error| {
            log_refusal(&error);
            let cause = error.root_cause().to_string();
            anyhow!(
                "the kernel refused the probes: {}: {}. observer needs Linux 5.15 or later, memory \
                 for its maps, and no seccomp or LSM rule against bpf(); --log.level=debug has more",
                error.to_string().lines().next().unwrap_or_default(),
                cause.lines().last().unwrap_or_default()
            )
        })
    }

    fn attach(
        options: &Options,
        scope: &[ScopeKey],
        layout: &[u32],
        allowed: &Allowed,
    ) -> Result<Self> {
        let started_ns = clock::now_ns();
        let mut settings = [0u64; SETTINGS_LEN];
        settings[Setting::StartedNs as usize] = started_ns;
        settings[Setting::Seed as usize] = RandomState::new().hash_one(started_ns);
        settings[Setting::Scoped as usize] = u64::from(!scope.is_empty());
        settings[Setting::WakeBytes as usize] = u64::from(options.ring_bytes / 4);
        // At level 0, the verifier removes the probes' logging as dead code.
        let debug = tracing::enabled!(tracing::Level::DEBUG);
        let log_level = if debug { aya_log::Level::Debug as u8 } else { 0 };

        let mut ebpf = EbpfLoader::new()
            .btf(None)
            .verifier_log_level(if debug {
                VerifierLogLevel::default()
            } else {
                VerifierLogLevel::STATS
            })
            .override_global("LAYOUT", layout, true)
            .override_global("SETTINGS", &settings[..], true)
            .override_global(aya_log::LEVEL, &log_level, true)
            .map_max_entries("EVENTS", options.ring_bytes)
            .map_max_entries("SAMPLES", options.sample_ring_bytes)
            .map_max_entries("PROCESSES", options.max_processes)
            .map_max_entries("SCOPE", scope.len().max(1) as u32)
            .load(OBJECT)
            .context("creating the maps")?;
        let mut roots: HashMap<_, Plain<ScopeKey>, u8> =
            ebpf.map_mut("SCOPE").context("no map SCOPE")?.try_into()?;
        scope.iter().try_for_each(|key| roots.insert(Plain(*key), 1, 0))?;

        let sweep: &mut Iter = ebpf.program_mut("sweep").context("no sweep")?.try_into()?;
        sweep.load("task", &Btf::from_sys_fs()?).context("loading the sweep")?;
        let sweeper = TaskIterator::attach(sweep.fd()?.as_fd()).context("attaching the sweep")?;
        for name in TRACEPOINTS {
            tracepoint(&mut ebpf, name)?.load().with_context(|| format!("loading {name}"))?;
        }

        let mut probes = Self {
            logger: debug.then(|| aya_log::EbpfLogger::init(&mut ebpf)).transpose()?,
            ring: take(&mut ebpf, "EVENTS")?,
            ring_bytes: options.ring_bytes as usize,
            layout: layout.to_vec(),
            bad_records: 0,
            started_ns,
            sweeper,
            swept: 0,
            processes: take(&mut ebpf, "PROCESSES")?,
            cgroups: take(&mut ebpf, "CGROUPS")?,
            commands: take(&mut ebpf, "COMMANDS")?,
            overflow: take(&mut ebpf, "OVERFLOW")?,
            env_names: take(&mut ebpf, "ENV_NAMES")?,
            env_count: take(&mut ebpf, "ENV_COUNT")?,
            reads_cwd: take(&mut ebpf, "READS_CWD")?,
            titled: take(&mut ebpf, "TITLED")?,
            has_title_probe: false,
            state: take(&mut ebpf, "STATE")?,
            ebpf: Arc::new(Mutex::new(ebpf)),
        };
        probes.overflow.insert(Plain(Origin::default()), Plain(Overflow::default()), 0)?;
        probes.allow(allowed)?;
        for name in TRACEPOINTS {
            let mut ebpf = probes.ebpf.lock().unwrap_or_else(PoisonError::into_inner);
            tracepoint(&mut ebpf, name)?
                .attach(name)
                .with_context(|| format!("attaching {name}"))?;
        }
        Ok(probes)
    }

    /// Runs the task iterator, and returns a reading of each process that `admit` accepts.
    pub fn sweep(&mut self, admit: impl FnMut(&Key) -> bool) -> Result<Vec<Reading>> {
        let file = self.sweeper.run().context("starting the sweep")?;
        let output = BufReader::with_capacity(SWEEP_BUFFER_BYTES, Unpaused(file));
        let expected = self.swept + self.swept / 8;
        let readings =
            record::readings_of_sweep(output, expected, admit).context("reading the sweep")?;
        self.swept = readings.len();
        Ok(readings)
    }

    /// Passes on the probes' own diagnostics.
    pub fn flush_log(&mut self) {
        if let Some(logger) = &mut self.logger {
            logger.flush();
        }
    }
}

/// An iterator's output. The kernel pauses it after a million tasks that gave none.
struct Unpaused(File);

impl Read for Unpaused {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.0.read(buffer) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                done => return done,
            }
        }
    }
}

pub(super) fn tracepoint<'a>(ebpf: &'a mut Ebpf, name: &str) -> Result<&'a mut RawTracePoint> {
    Ok(ebpf.program_mut(name).with_context(|| format!("no program {name}"))?.try_into()?)
}
