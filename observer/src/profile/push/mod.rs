//! Sends profiles to Pyroscope, or to any store that has its `push.v1`.

mod message;
mod sender;

use crate::{
    config,
    engine::Handle,
    model::{SampleSum, Samples},
};
use sender::Sender;

/// Of the samples of one push.
const MAX_SUM_BYTES: usize = 4 << 20;

/// It never waits for the store.
pub struct Pusher {
    engine: Handle,
    /// `None` unless the config has `[profile.push]`.
    sender: Option<Sender>,
    sum: Option<SampleSum>,
}

impl Pusher {
    pub fn new(engine: &Handle) -> Self {
        Self { engine: engine.clone(), sender: None, sum: None }
    }

    /// What is queued goes to the new store.
    pub fn configure(&mut self, store: Option<&config::Push>) {
        match (store, &self.sender) {
            (Some(store), Some(sender)) => sender.redirect(store),
            (Some(store), None) => self.sender = Sender::start(&self.engine, store),
            (None, _) => (self.sender, self.sum) = (None, None),
        }
    }

    pub fn add(&mut self, samples: &Samples) {
        if self.sender.is_some() {
            self.sum.get_or_insert_with(|| SampleSum::new(MAX_SUM_BYTES)).add(samples);
        }
    }

    /// Queues all that was added.
    pub fn flush(&mut self) {
        if let Some((sender, sum)) = self.sender.as_ref().zip(self.sum.take()) {
            let requests = message::requests(&sum.finish(), &self.engine.host.name);
            requests.into_iter().for_each(|request| sender.queue(request));
        }
    }

    /// Gives a store that works a moment to take the rest.
    pub fn finish(mut self) {
        self.flush();
        self.sender.iter().for_each(Sender::linger);
    }
}
