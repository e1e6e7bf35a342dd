//! The command line: a file or folder for each subcommand, and the parts that they share.

mod child;
mod doctor;
mod events;
mod explain;
mod flags;
mod import;
mod past;
mod profile;
mod reload;
mod report;
mod run;
mod serve;
mod stop;
mod top;

pub use child::NotStarted;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use std::{
    io::{self, Write},
    process::ExitCode,
};

/// Accounts for every process on a Linux host, however short-lived, by service and command.
#[derive(Parser)]
#[command(name = "observer", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    log: flags::Log,
}

#[derive(Subcommand)]
enum Command {
    /// Account for every process, record history, and serve Prometheus metrics
    Serve(serve::Args),
    /// Show what is using the host, including processes that are gone before the next refresh
    Top(Box<top::Args>),
    /// Say what happened in a window of the past, from history
    Report(Box<report::Args>),
    /// Print a line for each process as it finishes, or for those that history kept
    Events(Box<events::Args>),
    /// Run a command, then print what its whole process tree cost
    Run(run::Args),
    /// Profile on-CPU time: of the host, a service, a process or a command
    Profile(Box<profile::Args>),
    /// Print the labels that a process, cgroup or command line gets, and why
    Explain(explain::Args),
    /// Check that this host can run the observer, and say how to mend what is wrong
    Doctor(doctor::Args),
    /// Print the config that does what another tool's does: `import process-exporter FILE`
    Import(import::Args),
    /// The process that takes profiles for `serve` and `profile`
    #[command(hide = true)]
    ProfileHelper,
    /// Print the manual page
    #[command(hide = true)]
    Man,
    /// Print a shell's completion script
    #[command(hide = true)]
    Completions { shell: clap_complete::Shell },
}

pub fn run() -> Result<ExitCode> {
    let cli = Cli::parse();
    let is_daemon = matches!(cli.command, Command::Serve(_));
    cli.log.start(is_daemon);
    if !is_daemon {
        crate::log::start_writing();
    }
    // `pkill -USR2 observer` is meant for the daemon, and must not end a `top` beside it.
    for signal in stop::unless_ignored(&[signal_hook::consts::SIGUSR2]) {
        signal_hook::flag::register(signal, Default::default())?;
    }
    match cli.command {
        Command::Serve(args) => serve::run(args)?,
        Command::Top(args) => top::run(&args)?,
        Command::Report(args) => report::run(&args)?,
        Command::Events(args) => events::run(&args)?,
        Command::Run(args) => return run::run(&args),
        Command::Profile(args) => return profile::run(&args),
        Command::Explain(args) => explain::run(&args)?,
        Command::Doctor(args) => return doctor::run(&args),
        Command::Import(args) => import::run(&args)?,
        Command::ProfileHelper => crate::profile::run_helper()?,
        Command::Man => manual(&mut io::stdout().lock())?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "observer", &mut script);
            io::stdout().write_all(&script)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// One page, with a section for each subcommand.
fn manual(output: &mut impl Write) -> io::Result<()> {
    let mut cli = Cli::command().disable_help_subcommand(true);
    cli.build();
    let page = clap_mangen::Man::new(cli.clone());
    page.render_title(output)?;
    page.render_name_section(output)?;
    page.render_synopsis_section(output)?;
    for command in cli.get_subcommands().filter(|command| !command.is_hide_set()) {
        let about = command.get_about().map(ToString::to_string).unwrap_or_default();
        writeln!(output, ".SH \"OBSERVER {}\"\n{about}.", command.get_name().to_uppercase())?;
        let mut options = Vec::new();
        clap_mangen::Man::new(command.clone()).render_options_section(&mut options)?;
        output.write_all(String::from_utf8_lossy(&options).replace(".SH ", ".SS ").as_bytes())?;
    }
    writeln!(
        output,
        ".SH \"EXIT STATUS\"\n0 on success, 1 on failure, 2 for bad usage or a bad config."
    )
}
