//! The processes that our own probes see finish.

use super::{Args, Output};
use crate::{
    commands::stop,
    engine::{self, Freshness, Handle},
    model::ProcessRow,
    source::clock,
};
use anyhow::Result;
use std::{
    sync::mpsc::{self, Receiver, RecvTimeoutError},
    thread,
    time::Duration,
};

/// Processes that may wait for a slow reader.
const MAX_QUEUED: usize = 16_384;
const LOSS_CHECK_PERIOD: Duration = Duration::from_secs(5);
const STOP_PATIENCE: Duration = Duration::from_millis(300);

pub fn follow(args: &Args) -> Result<()> {
    let (sender, stream) = mpsc::sync_channel(MAX_QUEUED);
    let options = args.probing.engine_options(args.probing.host.load_config()?);
    let stop = stop::requests()?;
    let engine = engine::start(engine::Options { finished: Some(sender), ..options })?;
    tracing::info!("ready: printing processes as they finish");
    let mut output = Output::begin(args, engine.waits())?;
    let supervised = engine.clone();
    let supervisor = thread::spawn(move || supervise(&supervised, &stop));
    // The stream ends when the engine stops.
    for first in &stream {
        let mut rows: Vec<ProcessRow> =
            [first].into_iter().chain(stream.try_iter().take(255)).collect();
        rows.iter_mut().for_each(|row| row.process.retime(clock::unix_ns));
        engine.name_users(rows.iter_mut());
        output.print(&rows)?;
    }
    supervisor.join().unwrap_or(Ok(()))
}

/// Reports processes that are missing from the stream, until it is time to stop.
fn supervise(engine: &Handle, stop: &Receiver<()>) -> Result<()> {
    let mut reported = 0;
    loop {
        let goes_on = stop.recv_timeout(LOSS_CHECK_PERIOD) == Err(RecvTimeoutError::Timeout);
        let report =
            if goes_on { engine.report(Freshness::Scrape)? } else { engine.stop(STOP_PATIENCE)? };
        let lost = report.health.losses.get("slow_reader").copied().unwrap_or(0);
        if lost > reported {
            tracing::warn!(
                "{} processes were left out, because the reader was too slow",
                lost - reported
            );
            reported = lost;
        }
        if !goes_on {
            return Ok(());
        }
    }
}
