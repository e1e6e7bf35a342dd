//! Where frames come from.

use crate::{
    analysis::Frame,
    history::Archive,
    model::{Seek, Snapshot},
};
use anyhow::Result;
use std::sync::Arc;

/// What to tell the user of [`Answer::Stalled`].
pub const NOT_ADVANCING: &str = "the snapshot does not advance: connect to one daemon directly, \
    with no cache or load balancer in between";

pub enum Answer {
    Frame(Box<Frame>),
    /// The observer has restarted, so its counters before and after are unrelated.
    Restarted,
    /// No time has passed for the observer.
    Stalled,
    /// History has nothing later.
    Ended,
}

pub trait Source: Send + 'static {
    /// The first interval that it can give of those that end at or after this wall-clock time.
    fn frame_at_or_after(&mut self, unix_ns: u64) -> Result<Answer>;
}

/// Our own probes, or a daemon.
pub struct Live {
    take_snapshot: Box<dyn Fn() -> Result<Arc<Snapshot>> + Send>,
    last: Arc<Snapshot>,
}

impl Live {
    /// The first interval begins now.
    pub fn start(
        take_snapshot: impl Fn() -> Result<Arc<Snapshot>> + Send + 'static,
    ) -> Result<Self> {
        Ok(Self { last: take_snapshot()?, take_snapshot: Box::new(take_snapshot) })
    }
}

impl Source for Live {
    /// It has only the interval that ends now.
    fn frame_at_or_after(&mut self, _: u64) -> Result<Answer> {
        let now = (self.take_snapshot)()?;
        let before = std::mem::replace(&mut self.last, now.clone());
        Ok(if (&before.host.boot_id, before.started_ns) != (&now.host.boot_id, now.started_ns) {
            Answer::Restarted
        } else if now.accounts.time_ns <= before.accounts.time_ns {
            Answer::Stalled
        } else {
            Answer::Frame(Box::new(Frame::between(&before, &now)))
        })
    }
}

/// History, from the interval that holds a time.
pub struct Replay {
    archive: Box<dyn Archive>,
    start_ns: Option<u64>,
}

impl Replay {
    pub fn new(archive: Box<dyn Archive>, start_ns: u64) -> Self {
        Self { archive, start_ns: Some(start_ns) }
    }
}

impl Source for Replay {
    fn frame_at_or_after(&mut self, unix_ns: u64) -> Result<Answer> {
        let (seek, unix_ns) =
            self.start_ns.take().map_or((Seek::After, unix_ns), |at| (Seek::At, at));
        let period = self.archive.interval(seek, unix_ns)?;
        Ok(period.map_or(Answer::Ended, |period| Answer::Frame(Frame::of(&period).into())))
    }
}

/// Reads a source's frames in order.
pub struct Cursor {
    source: Box<dyn Source>,
    next_unix_ns: u64,
}

impl Cursor {
    pub fn new(source: Box<dyn Source>) -> Self {
        Self { source, next_unix_ns: 0 }
    }

    pub fn advance(&mut self) -> Result<Answer> {
        let answer = self.source.frame_at_or_after(self.next_unix_ns)?;
        if let Answer::Frame(frame) = &answer {
            self.next_unix_ns = frame.unix_time_ns.saturating_add(1);
        }
        Ok(answer)
    }
}
