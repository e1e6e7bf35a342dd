//! What the daemon and its helper say to each other: a line of JSON for each message. Both run the
//! same binary, so none of this is a stable interface.

use crate::{
    model::{Labels, ProfileCounts, SampleFilter, Samples, limits::Hits},
    profile::{budget::Budget, output::Format, sampler::Reads},
    source::{Paths, probe},
};
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsString,
    io::{BufRead, Write},
    os::fd::RawFd,
    path::PathBuf,
    sync::Arc,
    time::{Duration, SystemTime},
};

/// The most origins whose labels are asked for at once.
pub const IDENTIFY_MAX: usize = 64;
const MESSAGE_MAX: u64 = 4 << 20;
/// Of the samples in one message. Their JSON may take twice as much.
pub const TAKEN_MAX: usize = 7 << 18;

/// The daemon's first message. JSON has no form for a path that is not UTF-8, hence `OsString`.
#[derive(Serialize, Deserialize)]
pub struct Setup {
    roots: [OsString; 3],
    cgroups: Vec<OsString>,
    pub reads: Reads,
    pub budget: Budget,
    /// The descriptors that the helper inherits, by the names of their maps.
    pub maps: BTreeMap<String, RawFd>,
}

impl Setup {
    pub fn new(options: &probe::Options, reads: Reads, budget: Budget) -> Self {
        let Paths { procfs, cgroupfs, rootfs } = &options.paths;
        let cgroups = options.cgroups.iter().map(Into::into).collect();
        Self {
            roots: [procfs, cgroupfs, rootfs].map(Into::into),
            cgroups,
            reads,
            budget,
            maps: BTreeMap::new(),
        }
    }

    pub fn paths(&self) -> Paths {
        let [procfs, cgroupfs, rootfs] = self.roots.each_ref().map(Into::into);
        Paths { procfs, cgroupfs, rootfs }
    }

    pub fn cgroups(&self) -> Vec<PathBuf> {
        self.cgroups.iter().map(Into::into).collect()
    }
}

#[derive(Serialize, Deserialize)]
pub enum ToHelper {
    /// The reply comes under the same number.
    Call(u64, Request),
    /// Nobody wants this capture any more.
    Forget(u64),
    /// Answers [`FromHelper::Identify`].
    Labels(Vec<Option<Arc<Labels>>>),
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    Start {
        capture: u64,
        filter: SampleFilter,
        period: Duration,
        max_size: usize,
        is_background: bool,
    },
    /// Hands over the samples so far, and goes on with none.
    Take {
        capture: u64,
    },
    /// May be repeated, to take up names and symbols that have arrived since.
    Finish {
        capture: u64,
        ended_ns: u64,
        may_guess: bool,
    },
    /// After the last `Finish`, and again while the reply is `AwaitingLines`.
    AddLines {
        capture: u64,
        may_wait: bool,
    },
    Render {
        capture: u64,
        format: Format,
        /// The service and the command are to be the outermost frames.
        with_roots: bool,
    },
    Summarise {
        capture: u64,
    },
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Started,
    /// To a `Finish` that may not guess: some samples are waiting for their names.
    AwaitingNames,
    AwaitingLines,
    Finished {
        started: SystemTime,
        ticks: u64,
        notes: BTreeSet<String>,
        is_fetching: bool,
    },
    /// The `len` bytes of `gzip` follow the line.
    Rendered {
        len: usize,
        #[serde(skip)]
        gzip: Vec<u8>,
    },
    Summary(String),
    /// With the profile's notes.
    Taken(Box<Samples>, BTreeSet<String>),
}

#[derive(Serialize, Deserialize)]
pub enum FromHelper {
    Reply(u64, Result<Reply, String>),
    /// Asks for the labels of some `Origin`s, each given as its words.
    Identify {
        origins: Vec<[u64; 8]>,
        may_guess: bool,
    },
    /// Sent a few times a second, and so also a sign of life.
    Status(Box<Status>),
    /// It cannot work, and is about to end.
    Failed(String),
}

#[derive(Serialize, Deserialize)]
pub struct Status {
    /// Each with its ticks, and whether it is full.
    pub captures: Vec<(u64, u64, bool)>,
    /// The rise since the last status, as are `hits`.
    pub counts: ProfileCounts,
    pub hits: Hits,
    /// It has work under way that should outlast the captures: a download, or a blocked read that
    /// its successor would only run into again.
    pub is_busy: bool,
}

pub fn send(mut socket: impl Write, message: &impl Serialize) -> Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(socket.write_all(&line)?)
}

/// `None` once the other side has gone.
pub fn receive<T: DeserializeOwned>(socket: impl BufRead) -> Result<Option<T>> {
    let mut line = Vec::new();
    socket.take(MESSAGE_MAX).read_until(b'\n', &mut line)?;
    ensure!((line.len() as u64) < MESSAGE_MAX, "a message is too long");
    line.ends_with(b"\n")
        .then(|| serde_json::from_slice(&line).context("a bad message"))
        .transpose()
}
