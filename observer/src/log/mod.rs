//! The log on stderr. A thread of its own writes it, so a reader that stalls costs only lines.

mod queue;

pub use queue::{LineQueue, WriterId};

use crate::model::Limit;
use std::{
    io::{self, Write},
    sync::{LazyLock, Once},
    thread,
    time::Duration,
};

const MAX_QUEUED_LINES: usize = 4096;
const MAX_QUEUED_BYTES: usize = 1 << 20;
/// How long the program's exit waits for the reader.
const FLUSH_PATIENCE: Duration = Duration::from_secs(1);

static QUEUE: LazyLock<LineQueue> =
    LazyLock::new(|| LineQueue::new(MAX_QUEUED_LINES, MAX_QUEUED_BYTES));

/// Queues each write as one line.
pub struct Stderr;

impl Write for Stderr {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        Limit::LogQueue.allows(QUEUE.push(line.into()));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Lines only queue until this is called, because the daemon must give up its capabilities before
/// it starts a thread.
pub fn start_writing() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        let writer = QUEUE.appoint_writer();
        let write = move || {
            while let Some(line) = QUEUE.next(writer) {
                // There is nowhere to report that the log cannot be written.
                let _ = QUEUE.write(writer, io::stderr(), &line, &mut 0);
            }
        };
        let _ = thread::Builder::new().name("log".into()).spawn(write);
    });
}

pub fn flush() {
    start_writing();
    QUEUE.flush(FLUSH_PATIENCE);
}
