//! `observer top`: a live view, or one of the past.

use super::{
    flags::{self, Probing},
    past,
};
use crate::{
    engine::{self, Freshness},
    model::Invalid,
    top::{self, Format, Live, Replay, Sources, View},
};
use anyhow::{Result, bail};
use std::{
    io::{self, IsTerminal},
    sync::Arc,
    time::Duration,
};

const DELAYS: std::ops::RangeInclusive<Duration> =
    Duration::from_millis(100)..=Duration::from_hours(24);

#[derive(clap::Args)]
pub struct Args {
    /// Print plain text, as when the output is not a terminal
    #[arg(short, long)]
    batch: bool,
    /// Print one JSON object for each interval
    #[arg(long)]
    json: bool,
    /// Stop after this many intervals
    #[arg(short = 'n', long, value_name = "COUNT", value_parser = clap::value_parser!(u64).range(1..))]
    iterations: Option<u64>,
    /// The length of an interval
    #[arg(short, long, value_name = "SECONDS", default_value = "2", value_parser = flags::duration)]
    delay: Duration,
    /// The table to show [default: services, or commands for plain text]
    #[arg(long)]
    view: Option<View>,
    /// Show history at this time: 03:00, "2026-12-26 03:00", RFC 3339, @SECONDS or an age such as 10m
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    at: Option<String>,
    #[command(flatten)]
    place: past::Place,
    #[command(flatten)]
    probing: Probing,
}

pub fn run(args: &Args) -> Result<()> {
    if !DELAYS.contains(&args.delay) {
        bail!(Invalid("-d is out of range: give from 0.1 seconds to a day".into()));
    }
    let start_ns = args.at.as_deref().map(|at| past::clock().parse(at)).transpose()?;
    let sources = if start_ns.is_some() {
        args.probing.refuse_beside("--at")?;
        Sources { live: None, archive: Some(args.place.archive()?), start_ns }
    } else if args.place.folder.directory.is_some() {
        bail!(Invalid("--history.directory needs a time: add --at, such as --at 10m".into()));
    } else if let Some(client) = args.place.daemon()? {
        args.probing.refuse_beside("--connect")?;
        let archive = Box::new(client.clone());
        let live = Live::start(move || client.snapshot().map(Arc::new))?;
        Sources { live: Some(Box::new(live)), archive: Some(archive), start_ns }
    } else {
        let engine = engine::start(args.probing.engine_options(args.probing.host.load_config()?))?;
        Sources {
            live: Some(Box::new(Live::start(move || engine.snapshot(Freshness::Live))?)),
            ..<_>::default()
        }
    };

    let is_dumb = std::env::var_os("TERM").is_some_and(|term| term == "dumb");
    if io::stdout().is_terminal() && !(args.batch || args.json || is_dumb) {
        return top::interact(sources, args.delay, args.iterations, args.view.unwrap_or_default());
    }
    let format =
        if args.json { Format::Json } else { Format::Text(args.view.unwrap_or(View::Commands)) };
    let (stop, output) = (super::stop::requests()?, &mut io::stdout());
    match sources {
        Sources { archive: Some(archive), .. } if args.view == Some(View::Incidents) => {
            top::print_incidents(&archive.incidents()?, format, output)
        }
        Sources { live: Some(live), .. } => {
            top::print(live, (args.delay, args.iterations), format, &stop, output)
        }
        Sources { archive: Some(archive), start_ns: Some(start_ns), .. } => {
            let replay = Box::new(Replay::new(archive, start_ns));
            top::print(replay, (Duration::ZERO, args.iterations.or(Some(1))), format, &stop, output)
        }
        Sources { .. } => Ok(()),
    }
}
