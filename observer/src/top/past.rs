//! Where in history the user is, and where they have asked to go.

use crate::{
    analysis::Frame,
    model::{Seek, Span},
};
use std::collections::VecDeque;

/// Keys that may wait for an answer. A key that is held down repeats faster than a daemon answers.
const MAX_QUEUED: usize = 64;
/// Frames that are kept for the sparklines.
const TRAIL: usize = 30;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Move {
    Back,
    Forward,
    /// By so many nanoseconds, or on to the nearest record in that direction.
    Jump(i64),
    To(u64),
}

#[derive(Default)]
pub struct Past {
    /// There is history to go into.
    pub is_open: bool,
    /// The frame on show, after those that led up to it. It is empty while a live one is on show.
    pub frames: VecDeque<Frame>,
    queued: VecDeque<Move>,
    awaited: Option<Move>,
}

impl Past {
    pub fn queue(&mut self, step: Move) {
        if self.is_open && self.queued.len() < MAX_QUEUED {
            self.queued.push_back(step);
        }
    }

    /// Whether a frame from history is on show, or on its way.
    pub fn is_entered(&self) -> bool {
        !self.frames.is_empty() || self.awaited.is_some() || !self.queued.is_empty()
    }

    pub fn leave(&mut self) {
        *self = Self { is_open: self.is_open, ..Self::default() };
    }

    /// What to ask history next, from the frame that is `shown`.
    pub fn next_question(&mut self, shown: Span) -> Option<(Seek, u64)> {
        if self.awaited.is_some() {
            return None;
        }
        self.awaited = self.queued.pop_front();
        let middle_ns = shown.since_ns + shown.len_ns() / 2;
        Some(match self.awaited? {
            Move::Back => (Seek::Before, shown.since_ns),
            Move::Forward => (Seek::After, shown.until_ns),
            Move::Jump(ns @ ..0) => {
                (Seek::Before, middle_ns.saturating_add_signed(ns).min(shown.since_ns))
            }
            Move::Jump(ns) => {
                (Seek::After, middle_ns.saturating_add_signed(ns).max(shown.until_ns))
            }
            Move::To(unix_ns) => (Seek::At, unix_ns),
        })
    }

    /// Returns the move that `frame` answers, unless the user has left since.
    pub fn receive(&mut self, frame: Option<Frame>) -> Option<Move> {
        let step = self.awaited.take()?;
        let Some(frame) = frame else {
            self.queued.clear();
            return Some(step);
        };
        self.frames.retain(|earlier| {
            matches!(step, Move::Back | Move::Forward) && earlier.span() < frame.span()
        });
        if self.frames.len() == TRAIL {
            self.frames.pop_front();
        }
        self.frames.push_back(frame);
        Some(step)
    }
}
