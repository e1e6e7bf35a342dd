//! `observer events`: a stream of finished processes.

use super::flags::{self, Probing};
use crate::{
    engine::{self, Freshness, Handle},
    export::events::Printer,
    model::{Finished, nanos},
};
use anyhow::Result;
use std::{
    io::{self, BufWriter, Write},
    sync::mpsc::{self, Receiver, RecvTimeoutError},
    thread,
    time::Duration,
};

/// Processes that may wait for a slow reader.
const MAX_QUEUED: usize = 16_384;
const LOSS_CHECK_PERIOD: Duration = Duration::from_secs(5);
const STOP_PATIENCE: Duration = Duration::from_millis(300);

#[derive(clap::Args)]
pub struct Args {
    /// Print one JSON object for each process
    #[arg(long)]
    json: bool,
    /// Show arguments, with obvious credentials masked
    #[arg(long)]
    args: bool,
    /// Only processes that ended in an error or a signal
    #[arg(long)]
    failed: bool,
    /// Only processes that used this much CPU: seconds, or a duration such as 20ms
    #[arg(long, value_name = "TIME", value_parser = flags::duration)]
    min_cpu: Option<Duration>,
    /// Only this service; may be repeated
    #[arg(long, value_name = "NAME")]
    service: Vec<String>,
    /// Only this command, such as `git` or `git archive`; may be repeated
    #[arg(long, value_name = "NAME")]
    cmd: Vec<String>,
    #[command(flatten)]
    probing: Probing,
}

impl Args {
    fn wants(&self, Finished { process, identity, .. }: &Finished) -> bool {
        let labels = &identity.labels;
        (!self.failed || process.exit.is_some_and(|exit| exit.failed()))
            && process.usage.cpu_ns() >= self.min_cpu.map_or(0, nanos)
            && (self.service.is_empty()
                || self.service.iter().any(|name| **name == *labels.service.service_name))
            && (self.cmd.is_empty()
                || self.cmd.iter().any(|name| **name == *labels.cmd || *name == labels.command()))
    }
}

pub fn run(args: &Args) -> Result<()> {
    let (sender, stream) = mpsc::sync_channel(MAX_QUEUED);
    let options = args.probing.engine_options(args.probing.host.load_config()?);
    let stop = super::stop::requests()?;
    let engine = engine::start(engine::Options { finished: Some(sender), ..options })?;
    tracing::info!("ready: printing processes as they finish");
    let printer = Printer { json: args.json, with_args: args.args, waits: engine.waits() };
    let supervisor = thread::spawn(move || supervise(&engine, &stop));

    let mut output = BufWriter::new(io::stdout().lock());
    output.write_all(printer.header().as_bytes())?;
    output.flush()?;
    // The stream ends when the engine stops.
    for first in &stream {
        for finished in
            [first].into_iter().chain(stream.try_iter()).filter(|finished| args.wants(finished))
        {
            output.write_all(printer.line(&finished).as_bytes())?;
        }
        output.flush()?;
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
