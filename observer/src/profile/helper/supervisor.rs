//! The daemon's thread for one helper. It takes the helper's messages, and ends a helper that hangs
//! or uses too much memory.

use super::{
    link::Helper,
    protocol::{self, FromHelper, Reply, Setup, ToHelper},
    spawn::{self, Process},
};
use crate::{
    engine::Handle,
    model::limits,
    profile::{
        runtimes,
        sampler::{self, Clocks},
    },
    source::procfs,
    text,
};
use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use observer_common::Origin;
use std::{
    io::{self, BufReader, ErrorKind, Read},
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::net::UnixStream,
    },
    path::{Path, PathBuf},
    sync::{
        Arc, PoisonError,
        atomic::{AtomicUsize, Ordering::Relaxed},
        mpsc,
    },
    thread,
    time::{Duration, Instant},
};

const CHECK_PERIOD: Duration = Duration::from_millis(250);
/// A helper has hung after this many checks with no message and no CPU time used. Checks are
/// counted, and not seconds, because the daemon may have been stopped along with it.
const BLOCKED_CHECKS: u32 = 40;
/// Or after this many with no message, however busy it is.
const SILENT_CHECKS: u32 = 240;
/// Helpers that were killed, but that a file system keeps from exiting.
const UNREAPED_MAX: usize = 4;

const CRASHED: &str = "crashed or was killed. Unless `dmesg` shows that memory ran out, please \
    report this, with the log";

static UNREAPED: AtomicUsize = AtomicUsize::new(0);

/// Why a helper is no longer listened to.
#[derive(Debug)]
enum End {
    Idle,
    /// It could not start, and said this.
    Failed(String),
    Hung,
    OverMemory,
    /// It exited, or made no sense.
    Crashed,
}

/// Starts a helper. It is ended if it and this process together come near `max_memory`.
pub fn start(engine: &Handle, mut setup: Setup, max_memory: u64) -> Result<Arc<Helper>> {
    let mut ebpf = engine.ebpf.lock().unwrap_or_else(PoisonError::into_inner);
    let (clocks, mut maps) = (Clocks::open(&mut ebpf)?, Vec::new());
    for name in sampler::MAP_NAMES.into_iter().chain(runtimes::map_names()) {
        let map = sampler::share_map(&ebpf, name)?;
        setup.maps.insert(name.to_owned(), map.as_raw_fd());
        maps.push(map);
    }
    drop(ebpf);
    let (socket, theirs) = UnixStream::pair()?;
    socket.set_read_timeout(Some(CHECK_PERIOD))?;
    let helper = Helper::new(clocks, socket)?;
    start_thread(helper.clone(), engine.clone(), (theirs, maps), max_memory)?;
    helper.send(&setup)?;
    Ok(helper)
}

/// `inherited` is the helper's end of the socket, and the maps.
fn start_thread(
    helper: Arc<Helper>,
    engine: Handle,
    inherited: (UnixStream, Vec<OwnedFd>),
    max_memory: u64,
) -> Result<()> {
    let (report, started) = mpsc::sync_channel(1);
    // The helper dies with the thread that started it, so that must be this one.
    let work = move || match spawn_unless_stuck(inherited) {
        Ok(process) => {
            let _ = report.send(Ok(()));
            supervise(&helper, &engine, process, max_memory);
        }
        Err(error) => drop(report.send(Err(error))),
    };
    thread::Builder::new().name("profiler".into()).spawn(work)?;
    started.recv().context("the profiler crashed: please report this, with the log")?
}

fn spawn_unless_stuck((socket, maps): (UnixStream, Vec<OwnedFd>)) -> Result<Process> {
    ensure!(
        UNREAPED.load(Relaxed) < UNREAPED_MAX,
        "{UNREAPED_MAX} earlier helpers are stuck in a file system: mend or remove the dead mount"
    );
    spawn::spawn(socket, maps)
}

fn supervise(helper: &Helper, engine: &Handle, process: Process, max_memory: u64) {
    let Process { mut child, log } = process;
    let mut socket = BufReader::new(Watch {
        helper,
        folder: format!("/proc/{}", child.id()).into(),
        // It is checked only a few times a second.
        max_resident_bytes: max_memory - max_memory / 16,
        checked_at: Instant::now(),
        cpu_ticks: 0,
        silent_checks: 0,
        blocked_checks: 0,
        end: End::Crashed,
    });
    let failure = serve(&mut socket, helper, engine, max_memory);
    let mut end = failure.ok().flatten().map_or(socket.into_inner().end, End::Failed);
    spawn::kill(&mut child);
    if matches!(end, End::Crashed) {
        // Its last words are on their way, unless it was killed just now and is stuck.
        let deadline = Instant::now() + CHECK_PERIOD;
        while !log.is_finished() && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(1));
        }
        if log.is_finished() && log.join().unwrap_or(false) {
            end = End::OverMemory;
        }
    }
    helper.end(report(end, engine, max_memory));
    UNREAPED.fetch_add(1, Relaxed);
    let _ = child.wait();
    UNREAPED.fetch_sub(1, Relaxed);
}

/// Counts and logs a failure, and words it for those who wait for a profile.
fn report(end: End, engine: &Handle, max_memory: u64) -> String {
    let mut counts = engine.profile_counts();
    let (count, what) = match end {
        End::Idle => return "the helper was idle".into(),
        End::Failed(why) => return text::printable(&why).into(),
        End::Crashed => (&mut counts.crashed, CRASHED.into()),
        End::Hung => (&mut counts.hung, "hung, perhaps on a stuck process or a dead mount".into()),
        End::OverMemory => (
            &mut counts.out_of_memory,
            format!(
                "passed its share of {}: raise `max_memory` under [profile], or profile less at once",
                ByteSize(max_memory)
            ),
        ),
    };
    *count += 1;
    let why = format!("the profiler's helper {what}");
    tracing::error!("{why}");
    why
}

/// Takes messages until there are no more. Returns the helper's reason for giving up, if it gave one.
fn serve(
    socket: &mut BufReader<Watch>,
    helper: &Helper,
    engine: &Handle,
    max_memory: u64,
) -> Result<Option<String>> {
    while let Some(message) = protocol::receive(&mut *socket)? {
        match message {
            FromHelper::Reply(call, mut reply) => {
                if let Ok(Reply::Rendered { len, gzip }) = &mut reply {
                    if *len as u64 > max_memory / 4 {
                        bail!("a profile is too long");
                    }
                    gzip.resize(*len, 0);
                    socket.read_exact(gzip)?;
                }
                helper.deliver(call, reply);
            }
            FromHelper::Identify { origins, may_guess } => {
                let origins: Vec<Origin> = origins.into_iter().map(bytemuck::cast).collect();
                let labels = engine.labels(origins, may_guess).unwrap_or_default();
                let _ = helper.send(&ToHelper::Labels(labels));
            }
            FromHelper::Status(status) => {
                engine.profile_counts().add_samples(&status.counts);
                limits::add_hits(status.hits);
                helper.note(&status);
            }
            FromHelper::Failed(why) => return Ok(Some(why)),
        }
    }
    Ok(None)
}

/// Reads the helper's socket, and checks on the helper meanwhile.
struct Watch<'a> {
    helper: &'a Helper,
    /// The helper's, in procfs.
    folder: PathBuf,
    /// For the helper and this process together.
    max_resident_bytes: u64,
    checked_at: Instant,
    cpu_ticks: u64,
    silent_checks: u32,
    blocked_checks: u32,
    /// Why the last read failed.
    end: End,
}

impl Watch<'_> {
    fn check(&mut self) -> io::Result<()> {
        self.checked_at = Instant::now();
        let [own, theirs] = [Path::new("/proc/self"), &self.folder].map(|it| procfs::stat(it).ok());
        let cpu_ticks = theirs.as_ref().map_or(0, |stat| stat.cpu_ticks);
        let has_run = std::mem::replace(&mut self.cpu_ticks, cpu_ticks) != cpu_ticks;
        self.blocked_checks = if has_run { 0 } else { self.blocked_checks + 1 };
        self.silent_checks += 1;
        let resident_bytes: u64 = own.iter().chain(&theirs).map(|stat| stat.resident_bytes).sum();
        self.end = if resident_bytes > self.max_resident_bytes {
            End::OverMemory
        } else if self.blocked_checks > BLOCKED_CHECKS
            || self.silent_checks > SILENT_CHECKS
            || self.helper.is_overdue.load(Relaxed)
        {
            End::Hung
        } else if self.helper.tidy() {
            return Ok(());
        } else {
            End::Idle
        };
        Err(ErrorKind::ConnectionAborted.into())
    }
}

impl Read for Watch<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.helper.socket().read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Ok(len @ 1..) => {
                    if self.checked_at.elapsed() >= CHECK_PERIOD {
                        self.check()?;
                    }
                    (self.silent_checks, self.blocked_checks) = (0, 0);
                    return Ok(len);
                }
                closed => return closed,
            }
            self.check()?;
        }
    }
}
