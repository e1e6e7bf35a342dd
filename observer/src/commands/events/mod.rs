//! `observer events`: finished processes, from our own probes, a daemon or history.

mod own;
mod remote;

use super::{
    flags::{self, Probing},
    past,
};
use crate::{
    export::events::Printer,
    model::{Invalid, ProcessRow, Waits, nanos},
    text,
};
use anyhow::{Result, bail};
use std::{
    io::{self, BufWriter, StdoutLock, Write},
    time::Duration,
};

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
    /// Print what history kept from this time: 03:00, "2026-12-26 03:00", RFC 3339, @SECONDS or an
    /// age such as 10m
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    since: Option<String>,
    /// Up to this time [default: the present moment]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, requires = "since")]
    until: Option<String>,
    #[command(flatten)]
    place: past::Place,
    #[command(flatten)]
    probing: Probing,
}

impl Args {
    fn wants(&self, ProcessRow { process, identity, .. }: &ProcessRow) -> bool {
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
    if args.since.is_some() {
        args.probing.refuse_beside("--since")?;
        recall(args)
    } else if args.place.folder.directory.is_some() {
        bail!(Invalid("--history.directory needs a time: add --since, such as --since 10m".into()));
    } else if let Some(client) = args.place.daemon()? {
        args.probing.refuse_beside("--connect")?;
        remote::follow(args, &client)
    } else {
        own::follow(args)
    }
}

fn recall(args: &Args) -> Result<()> {
    let span = past::clock().window(args.since.as_deref(), args.until.as_deref(), 0)?;
    let archive = args.place.archive()?;
    let mut page = archive.exits(span, None)?;
    let (mut output, mut left_out) = (Output::begin(args, page.waits)?, 0u64);
    loop {
        page.unreadable
            .iter()
            .for_each(|why| tracing::warn!("some are missing: {}", text::printable(why)));
        output.printer.waits = if args.json { page.waits } else { output.printer.waits };
        output.print(&page.exits)?;
        left_out = left_out.saturating_add(page.left_out);
        let Some(next) = page.next else { break };
        page = archive.exits(span, Some(next))?;
    }
    if left_out > 0 {
        tracing::warn!(
            "this is a sample: history did not keep {left_out} of the processes that ended then. \
             `observer report` counts them all"
        );
    }
    Ok(())
}

struct Output<'a> {
    args: &'a Args,
    printer: Printer,
    stdout: BufWriter<StdoutLock<'static>>,
    /// The user is yet to be told that the arguments that they asked for are not to be had.
    may_lack_args: bool,
}

impl<'a> Output<'a> {
    fn begin(args: &'a Args, waits: Waits) -> Result<Self> {
        let printer = Printer {
            json: args.json,
            with_args: args.args,
            waits,
            with_dates: args.since.is_some(),
        };
        let mut stdout = BufWriter::new(io::stdout().lock());
        stdout.write_all(printer.header().as_bytes())?;
        stdout.flush()?;
        let may_lack_args =
            args.args && (args.since.is_some() || args.place.client.connect.is_some());
        Ok(Self { args, printer, stdout, may_lack_args })
    }

    /// Their times are on the wall clock.
    fn print(&mut self, rows: &[ProcessRow]) -> Result<()> {
        if !rows.is_empty()
            && std::mem::take(&mut self.may_lack_args)
            && rows.iter().all(|row| row.args.is_empty())
        {
            tracing::warn!(
                "there are no arguments: the daemon needs args = true under [history], and for \
                 --connect also serve_args = true"
            );
        }
        for row in rows.iter().filter(|row| self.args.wants(row)) {
            self.stdout.write_all(self.printer.line(row).as_bytes())?;
        }
        Ok(self.stdout.flush()?)
    }
}
