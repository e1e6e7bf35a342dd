//! `observer report`: what happened, from history.

use super::{child::Caller, past};
use crate::{
    model::{Invalid, SECOND_NS, ServiceFilter},
    report::{self, Report},
    text,
};
use anyhow::{Context, Result, bail};
use std::{
    fs::File,
    io::{self, Write},
    path::{Path, PathBuf},
};

const DEFAULT_WINDOW_NS: u64 = 3600 * SECOND_NS;

#[derive(clap::Args)]
pub struct Args {
    /// From this time: 03:00, "2026-12-26 03:00", RFC 3339, @SECONDS or an age such as 10m
    /// [default: an hour before the end]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    since: Option<String>,
    /// Up to this time [default: the present moment]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    until: Option<String>,
    /// Only this service
    #[arg(long, value_name = "NAME")]
    service: Option<String>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Write to this file: a page with charts if it ends in .html, JSON if in .json, and else text
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Show the arguments of single processes, if history has them
    #[arg(long)]
    args: bool,
    #[command(flatten)]
    place: past::Place,
}

pub fn run(args: &Args) -> Result<()> {
    let output = args.output.as_deref().filter(|path| *path != Path::new("-"));
    let extension = output.and_then(Path::extension).unwrap_or_default().to_ascii_lowercase();
    let is_page = extension == "html" || extension == "htm";
    if is_page && args.json {
        bail!(Invalid("--json cannot go in a page: drop it, or give -o FILE.json".into()));
    }
    let span =
        past::clock().window(args.since.as_deref(), args.until.as_deref(), DEFAULT_WINDOW_NS)?;
    let filter = ServiceFilter(args.service.clone());
    let archive = args.place.archive()?;
    let window = archive.window(span, &filter)?;
    let names: Vec<_> =
        window.total.commands.iter().map(|row| row.labels.service.service_name.clone()).collect();
    let mut report = Report::new(window, span, filter, args.args);
    report.add_profiles(&*archive);
    if let (Some(service), false) = (&args.service, report.has_commands()) {
        let nearest = text::suggest(service, names.iter().map(|name| &**name));
        let cure = nearest.map_or("drop --service to see which did".to_owned(), |name| {
            format!("did you mean {name:?}?")
        });
        tracing::warn!("no process of {service:?} ran in that window: {cure}");
    }

    let contents = if is_page {
        report::page(&report)?
    } else if args.json || extension == "json" {
        text::json(&report::object(&report)) + "\n"
    } else {
        report::text(&report)
    };
    let Some(path) = output else { return Ok(io::stdout().write_all(contents.as_bytes())?) };
    let write = || {
        let (is_new, mut file) = (!path.exists(), File::create(path)?);
        if is_new {
            Caller::give(&file);
        }
        file.write_all(contents.as_bytes())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
