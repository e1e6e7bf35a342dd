//! `observer top`: a live view.

use super::flags::{self, Probing};
use crate::{
    engine::{self, Freshness},
    http::client::{self, Client},
    model::Invalid,
    top::{self, Format, Live, View},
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
    #[command(flatten)]
    client: client::Args,
    #[command(flatten)]
    probing: Probing,
}

pub fn run(args: &Args) -> Result<()> {
    if !DELAYS.contains(&args.delay) {
        bail!(Invalid("-d is out of range: give from 0.1 seconds to a day".into()));
    }
    let source = if args.client.connect.is_some() {
        if !args.probing.cgroups.is_empty() || args.probing.host.config.is_some() {
            bail!(Invalid(
                "--connect shows the daemon's own scope and names: drop --cgroup and --config"
                    .into()
            ));
        }
        let client = Client::new(&args.client)?;
        Live::start(move || client.snapshot().map(Arc::new))?
    } else {
        let engine = engine::start(args.probing.engine_options(args.probing.host.load_config()?))?;
        Live::start(move || engine.snapshot(Freshness::Live))?
    };

    let is_dumb = std::env::var_os("TERM").is_some_and(|term| term == "dumb");
    if args.batch || args.json || is_dumb || !io::stdout().is_terminal() {
        let format = if args.json {
            Format::Json
        } else {
            Format::Text(args.view.unwrap_or(View::Commands))
        };
        let stop = super::stop::requests()?;
        top::print(source, (args.delay, args.iterations), format, &stop, &mut io::stdout())
    } else {
        top::interact(source, args.delay, args.iterations, args.view.unwrap_or_default())
    }
}
