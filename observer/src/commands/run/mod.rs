//! `observer run`: what a command's whole process tree cost, and where its time went.

mod lists;
mod table;
mod trace;
mod tree;

use super::{
    child::{self, Caller, CommandCgroup},
    flags::Probing,
};
use crate::{
    engine,
    export::rows,
    model::{Invalid, nanos, seconds},
    source::probe,
    text,
};
use anyhow::{Context, Result, bail};
use std::{
    cmp::Reverse,
    ffi::OsString,
    fs::File,
    io::{self, BufWriter, Write},
    os::{
        fd::AsFd,
        unix::{fs::MetadataExt, process::ExitStatusExt},
    },
    path::{Path, PathBuf},
    process::ExitCode,
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};
use tree::Collector;

/// The teardown of the last processes is normally reported within 20 ms.
const STOP_PATIENCE: Duration = Duration::from_secs(1);
/// Processes that may wait to be collected.
const MAX_QUEUED: usize = 16_384;

#[derive(clap::Args)]
pub struct Args {
    /// Also write the figures to this file as JSON; `-` is stdout
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Also write the process tree to this file as a timeline, which Perfetto opens; `-` is stdout
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Show the arguments of single processes, with obvious credentials masked
    #[arg(long)]
    args: bool,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    argv: Vec<OsString>,
    #[command(flatten)]
    probing: Probing,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    if !args.probing.cgroups.is_empty() {
        bail!(Invalid(
            "run observes only its command, in a cgroup of its own: drop --cgroup".into()
        ));
    }
    let mut config = args.probing.host.load_config()?;
    // Nothing scrapes these, and nothing may expire before the end.
    config.series.max = config.series.max.max(10_000);
    config.series.expire_after = Duration::from_hours(24 * 365);
    config.series.keeps_peaks = true;
    let mut options = args.probing.engine_options(config);
    probe::preflight::check()?;
    // Before the command runs, so that a bad path does not waste it.
    let json = args.json.as_deref().map(|path| Output::open("--json", path)).transpose()?;
    let trace = args.trace.as_deref().map(|path| Output::open("--trace", path)).transpose()?;
    if json.as_ref().zip(trace.as_ref()).is_some_and(|(json, trace)| json.is_same_as(trace)) {
        bail!(Invalid("--json and --trace name the same file: give each its own".into()));
    }
    let cgroup = CommandCgroup::new(&options.probe.paths)?;
    options.probe.cgroups = vec![cgroup.path.clone()];
    let (sender, finished) = mpsc::sync_channel(MAX_QUEUED);
    let engine = engine::start(engine::Options { finished: Some(sender), ..options })?;
    let mut collector = Collector::new(args.args);
    let collecting = thread::spawn(move || {
        finished.iter().for_each(|finished| collector.add_row(&finished));
        collector
    });

    let began = Instant::now();
    let status = cgroup.run(&args.argv)?;
    let wall_ns = nanos(began.elapsed());
    let (accounts, waits) = (engine.stop(STOP_PATIENCE)?.accounts, engine.waits());
    let tree = collecting.join().ok().context("collecting the processes")?.into_tree(&accounts);
    let mut commands = accounts.commands;
    commands.sort_by_key(|row| Reverse(row.totals.cpu_ns()));

    // The command's status matters more than a reader that has left.
    let report = table::report(&commands, wall_ns, waits) + &lists::report(&tree, waits);
    let _ = io::stderr().write_all(report.as_bytes());
    let json_written = json.map(|output| {
        let commands: Vec<_> = commands.iter().map(|row| rows::Command::new(row, waits)).collect();
        let whole = serde_json::json!({
            "wall_seconds": seconds(wall_ns),
            "exit_code": status.code(),
            "signal": status.signal(),
            "commands": commands,
            "longest": lists::objects(&tree, tree.longest(), waits),
            "failed": lists::objects(&tree, tree.last_failed(), waits),
        });
        output.replace(|file| writeln!(file, "{}", text::json(&whole)))
    });
    let trace_written = trace.map(|output| output.replace(|file| trace::write(&tree, waits, file)));
    json_written.into_iter().chain(trace_written).collect::<Result<()>>()?;
    Ok(child::exit_code(status))
}

/// The file that a flag names.
struct Output {
    flag: &'static str,
    file: File,
    /// It is a regular file, and not stdout.
    is_replaced: bool,
}

impl Output {
    /// Leaves its contents, in case the command cannot start.
    fn open(flag: &'static str, path: &Path) -> Result<Self> {
        if path == Path::new("-") {
            let file = io::stdout().as_fd().try_clone_to_owned()?.into();
            return Ok(Self { flag, file, is_replaced: false });
        }
        let is_new = !path.exists();
        let file = File::options().write(true).create(true).truncate(false).open(path);
        let file = file.with_context(|| format!("cannot write {flag} {}", path.display()))?;
        if is_new {
            Caller::give(&file);
        }
        Ok(Self { flag, is_replaced: file.metadata()?.is_file(), file })
    }

    fn is_same_as(&self, other: &Self) -> bool {
        let identity = |output: &Self| output.file.metadata().ok().map(|it| (it.dev(), it.ino()));
        identity(self) == identity(other)
    }

    fn replace(self, write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>) -> Result<()> {
        if self.is_replaced {
            self.file.set_len(0).with_context(|| format!("emptying {}", self.flag))?;
        }
        let mut file = BufWriter::new(self.file);
        match write(&mut file).and_then(|()| file.flush()) {
            // The command's status matters more than a reader that has left.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            written => written.with_context(|| format!("writing {}", self.flag)),
        }
    }
}
