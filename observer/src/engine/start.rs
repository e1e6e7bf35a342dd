//! Loads the probes, and starts the engine's thread and its workers.

use super::{
    core::{Core, Settings},
    event_loop::{Engine, Outputs},
    handle::Handle,
    mailbox::{self, Message},
};
use crate::{
    config::Config,
    export::requests::RequestLog,
    model::ProcessRow,
    source::{
        Sources,
        cgroups::CgroupWorker,
        clock,
        delays::DelayAccounting,
        machine, memory,
        probe::{self, Allowed, Probes},
        users::UserNames,
    },
};
use anyhow::Result;
use std::{
    sync::{Arc, Mutex, mpsc::SyncSender},
    thread,
};

/// The daemon follows a quarter more processes than the kernel has entries for, or this many.
const MIN_TRACKED: usize = 40_960;

pub struct Options {
    pub probe: probe::Options,
    pub config: Arc<Config>,
    /// Write the request log and read `[details]`, if the config has them.
    pub is_daemon: bool,
    /// Gather intervals for history, which someone must then take.
    pub records: bool,
    /// Gets every process as it finishes. One that does not fit is counted as lost.
    pub finished: Option<SyncSender<ProcessRow>>,
}

pub(super) fn allowed_by(config: &Config) -> Allowed<'_> {
    Allowed {
        env_names: config.env_names(),
        cwd: config.reads_cwd(),
        titles: config.reads_titles(),
    }
}

/// From its return on, every process is counted.
pub fn start(options: Options) -> Result<Handle> {
    let Options { probe, config, is_daemon, records, finished } = options;
    let request_log = is_daemon.then(|| RequestLog::open(&config)).transpose()?;
    // First, so that it reads every cgroup's baseline while the probes load.
    let cgroups = CgroupWorker::start(&probe.paths, &probe.cgroups, config.series.limits())?;
    let probes = Probes::load(&probe, &allowed_by(&config))?;
    let delays = Arc::new(DelayAccounting::new(&probe.paths.procfs, &probes.layout));
    let (inbox, mailbox) = mailbox::channel()?;
    let settings = Settings {
        page_bytes: rustix::param::page_size() as u64,
        max_processes: (probe.max_processes as usize / 4 * 5).max(MIN_TRACKED),
        is_daemon,
        records,
        streams_finished: finished.is_some(),
    };
    let handle = Handle {
        mailbox: mailbox.clone(),
        cgroups: cgroups.clone(),
        delays: delays.clone(),
        host: machine::identify(&probe.paths),
        started_ns: probes.started_ns,
        config: Arc::new(Mutex::new(config.clone())),
        users: Arc::new(Mutex::new(UserNames::new(&probe.paths.rootfs))),
        tally: Arc::default(),
        has_oom_kills: Arc::default(),
        profile_counts: Arc::default(),
        options: Arc::new(probe),
        ebpf: probes.ebpf.clone(),
    };
    let deliver = Arc::new(move |event| mailbox.send(Message::Event(event)));
    let sources = Sources::new(probes, cgroups, delays, &handle.options.paths, deliver);
    let core = Core::new(config, settings, clock::now_ns());
    let outputs = Outputs { request_log, finished, has_oom_kills: handle.has_oom_kills.clone() };
    let mut engine = Engine::new(core, sources, outputs, inbox);
    engine.take_baselines()?;
    memory::trim();
    thread::Builder::new().name("engine".into()).spawn(move || engine.run())?;
    Ok(handle)
}
