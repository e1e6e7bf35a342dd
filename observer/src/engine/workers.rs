//! The thread that reads pressure files for the engine.

use crate::{
    config,
    host::{
        clock,
        pressure::{Owned, Tracker},
    },
    model::SECOND_NS,
    probe,
    snapshot::PressureReport,
};
use anyhow::Result;
use std::{
    sync::mpsc::{RecvTimeoutError, Sender, SyncSender, sync_channel},
    thread,
    time::Duration,
};

const MAX_QUEUED: usize = 4096;
/// How often new cgroups' pressure is read.
const YOUNG_POLL_NS: u64 = SECOND_NS / 2;

pub enum PressureRequest {
    Watch(Box<Owned>),
    Limits(config::Series),
    /// With the times of the snapshot that it is for.
    Report {
        time_ns: u64,
        new_after_ns: u64,
        reply: Sender<Option<PressureReport>>,
    },
}

pub fn pressure(
    options: &probe::Options,
    limits: config::Series,
) -> Result<SyncSender<PressureRequest>> {
    let (requests, queue) = sync_channel(MAX_QUEUED);
    let (paths, scope) = (options.paths.clone(), options.cgroups.clone());
    thread::Builder::new().name("pressure".into()).spawn(move || {
        let mut tracker = Tracker::new(&paths, &scope, limits);
        let mut next_poll_ns: Option<u64> = None;
        loop {
            let wait_ns = next_poll_ns.map_or(u64::MAX, |at| at.saturating_sub(clock::now_ns()));
            let request = queue.recv_timeout(Duration::from_nanos(wait_ns));
            let now_ns = clock::now_ns();
            match request {
                Ok(PressureRequest::Watch(owned)) => {
                    tracker.watch(*owned, now_ns);
                    next_poll_ns.get_or_insert(now_ns + YOUNG_POLL_NS);
                }
                Ok(PressureRequest::Limits(limits)) => tracker.limits = limits,
                Ok(PressureRequest::Report { time_ns, new_after_ns, reply }) => {
                    let _ = reply.send(tracker.report(time_ns, new_after_ns));
                }
                Err(RecvTimeoutError::Timeout) => {
                    next_poll_ns = tracker.poll_young(now_ns).then_some(now_ns + YOUNG_POLL_NS);
                }
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    })?;
    Ok(requests)
}
