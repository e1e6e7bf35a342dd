//! `observer run`: what a command's whole process tree cost.

use super::{
    child::{self, Caller, CommandCgroup},
    flags::Probing,
};
use crate::{
    engine,
    export::rows,
    model::{CommandRow, Invalid, Totals, nanos, seconds},
    text,
};
use anyhow::{Context, Result, bail};
use std::{
    cmp::Reverse,
    collections::BTreeMap,
    ffi::OsString,
    fs::File,
    io::Write,
    os::{fd::AsFd, unix::process::ExitStatusExt},
    path::{Path, PathBuf},
    process::ExitCode,
    time::{Duration, Instant},
};

/// Commands in the table; the JSON has them all.
const LISTED: usize = 15;
/// The teardown of the last processes is normally reported within 20 ms.
const STOP_PATIENCE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    /// Also write the figures to this file as JSON; `-` is stdout
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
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
    let cgroup = CommandCgroup::new(&options.probe.paths)?;
    options.probe.cgroups = vec![cgroup.path.clone()];
    // Before the command runs, so that a bad path does not waste it.
    let json = args.json.as_deref().map(open).transpose()?;
    let engine = engine::start(options)?;

    let began = Instant::now();
    let status = cgroup.run(&args.argv)?;
    let wall_ns = nanos(began.elapsed());
    let mut commands = engine.stop(STOP_PATIENCE)?.accounts.commands;
    commands.sort_by_key(|row| Reverse(row.totals.cpu_ns()));

    // The command's status matters more than a reader that has left.
    let _ = std::io::stderr().write_all(report(&commands, wall_ns).as_bytes());
    if let Some(mut file) = json {
        let commands: Vec<rows::Command> = commands.iter().map(Into::into).collect();
        let whole = serde_json::json!({
            "wall_seconds": seconds(wall_ns),
            "exit_code": status.code(),
            "signal": status.signal(),
            "commands": commands,
        });
        if args.json.as_deref() != Some(Path::new("-")) && file.metadata()?.is_file() {
            file.set_len(0).context("emptying --json")?;
        }
        writeln!(file, "{}", text::json(&whole)).context("writing --json")?;
    }
    Ok(child::exit_code(status))
}

/// Leaves its contents, in case the command cannot start.
fn open(path: &Path) -> Result<File> {
    if path == Path::new("-") {
        return Ok(std::io::stdout().as_fd().try_clone_to_owned()?.into());
    }
    let is_new = !path.exists();
    let file = File::options().write(true).create(true).truncate(false).open(path);
    let file = file.with_context(|| format!("cannot write --json {}", path.display()))?;
    if is_new {
        Caller::give(&file);
    }
    Ok(file)
}

#[derive(Default)]
struct Line {
    totals: Totals,
    peak_bytes: Option<u64>,
}

impl Line {
    fn add(&mut self, totals: &Totals, peak_bytes: Option<u64>) {
        self.totals.add(totals);
        self.peak_bytes = self.peak_bytes.max(peak_bytes);
    }

    fn cells(&self, name: &str, all_cpu_ns: u64) -> Vec<String> {
        let totals = &self.totals;
        let unless_zero = |n: u64, shown: String| if n == 0 { "-".to_owned() } else { shown };
        let size = |bytes: u64| unless_zero(bytes, text::bytes(bytes as f64));
        vec![
            text::fit(name, 24).trim_end().to_owned(),
            totals.starts.max(totals.exit_count()).to_string(),
            unless_zero(totals.failures(), totals.failures().to_string()),
            text::duration(totals.cpu_ns()),
            format!("{:.1}%", 100.0 * totals.cpu_ns() as f64 / all_cpu_ns.max(1) as f64),
            text::duration(totals.system_ns),
            size(self.peak_bytes.unwrap_or(0)),
            size(totals.read_bytes),
            size(totals.written_bytes),
        ]
    }
}

fn report(commands: &[CommandRow], wall_ns: u64) -> String {
    let (mut by_command, mut all) = (BTreeMap::<String, Line>::new(), Line::default());
    for row in commands {
        by_command.entry(row.labels.command()).or_default().add(&row.totals, row.max_rss_bytes);
        all.add(&row.totals, row.max_rss_bytes);
    }
    let mut lines: Vec<(String, Line)> = by_command.into_iter().collect();
    lines.sort_by_key(|(_, line)| Reverse(line.totals.cpu_ns()));
    if lines.len() > LISTED + 1 {
        let (rest, mut sum) = (lines.split_off(LISTED), Line::default());
        rest.iter().for_each(|(_, line)| sum.add(&line.totals, line.peak_bytes));
        lines.push((format!("({} more)", rest.len()), sum));
    }

    let cpu_ns = all.totals.cpu_ns();
    let header = ["COMMAND", "RUNS", "FAILED", "CPU", "SHARE", "SYSTEM", "PEAK", "READ", "WRITTEN"];
    let mut table = vec![header.map(str::to_owned).to_vec()];
    table.extend(lines.iter().map(|(name, line)| line.cells(name, cpu_ns)));
    table.push(all.cells("total", cpu_ns));
    let running: u64 = commands.iter().map(|row| row.running).sum();
    format!(
        "\n{}\n{} of CPU in {}: {:.2} cores on average{}\n",
        text::table(&table, 1),
        text::duration(cpu_ns),
        text::duration(wall_ns),
        cpu_ns as f64 / wall_ns.max(1) as f64,
        if running == 0 { String::new() } else { format!("; {running} still running") },
    )
}
