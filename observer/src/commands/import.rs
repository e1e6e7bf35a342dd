//! `observer import`: another tool's config, as one of ours.

use crate::{config::MAX_BYTES, import, model::Invalid, text};
use anyhow::Result;
use std::{
    fs::File,
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Tool {
    #[value(alias = "process_exporter")]
    ProcessExporter,
}

#[derive(clap::Args)]
pub struct Args {
    /// The tool that the config was written for
    tool: Tool,
    /// Its config, or - for standard input
    file: PathBuf,
}

pub fn run(Args { tool: Tool::ProcessExporter, file }: &Args) -> Result<()> {
    let invalid = |message: &str| {
        Invalid(text::printable(&format!("{}: {message}", file.display())).into_owned())
    };
    let source = read(file).map_err(|error| invalid(&format!("{error}. Check the path")))?;
    if source.len() as u64 > MAX_BYTES {
        return Err(invalid("it is over 1 MiB, too big for a config. Check the path").into());
    }
    let imported = import::process_exporter(&source).map_err(|message| invalid(&message))?;
    // Not through the log, which drops lines when they come faster than they are read.
    for warning in &imported.warnings {
        let _ = writeln!(io::stderr(), "observer: warning: {warning}");
    }
    Ok(io::stdout().write_all(imported.config.as_bytes())?)
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let input: Box<dyn Read> =
        if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut source = Vec::new();
    input.take(MAX_BYTES + 1).read_to_end(&mut source)?;
    Ok(source)
}
