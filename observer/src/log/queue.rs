//! Lines on their way to a file that may stall. Adding one never waits.

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
};
use std::{
    collections::VecDeque,
    io,
    os::fd::AsFd,
    sync::{Condvar, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

/// How often a writer whose file has stalled checks whether it has been replaced.
const STALL_CHECK: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };
/// What the queue and the allocator add to each line.
const LINE_OVERHEAD: usize = 48;

/// Tells the thread that is to write the lines from those that it has replaced.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct WriterId(u64);

#[derive(Default)]
struct State {
    lines: VecDeque<Box<[u8]>>,
    bytes: usize,
    writer: WriterId,
    /// The writer has taken a line, and has not come back for the next.
    is_writing: bool,
    /// The writer ends once there are no more lines.
    is_closed: bool,
}

pub struct LineQueue {
    max_lines: usize,
    max_bytes: usize,
    state: Mutex<State>,
    changed: Condvar,
}

impl LineQueue {
    pub fn new(max_lines: usize, max_bytes: usize) -> Self {
        Self { max_lines, max_bytes, state: Mutex::default(), changed: Condvar::new() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Says whether there was room.
    pub fn push(&self, line: Box<[u8]>) -> bool {
        let mut state = self.state();
        let bytes = state.bytes + line.len() + LINE_OVERHEAD;
        let fits = state.lines.len() < self.max_lines && bytes <= self.max_bytes;
        if fits {
            state.bytes = bytes;
            state.lines.push_back(line);
            self.changed.notify_all();
        }
        fits
    }

    /// Hands the lines to a new writer, even if the old one is stuck.
    pub fn appoint_writer(&self) -> WriterId {
        let mut state = self.state();
        state.writer.0 += 1;
        (state.is_writing, state.is_closed) = (false, false);
        self.changed.notify_all();
        state.writer
    }

    pub fn close(&self) {
        self.state().is_closed = true;
        self.changed.notify_all();
    }

    /// Waits for a line. `None` once `writer` has been replaced, or the queue is closed and empty.
    pub fn next(&self, writer: WriterId) -> Option<Box<[u8]>> {
        let mut state = self.state();
        while state.writer == writer {
            let line = state.lines.pop_front();
            state.is_writing = line.is_some();
            if let Some(line) = line {
                state.bytes -= line.len() + LINE_OVERHEAD;
                return Some(line);
            }
            self.changed.notify_all();
            if state.is_closed {
                break;
            }
            state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
        None
    }

    /// Writes `line`, and counts its bytes in `written`. If `file` takes none of it before `writer`
    /// is replaced, the line goes back to the queue for the new writer.
    pub fn write(
        &self,
        writer: WriterId,
        file: impl AsFd,
        line: &[u8],
        written: &mut usize,
    ) -> io::Result<()> {
        while *written < line.len() {
            // Standard output is shared with other processes, so it cannot be made non-blocking.
            if poll(&mut [PollFd::new(&file, PollFlags::OUT)], Some(&STALL_CHECK)) != Ok(0) {
                match rustix::io::write(&file, &line[*written..]) {
                    Ok(len) => *written += len,
                    Err(Errno::AGAIN | Errno::INTR) => {}
                    Err(error) => return Err(error.into()),
                }
            } else if *written == 0
                && let mut state = self.state()
                && state.writer != writer
            {
                state.bytes += line.len() + LINE_OVERHEAD;
                state.lines.push_front(line.into());
                self.changed.notify_all();
                break;
            }
        }
        Ok(())
    }

    /// Waits up to `patience` for every line to be written.
    pub fn flush(&self, patience: Duration) {
        let is_busy = |state: &mut State| state.is_writing || !state.lines.is_empty();
        drop(self.changed.wait_timeout_while(self.state(), patience, is_busy));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_holds_its_bytes_and_only_the_latest_writer_gets_them() {
        let queue = LineQueue::new(9, 2 * (LINE_OVERHEAD + 1));
        assert_eq!([b"a", b"b", b"c"].map(|line| queue.push(line[..].into())), [true, true, false]);
        let (old, new) = (queue.appoint_writer(), queue.appoint_writer());
        queue.close();
        let lines = [old, new, new, new].map(|writer| queue.next(writer).map(|line| line[0]));
        assert_eq!(lines, [None, Some(b'a'), Some(b'b'), None]);
    }
}
