//! Fetches debug files from the servers in `DEBUGINFOD_URLS`, on a thread of its own.

use super::{debug_files, elf::Source};
use crate::{http::agent, profile::output::draft_in};
use anyhow::{Result, ensure};
use foldhash::HashSet;
use std::{
    env,
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
    sync::mpsc::{self, Receiver, SyncSender},
    time::{Duration, Instant},
};
use ureq::Agent;

const QUEUE_MAX: usize = 64;
/// Build ids that one session asks for.
const ASKED_MAX: usize = 4096;
const FILE_MAX: u64 = 1 << 30;
/// Past this, the files that were fetched first are removed from the cache.
const CACHE_MAX: u64 = 2 << 30;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const FETCH_TIMEOUT: Duration = Duration::from_secs(90);

/// The folder of the files that have been fetched.
#[derive(Clone)]
pub struct Cache(PathBuf);

impl Cache {
    /// At most `allowance` will be read of it.
    pub fn open(&self, build_id: &str, allowance: usize) -> Option<Source> {
        let file = File::open(cached(&self.0, build_id)).ok()?;
        debug_files::matching(Source::new(file, allowance), build_id)
    }
}

pub struct Debuginfod {
    pub cache: Cache,
    requests: SyncSender<String>,
    /// Each build id that was asked for comes back, with whether its file is now in the cache.
    answers: Receiver<(String, bool)>,
    asked: HashSet<String>,
    waiting: usize,
}

impl Debuginfod {
    /// `None` unless the environment names a server.
    pub fn from_environment() -> Option<Self> {
        let urls = env::var("DEBUGINFOD_URLS").ok()?;
        let urls: Vec<String> = urls.split_whitespace().map(String::from).collect();
        urls.first()?;
        let folder = |variable| env::var_os(variable).map(PathBuf::from);
        let cache = folder("CACHE_DIRECTORY")
            .or_else(|| Some(folder("XDG_CACHE_HOME")?.join("observer")))
            .or_else(|| Some(folder("HOME")?.join(".cache/observer")))
            .unwrap_or_else(|| "/var/cache/observer".into())
            .join("debuginfod");
        let (requests, queue) = mpsc::sync_channel::<String>(QUEUE_MAX);
        let (reply, answers) = mpsc::channel();
        let folder = cache.clone();
        let work = move || {
            let config = Agent::config_builder().timeout_connect(Some(CONNECT_TIMEOUT));
            let agent =
                agent::new(config.timeout_global(Some(FETCH_TIMEOUT)), agent::Tls::default());
            for build_id in queue {
                let found = urls.iter().any(|url| fetch_or_log(&agent, url, &build_id, &folder));
                if reply.send((build_id, found)).is_err() {
                    return;
                }
            }
        };
        std::thread::Builder::new().name("debuginfod".into()).spawn(work).ok()?;
        Some(Self { cache: Cache(cache), requests, answers, asked: HashSet::default(), waiting: 0 })
    }

    pub fn request(&mut self, build_id: &str) {
        let is_new = !build_id.is_empty() && !self.asked.contains(build_id);
        if is_new && self.asked.len() < ASKED_MAX && self.requests.try_send(build_id.into()).is_ok()
        {
            self.asked.insert(build_id.into());
            self.waiting += 1;
        }
    }

    pub fn is_busy(&self) -> bool {
        self.waiting > 0
    }

    /// The next build id whose file has arrived, waiting for one no longer than `deadline`.
    pub fn arrival(&mut self, deadline: Instant) -> Option<String> {
        while self.is_busy() {
            let patience = deadline.saturating_duration_since(Instant::now());
            let (build_id, found) = self.answers.recv_timeout(patience).ok()?;
            self.waiting -= 1;
            if found {
                return Some(build_id);
            }
        }
        None
    }
}

fn cached(cache: &Path, build_id: &str) -> PathBuf {
    cache.join(format!("{build_id}.debug"))
}

fn fetch_or_log(agent: &Agent, server: &str, build_id: &str, cache: &Path) -> bool {
    let Err(error) = fetch(agent, server, build_id, cache) else { return true };
    if !matches!(error.downcast_ref(), Some(ureq::Error::StatusCode(404))) {
        tracing::warn!("cannot fetch symbols for build {build_id} from debuginfod: {error:#}");
    }
    false
}

fn fetch(agent: &Agent, server: &str, build_id: &str, cache: &Path) -> Result<()> {
    let url = format!("{}/buildid/{build_id}/debuginfo", server.trim_end_matches('/'));
    let response = agent.get(url).call()?;
    fs::create_dir_all(cache)?;
    let mut draft = draft_in(cache)?;
    let len = io::copy(&mut response.into_body().into_reader().take(FILE_MAX), &mut draft)?;
    ensure!(len < FILE_MAX, "the file is larger than {} MiB", FILE_MAX >> 20);
    make_room(cache)?;
    draft.persist(cached(cache, build_id))?;
    Ok(())
}

fn make_room(cache: &Path) -> io::Result<()> {
    let mut files = Vec::new();
    for entry in fs::read_dir(cache)? {
        let (path, metadata) = entry.and_then(|entry| Ok((entry.path(), entry.metadata()?)))?;
        files.push((metadata.modified()?, metadata.len(), path));
    }
    files.sort_unstable();
    let mut kept = 0;
    for (_, len, path) in files.iter().rev() {
        kept += len;
        if kept > CACHE_MAX {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}
