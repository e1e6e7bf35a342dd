//! `observer profile`: where the CPU time goes, by stack.

mod stored;

use super::{
    child::{self, Caller, CommandCgroup},
    flags::{self, Probing, Sampling},
    past,
};
use crate::{
    config::FREQUENCY_MAX,
    engine,
    model::{Invalid, SampleFilter},
    profile::{
        self, Capture, Finished, Profiler, Settings,
        output::{self, Format, Rendered},
    },
    source::read_text,
    text,
};
use anyhow::{Context, Result, bail};
use indicatif::{ProgressBar, ProgressStyle};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use std::{
    ffi::OsString,
    io::Write,
    path::{Path, PathBuf},
    process::{ExitCode, ExitStatus},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};
use tempfile::NamedTempFile;

const DEFAULT_DURATION: Duration = Duration::from_secs(10);
const DURATION_MAX: Duration = Duration::from_hours(24);
/// Bytes of stacks in memory, and of each file.
const SIZE_MAX: u64 = 128 << 20;
const POLL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Args {
    /// Only this process, with all its threads
    #[arg(long, short, value_name = "PID", conflicts_with = "argv")]
    pid: Option<u32>,
    /// Only this service_name
    #[arg(long, value_name = "NAME")]
    service: Option<String>,
    /// Only this cmd
    #[arg(long, value_name = "NAME")]
    cmd: Option<String>,
    /// Only this subcmd
    #[arg(long, value_name = "NAME")]
    subcmd: Option<String>,
    /// How long to sample, up to 24h [default: 10s, or while CMD runs]
    #[arg(long, short, value_name = "TIME", value_parser = duration)]
    duration: Option<Duration>,
    /// Samples a second on each CPU
    #[arg(long, short = 'F', value_name = "HZ", default_value_t = 99, value_parser = clap::value_parser!(u32).range(1..=i64::from(FREQUENCY_MAX)))]
    frequency: u32,
    /// A flamegraph (.svg), pprof (.pb.gz) or folded stacks (.folded); may be repeated
    #[arg(long, short, value_name = "FILE", default_value = "profile.svg", value_parser = output_file)]
    output: Vec<(PathBuf, Format)>,
    /// A command to run and profile, with all that it starts
    #[arg(last = true, value_name = "CMD", conflicts_with = "cgroups")]
    argv: Vec<OsString>,
    /// Use the samples that history has from this time: 03:00, "2026-12-26 03:00", RFC 3339,
    /// @SECONDS or an age such as 10m
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, conflicts_with_all = ["pid", "duration", "frequency", "argv"])]
    since: Option<String>,
    /// Up to this time [default: the present moment]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, requires = "since")]
    until: Option<String>,
    /// Show what is hotter than in another window of the same length: the one that starts at this
    /// time, or for an age such as 1h, that much earlier
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, requires = "since")]
    against: Option<String>,
    #[command(flatten)]
    place: past::Place,
    #[command(flatten)]
    probing: Probing,
    #[command(flatten)]
    sampling: Sampling,
}

fn duration(text: &str) -> Result<Duration, String> {
    let is_allowed = |duration: &Duration| !duration.is_zero() && *duration <= DURATION_MAX;
    Some(flags::duration(text)?).filter(is_allowed).ok_or("give more than 0 and at most 24h".into())
}

fn output_file(text: &str) -> Result<(PathBuf, Format), String> {
    let format = Format::of(text.as_ref()).ok_or("end the name in .svg, .pb.gz or .folded")?;
    Ok((text.into(), format))
}

impl Args {
    fn filter(&self) -> SampleFilter {
        let Self { service, cmd, subcmd, .. } = self;
        SampleFilter {
            pid: None,
            service: service.clone(),
            cmd: cmd.clone(),
            subcmd: subcmd.clone(),
        }
    }

    /// Make them before the work, so that a bad path does not waste it.
    fn drafts(&self) -> Result<Vec<NamedTempFile>> {
        self.output.iter().map(|(path, _)| draft_for(path)).collect()
    }

    /// Writes the files, and then says so after `summary`.
    fn publish(
        &self,
        drafts: Vec<NamedTempFile>,
        (summary, ticks): (String, u64),
        render: impl Fn(Format) -> Result<Rendered>,
    ) -> Result<()> {
        let mut report = format!("\n{summary}\n");
        for (draft, (path, format)) in drafts.into_iter().zip(&self.output) {
            let name = text::printable(&path.to_string_lossy()).into_owned();
            // A mistyped filter should not cost the profile of an earlier run.
            if ticks == 0 && path.exists() {
                report += &format!("Left {name} as it was\n");
            } else {
                output::publish(draft, &render(*format)?, path)?;
                report += &format!("Wrote {name}\n");
            }
        }
        // A command's status matters more than a reader that has left.
        let _ = std::io::stderr().write_all(report.as_bytes());
        Ok(())
    }
}

pub fn run(args: &Args) -> Result<ExitCode> {
    if args.since.is_some() {
        args.probing.refuse_beside("--since")?;
        stored::recall(args).map(|()| ExitCode::SUCCESS)
    } else if args.place.folder.directory.is_some() || args.place.client.connect.is_some() {
        bail!(Invalid(
            "that reads stored samples, and needs a time: add --since, such as --since 10m".into()
        ));
    } else {
        sample(args)
    }
}

fn sample(args: &Args) -> Result<ExitCode> {
    let mut options = args.probing.engine_options(args.probing.host.load_config()?);
    let procfs = options.probe.paths.procfs.clone();
    let pid = args.pid.map(|pid| process_of(&procfs, pid)).transpose()?;
    let stopped = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM].into_iter().chain(super::stop::unless_ignored(&[SIGHUP])) {
        signal_hook::flag::register(signal, stopped.clone())?;
    }
    let drafts = args.drafts()?;

    let cgroup = (!args.argv.is_empty()).then(|| CommandCgroup::new(&options.probe.paths));
    let cgroup = cgroup.transpose()?;
    options.probe.cgroups.extend(cgroup.iter().map(|cgroup| cgroup.path.clone()));
    options.probe.sample_ring_bytes = profile::ring_size(true);
    let settings = Settings {
        frequency: args.frequency,
        max_size: SIZE_MAX,
        ..(&options.config.profile).into()
    };
    let engine = engine::start(options)?;
    let filter = SampleFilter { pid, ..args.filter() };
    let profiler = Profiler::new(&engine, args.sampling.reads(&args.probing));
    let capture = profiler.start(filter, settings)?;

    let (profile, status) = match &cgroup {
        Some(cgroup) => during_command(capture, args, cgroup, &stopped)?,
        None => {
            let is_gone = |pid: u32| !procfs.join(pid.to_string()).exists();
            let is_over = || stopped.load(Relaxed) || pid.is_some_and(is_gone);
            show_progress(&capture, args.duration.unwrap_or(DEFAULT_DURATION), is_over)?;
            (capture.finish(|| !stopped.load(Relaxed))?, ExitStatus::default())
        }
    };

    args.publish(drafts, (profile.summary()?, profile.ticks), |format| profile.render(format))?;
    Ok(child::exit_code(status))
}

/// The process that `pid` is, or is a thread of.
fn process_of(procfs: &Path, pid: u32) -> Result<u32> {
    let status = read_text(&procfs.join(format!("{pid}/status")), 4096).unwrap_or_default();
    let process = status.lines().find_map(|line| line.strip_prefix("Tgid:")?.trim().parse().ok());
    process.with_context(|| format!("there is no process {pid}: give a pid as the host sees it"))
}

fn draft_for(path: &Path) -> Result<NamedTempFile> {
    if path.is_dir() {
        bail!(Invalid(format!("{} is a folder: give -o a file", path.display())));
    }
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    let draft = output::draft_in(folder.unwrap_or(".".as_ref())).context("choose another -o")?;
    Caller::give(draft.as_file());
    Ok(draft)
}

/// The command has the terminal, so there is no progress bar.
fn during_command(
    capture: Capture,
    args: &Args,
    cgroup: &CommandCgroup,
    stopped: &AtomicBool,
) -> Result<(Finished, ExitStatus)> {
    thread::scope(|scope| {
        let (running, ended) = std::sync::mpsc::channel::<()>();
        let sampler = scope.spawn(move || {
            let _ = ended.recv_timeout(args.duration.unwrap_or(DURATION_MAX));
            capture.finish(|| !stopped.load(Relaxed))
        });
        let status = cgroup.run(&args.argv);
        drop(running);
        let profile = sampler.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        Ok((profile?, status?))
    })
}

fn show_progress(capture: &Capture, duration: Duration, is_over: impl Fn() -> bool) -> Result<()> {
    let style = ProgressStyle::with_template("Sampling {wide_bar} {elapsed}/{prefix}, {msg}")?;
    let bar = ProgressBar::new(duration.as_millis() as u64).with_style(style);
    bar.set_prefix(humantime::format_duration(duration).to_string());
    tracing::info!("sampling");
    let began = Instant::now();
    while began.elapsed() < duration && !is_over() && !capture.has_failed() {
        bar.set_position(began.elapsed().as_millis() as u64);
        bar.set_message(format!("{} samples (Ctrl-C stops)", capture.ticks()));
        thread::sleep(POLL.min(duration.saturating_sub(began.elapsed())));
    }
    bar.finish_and_clear();
    Ok(())
}
