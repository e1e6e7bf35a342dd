//! Writes lines on a thread of its own, so that a stalled pipe or a full disk costs only lines.

use crate::log::{LineQueue, WriterId};
use anyhow::{Context, Result};
use std::{
    fs::File,
    io,
    os::{fd::AsFd, unix::fs::OpenOptionsExt},
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

/// Room for every open request at the default limit, as they all close at shutdown.
const MAX_QUEUED_LINES: usize = 12_000;
const MAX_QUEUED_BYTES: usize = 8 << 20;
const FLUSH_PATIENCE: Duration = Duration::from_secs(2);

/// Where the lines go.
pub struct Output {
    path: PathBuf,
    /// `None` for a pipe that has no reader yet.
    file: Option<File>,
}

impl Output {
    /// This can block, as on a dead mount.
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
        Ok(Self { path: path.to_owned(), file })
    }
}

fn open(path: &Path) -> io::Result<File> {
    if path == Path::new("-") {
        return Ok(io::stdout().as_fd().try_clone_to_owned()?.into());
    }
    // Opening a pipe that has no reader fails, rather than waits.
    File::options().append(true).create(true).mode(0o640).custom_flags(libc::O_NONBLOCK).open(path)
}

struct Shared {
    queue: LineQueue,
    dropped: AtomicU64,
    failing: AtomicBool,
    /// Only part of the last line was written.
    torn: AtomicBool,
}

/// It outlasts its outputs, so that its count of dropped lines never falls.
pub struct Sink(Arc<Shared>);

impl Default for Sink {
    fn default() -> Self {
        let (dropped, failing, torn) = Default::default();
        let queue = LineQueue::new(MAX_QUEUED_LINES, MAX_QUEUED_BYTES);
        Self(Arc::new(Shared { queue, dropped, failing, torn }))
    }
}

impl Sink {
    /// Sends the waiting lines and all later ones to `output`, however stuck the last one is.
    pub fn switch_to(&self, output: Output) -> io::Result<()> {
        let (shared, id) = (self.0.clone(), self.0.queue.appoint_writer());
        shared.failing.store(false, Relaxed);
        let writer = Writer { output, id, shared };
        thread::Builder::new().name("request-log".into()).spawn(move || writer.run()).map(drop)
    }

    /// Closes the output once it has taken the waiting lines. Does not wait for that.
    pub fn close(&self) {
        self.0.queue.close();
    }

    pub fn send(&self, line: String) {
        if !self.0.queue.push(line.into_bytes().into()) {
            self.0.dropped.fetch_add(1, Relaxed);
        }
    }

    pub fn dropped(&self) -> u64 {
        self.0.dropped.load(Relaxed)
    }

    pub fn works(&self) -> bool {
        !self.0.failing.load(Relaxed)
    }
}

impl Drop for Sink {
    fn drop(&mut self) {
        self.close();
        self.0.queue.flush(FLUSH_PATIENCE);
    }
}

struct Writer {
    output: Output,
    id: WriterId,
    shared: Arc<Shared>,
}

impl Writer {
    fn run(mut self) {
        while let Some(line) = self.shared.queue.next(self.id) {
            let result = self.write(&line);
            let was_failing = self.shared.failing.swap(result.is_err(), Relaxed);
            if let Err(error) = result {
                self.shared.dropped.fetch_add(1, Relaxed);
                if !was_failing {
                    let path = self.output.path.display();
                    tracing::error!("dropping lines of the request log {path}: {error}");
                }
            }
        }
    }

    fn write(&mut self, line: &[u8]) -> io::Result<()> {
        let Shared { queue, torn, .. } = &*self.shared;
        let file = match &mut self.output.file {
            Some(file) => file,
            empty => {
                empty.insert(open(&self.output.path).map_err(
                    |error| match error.raw_os_error() {
                        Some(libc::ENXIO) => io::Error::other("it is a pipe that nothing reads"),
                        _ => error,
                    },
                )?)
            }
        };
        if torn.load(Relaxed) {
            queue.write(self.id, &file, b"\n", &mut 0)?;
        }
        let mut written = 0;
        let result = queue.write(self.id, &file, line, &mut written);
        torn.store(result.is_err() && written > 0, Relaxed);
        result
    }
}
