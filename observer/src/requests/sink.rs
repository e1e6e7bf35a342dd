//! Writes lines on a thread of its own, so that a stalled pipe or a full disk costs only lines.

use anyhow::{Context, Result};
use std::{
    fs::File,
    io::{self, Write},
    os::{fd::AsFd, unix::fs::OpenOptionsExt},
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
        mpsc::{self, Receiver, SyncSender},
    },
    thread,
    time::Duration,
};

/// Room for every open request at the default limit, as they all close at shutdown.
const MAX_QUEUED: usize = 12_000;
const FLUSH_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Default)]
struct Shared {
    reopen: Mutex<Option<PathBuf>>,
    dropped: AtomicU64,
    failing: AtomicBool,
}

pub struct Sink {
    /// An empty line only wakes the writer.
    lines: Option<SyncSender<String>>,
    shared: Arc<Shared>,
    /// Disconnects when the writer ends.
    ended: Receiver<()>,
}

fn open(path: &Path) -> io::Result<File> {
    if path == Path::new("-") {
        return Ok(io::stdout().as_fd().try_clone_to_owned()?.into());
    }
    // Opening a pipe that has no reader fails, rather than waits.
    let file = File::options()
        .append(true)
        .create(true)
        .mode(0o640)
        .custom_flags(libc::O_NONBLOCK)
        .open(path)?;
    rustix::fs::fcntl_setfl(&file, rustix::fs::OFlags::APPEND)?;
    Ok(file)
}

impl Sink {
    pub fn open(path: &Path) -> Result<Self> {
        let file = match open(path) {
            Err(error) if error.raw_os_error() == Some(libc::ENXIO) => None,
            file => Some(file.with_context(|| {
                format!(
                    "cannot open the request log {}; check `output` under [requests]",
                    path.display()
                )
            })?),
        };
        let ((lines, queue), (alive, ended)) =
            (mpsc::sync_channel::<String>(MAX_QUEUED), mpsc::channel());
        let shared = Arc::new(Shared::default());
        let mut writer =
            Writer { path: path.to_owned(), file, torn: false, shared: shared.clone() };
        thread::Builder::new().name("request-log".into()).spawn(move || {
            queue.into_iter().for_each(|line| writer.take(&line));
            drop(alive);
        })?;
        Ok(Self { lines: Some(lines), shared, ended })
    }

    fn queue(&self, line: String) -> bool {
        self.lines.as_ref().is_some_and(|lines| lines.try_send(line).is_ok())
    }

    pub fn send(&self, line: String) {
        if !self.queue(line) {
            self.shared.dropped.fetch_add(1, Relaxed);
        }
    }

    pub fn reopen(&self, path: &Path) {
        if let Ok(mut reopen) = self.shared.reopen.lock() {
            *reopen = Some(path.to_owned());
        }
        self.queue(String::new());
    }

    pub fn dropped(&self) -> u64 {
        self.shared.dropped.load(Relaxed)
    }

    pub fn works(&self) -> bool {
        !self.shared.failing.load(Relaxed)
    }
}

impl Drop for Sink {
    fn drop(&mut self) {
        self.lines = None;
        let _ = self.ended.recv_timeout(FLUSH_PATIENCE);
    }
}

struct Writer {
    path: PathBuf,
    file: Option<File>,
    /// Only part of the last line was written.
    torn: bool,
    shared: Arc<Shared>,
}

impl Writer {
    fn take(&mut self, line: &str) {
        if let Some(path) = self.shared.reopen.lock().ok().and_then(|mut reopen| reopen.take()) {
            match open(&path) {
                Ok(file) => (self.path, self.file) = (path, Some(file)),
                Err(error) => {
                    tracing::error!("keeping the old request log: {}: {error}", path.display())
                }
            }
        }
        if line.is_empty() {
            return;
        }
        let result = self.write(line);
        let was_failing = self.shared.failing.swap(result.is_err(), Relaxed);
        if let Err(error) = result {
            self.shared.dropped.fetch_add(1, Relaxed);
            if !was_failing {
                tracing::error!(
                    "dropping lines of the request log {}: {error}",
                    self.path.display()
                );
            }
        }
    }

    fn write(&mut self, line: &str) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            empty => empty.insert(open(&self.path)?),
        };
        if self.torn {
            file.write_all(b"\n")?;
            self.torn = false;
        }
        let written = file.write(line.as_bytes())?;
        let rest = file.write_all(&line.as_bytes()[written..]);
        self.torn = rest.is_err();
        rest
    }
}
