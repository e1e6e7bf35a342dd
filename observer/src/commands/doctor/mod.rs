//! `observer doctor`: says what would stop or limit the observer here, and how to mend it.

mod checks;

use super::{
    flags::{Probing, Sampling},
    past,
};
use crate::{config::Config, text};
use anyhow::Result;
use checks::{Check, Verdict};
use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

#[derive(clap::Args)]
pub struct Args {
    /// Also check this web config, and the certificates that it names
    #[arg(long = "web.config.file", value_name = "FILE")]
    web_config: Option<PathBuf>,
    #[command(flatten)]
    history: past::Folder,
    #[command(flatten)]
    probing: Probing,
    #[command(flatten)]
    sampling: Sampling,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let mut checks = checks::host(&args.probing.engine_options(Config::default()).probe);
    checks.push(checks::stack_copies(args.sampling.reads(&args.probing)));
    checks
        .push(checks::config(args.probing.host.config.as_deref(), args.probing.host.read_config()));
    checks.push(checks::history(&args.history.path()));
    checks.extend(args.web_config.as_deref().map(checks::web_config));

    let mut output = io::stdout().lock();
    for Check { name, verdict, detail } in &checks {
        let word = match verdict {
            Verdict::Ok => "ok",
            Verdict::Skipped => "skip",
            Verdict::Warning => "warn",
            Verdict::Failed | Verdict::Invalid => "FAIL",
        };
        let detail = crate::source::resource_limits::with_cure(detail.clone());
        let lines: Vec<_> = detail.lines().map(text::printable).collect();
        writeln!(output, "{word:<6}{name:<17}{}", lines.join(&format!("\n{:23}", "")))?;
    }
    let (summary, status) = match checks.iter().map(|check| check.verdict).max() {
        Some(Verdict::Invalid) => ("observer cannot start until each failure is mended", 2),
        Some(Verdict::Failed) => ("observer cannot start until each failure is mended", 1),
        Some(Verdict::Warning) => ("observer can run here, with the limits above", 0),
        _ => ("observer can run here", 0),
    };
    writeln!(output, "\n{summary}")?;
    Ok(ExitCode::from(status))
}
