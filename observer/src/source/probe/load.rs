//! Fits the probe object to the running kernel, loads it and attaches it.

use super::{
    allowed::Allowed, btf, hooks::Hooks, plain::Plain, preflight, scope,
    stored_commands::StoredCommands, syscall::TaskIterator,
};
use crate::source::{Paths, clock, cpus, resource_limits};
use anyhow::{Context, Result, anyhow};
use aya::{
    Ebpf, EbpfLoader, VerifierLogLevel,
    maps::{Array, HashMap, LpmTrie, Map, MapData, RingBuf},
};
use observer_common::{
    ABSENT, CgroupPath, ENV_NAME_MAX, Entry, FIELD_PATHS, Field, Key, Origin, Overflow,
    SETTINGS_LEN, ScopeKey, Setting, State,
};
use std::{
    hash::{BuildHasher, RandomState},
    path::PathBuf,
    sync::{Arc, Mutex, PoisonError},
};

static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../bpf/probes.o");

pub const MAX_DEFAULT_RING_BYTES: u32 = 4 << 20;
pub const DEFAULT_MAX_PROCESSES: u32 = 32_768;

/// About half a second of the fastest storm that this host's CPUs can make.
pub fn default_ring_bytes() -> u32 {
    (cpus::count().next_power_of_two() << 19).clamp(1 << 20, MAX_DEFAULT_RING_BYTES)
}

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
    /// Whether to try the cheaper form of each probe first.
    pub may_be_typed: bool,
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
    pub(super) sweeper: TaskIterator,
    logger: Option<aya_log::EbpfLogger<&'static dyn ::log::Log>>,
    pub(super) processes: HashMap<MapData, Plain<Key>, Plain<Entry>>,
    pub(super) cgroups: HashMap<MapData, u64, Plain<CgroupPath>>,
    pub(super) commands: StoredCommands,
    pub(super) overflow: HashMap<MapData, Plain<Origin>, Plain<Overflow>>,
    pub(super) env_names: LpmTrie<MapData, [u8; ENV_NAME_MAX], u8>,
    pub(super) orders: Array<MapData, u32>,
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
    pub fn rehearse(options: &Options) -> Result<Self> {
        let nowhere = ScopeKey { parent: u64::MAX, ..bytemuck::Zeroable::zeroed() };
        let probes = Self::load_scoped(options, &[nowhere], &Allowed::default())?;
        let mut sweep = probes.begin_sweep(0)?;
        while sweep.read_some(|_| true)? {}
        Ok(probes)
    }

    fn load_scoped(options: &Options, scope: &[ScopeKey], allowed: &Allowed) -> Result<Self> {
        let layout = btf::offsets(&preflight::btf()?, FIELD_PATHS)?;
        Self::attach(options, scope, &layout, allowed).map_err(|error| {
            log_refusal(&error);
            let locks_memory = layout[Field::MapLockedMemory as usize] != ABSENT;
            let cure = if locks_memory && resource_limits::limits_locked_memory() {
                "Before Linux 5.11, maps count as locked memory: give observer CAP_SYS_RESOURCE, or \
                 start it with `ulimit -l unlimited`. The chart has `linux510` for this"
            } else {
                "observer needs Linux 5.10 or later, memory for its maps, and no seccomp or LSM \
                 rule against bpf(). CRI-O's and Podman's default profile may have one: set the \
                 chart's seccompProfile.type to Unconfined, or give --security-opt \
                 seccomp=unconfined. --log.level=debug has more"
            };
            let cause = error.root_cause().to_string();
            anyhow!(
                "the kernel refused the probes: {}: {}. {cure}",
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
        // A CPU spends well under one part in a hundred of its time in a probe.
        let pool_slots = 8 + cpus::count() / 4;
        settings[Setting::PoolSlots as usize] = pool_slots.into();
        settings[Setting::RegistersInStack as usize] = registers_in_stack(layout);
        settings[Setting::StorageStep as usize] =
            if cfg!(target_arch = "aarch64") { 8 } else { 8_u64.wrapping_neg() };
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
            .map_max_entries("DRAFTS", pool_slots)
            .map_max_entries("SAMPLER_SCRATCH", pool_slots)
            .map_max_entries("PYTHON_SCRATCH", pool_slots)
            .load(OBJECT)
            .context("creating the maps")?;
        let mut roots: HashMap<_, Plain<ScopeKey>, u8> =
            ebpf.map_mut("SCOPE").context("no map SCOPE")?.try_into()?;
        scope.iter().try_for_each(|key| roots.insert(Plain(*key), 1, 0))?;

        let (hooks, sweeper) = Hooks::load(&mut ebpf, options.may_be_typed)?;
        let mut probes = Self {
            logger: debug.then(|| aya_log::EbpfLogger::init(&mut ebpf)).transpose()?,
            ring: take(&mut ebpf, "EVENTS")?,
            ring_bytes: options.ring_bytes as usize,
            layout: layout.to_vec(),
            bad_records: 0,
            started_ns,
            sweeper,
            processes: take(&mut ebpf, "PROCESSES")?,
            cgroups: take(&mut ebpf, "CGROUPS")?,
            commands: StoredCommands {
                short: take(&mut ebpf, "COMMANDS")?,
                long: take(&mut ebpf, "LONG_COMMANDS")?,
            },
            overflow: take(&mut ebpf, "OVERFLOW")?,
            env_names: take(&mut ebpf, "ENV_NAMES")?,
            orders: take(&mut ebpf, "ORDERS")?,
            titled: take(&mut ebpf, "TITLED")?,
            has_title_probe: false,
            state: take(&mut ebpf, "STATE")?,
            ebpf: Arc::new(Mutex::new(ebpf)),
        };
        probes.add_catch_all()?;
        probes.allow(allowed)?;
        hooks.attach(&mut probes.ebpf.lock().unwrap_or_else(PoisonError::into_inner))?;
        Ok(probes)
    }

    /// Passes on the probes' own diagnostics.
    pub fn flush_log(&mut self) {
        if let Some(logger) = &mut self.logger {
            logger.flush();
        }
    }
}

/// See [`Setting::RegistersInStack`]. They end the stack, whose size is the kernel's `THREAD_SIZE`.
fn registers_in_stack(layout: &[u32]) -> u64 {
    let has = |field: Field| layout[field as usize] != ABSENT;
    if has(Field::RegistersHelper) {
        return 0;
    }
    let stack_bytes =
        (16 << 10 << u32::from(has(Field::TaskKasan))).max(rustix::param::page_size());
    stack_bytes as u64 - u64::from(layout[Field::RegistersSize as usize])
}
