//! Takes profiles with the real binary, and reads them back.

use crate::{Daemon, Sandbox, eventually, program};
use rustix::process::Signal;
use std::{
    ffi::OsStr,
    fmt, fs,
    path::{Path, PathBuf},
    process::{Command, Output},
};

/// High, so that short runs give enough samples.
pub const HZ: u64 = 997;

pub struct Stack {
    pub service: String,
    pub command: String,
    /// Outermost first.
    pub frames: Vec<String>,
    pub count: u64,
}

/// A frame's name, less any ` (file:line)`.
pub fn name_of(frame: &str) -> &str {
    frame
        .rsplit_once(" (")
        .filter(|_| frame.ends_with(')') && !frame.starts_with('('))
        .map_or(frame, |parts| parts.0)
}

impl Stack {
    pub fn names(&self) -> Vec<&str> {
        self.frames.iter().map(|frame| name_of(frame)).collect()
    }

    /// Whether it has these names, each called directly by the one before.
    pub fn has(&self, path: &[&str]) -> bool {
        self.names().windows(path.len()).any(|names| names == path)
    }

    pub fn is_whole(&self) -> bool {
        !["[truncated]", "[lost]"].contains(&self.frames[0].as_str())
    }
}

/// A profile in folded text.
pub struct Folded(pub Vec<Stack>);

impl Folded {
    pub fn parse(text: &str) -> Self {
        let stack = |line: &str| {
            let (stack, count) = line.rsplit_once(' ')?;
            let mut parts = stack.split(';').map(String::from);
            let (service, command) = (parts.next()?, parts.next()?);
            let frames: Vec<String> = parts.collect();
            (!frames.is_empty()).then_some(Stack {
                service,
                command,
                frames,
                count: count.parse().ok()?,
            })
        };
        Self(
            text.lines()
                .map(|line| stack(line).unwrap_or_else(|| panic!("not folded: {line}")))
                .collect(),
        )
    }

    pub fn read(path: &Path) -> Self {
        Self::parse(&fs::read_to_string(path).expect("the profile was written"))
    }

    pub fn count(&self, wanted: impl Fn(&Stack) -> bool) -> u64 {
        self.0.iter().filter(|stack| wanted(stack)).map(|stack| stack.count).sum()
    }

    pub fn total(&self) -> u64 {
        self.count(|_| true)
    }

    pub fn under(&self, path: &[&str]) -> u64 {
        self.count(|stack| stack.has(path))
    }

    pub fn share(&self, wanted: impl Fn(&Stack) -> bool) -> f64 {
        assert!(self.total() > 0, "there are no samples");
        self.count(wanted) as f64 / self.total() as f64
    }

    /// Fails unless at least `least` of the samples have `path`, in a whole stack.
    #[track_caller]
    pub fn assert_share(&self, path: &[&str], least: f64) {
        let share = self.share(|stack| stack.is_whole() && stack.has(path));
        assert!(share >= least, "{:.1}% of the samples have {path:?}:\n{self}", share * 100.0);
    }

    /// Fails unless `heavy` has three times the samples of `light`, within four standard errors.
    #[track_caller]
    pub fn assert_three_to_one(&self, heavy: &str, light: &str) -> f64 {
        let (heavy, light) = (self.under(&[heavy]) as f64, self.under(&[light]) as f64);
        let (share, error) = (heavy / (heavy + light), (0.75 * 0.25 / (heavy + light)).sqrt());
        assert!(heavy > 100.0 && (share - 0.75).abs() < 4.0 * error, "{heavy} to {light}:\n{self}");
        share
    }
}

/// The heaviest stacks, for the message of a failure.
impl fmt::Display for Folded {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut stacks: Vec<_> = self.0.iter().collect();
        stacks.sort_by_key(|stack| std::cmp::Reverse(stack.count));
        stacks.iter().take(15).try_for_each(|Stack { command, frames, count, .. }| {
            writeln!(f, "{count:6} {command};{:.600}", frames.join(";"))
        })
    }
}

/// A daemon's config for [`record`], with `more` in its `[profile]` table.
pub fn config(sandbox: &Sandbox, hz: u64, more: &str) -> String {
    let folder = sandbox.path("profiles");
    format!("[profile]\ndirectory = {folder:?}\nfrequency = {hz}\n{more}\n")
}

/// Does `act`, and returns the next line of the daemon's log that has `text`.
#[track_caller]
pub fn logged_after(daemon: &Daemon, text: &str, act: impl FnOnce()) -> String {
    let before = daemon.log().matches(text).count();
    act();
    eventually(|| {
        let log = daemon.log();
        let mut lines = log.split_inclusive('\n').filter(|l| l.contains(text) && l.ends_with('\n'));
        lines.nth(before).map(String::from).ok_or(log.clone())
    })
}

/// The file with `extension` among those that a "profile stopped" line announces.
pub fn written(line: &str, extension: &str) -> PathBuf {
    let stem = line.split_once(" samples to ").and_then(|(_, rest)| rest.split_once(".{"));
    format!("{}.{extension}", stem.expect("the line names the files").0).into()
}

/// Does `work` between two SIGUSR2s, and returns the folded file.
#[track_caller]
pub fn record(daemon: &Daemon, work: impl FnOnce()) -> PathBuf {
    logged_after(daemon, "profile started", || daemon.signal(Signal::USR2));
    work();
    written(&logged_after(daemon, "stopped by SIGUSR2", || daemon.signal(Signal::USR2)), "folded")
}

/// Runs a command that must succeed.
#[track_caller]
pub fn succeed(command: &mut Command) -> Output {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?}: {}\n{stderr}", output.status);
    output
}

/// A folder for one test's programs and profiles.
pub struct Bench(tempfile::TempDir);

/// What `observer profile -- CMD` left.
pub struct Taken {
    pub profile: Folded,
    pub stdout: String,
    pub summary: String,
}

impl Bench {
    #[expect(clippy::new_without_default, reason = "it makes a folder")]
    pub fn new() -> Self {
        Self(tempfile::tempdir().expect("a temporary folder"))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).expect("the folder is writable");
    }

    /// A command that starts in the folder.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.0.path()).env_remove("DEBUGINFOD_URLS").env_remove("SUDO_UID");
        command
    }

    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        String::from_utf8_lossy(&succeed(self.command("sh").args(["-ec", script])).stdout).into()
    }

    /// `observer profile`, writing `output`. The caller adds what to profile.
    pub fn profiler(&self, hz: u64, output: &str) -> Command {
        let mut command = self.command(program("OBSERVER_BIN"));
        command.args(["profile", "-F", &hz.to_string(), "-o", output]);
        command
    }

    /// Runs a [`Self::profiler`] whose output is `out.folded`.
    #[track_caller]
    pub fn take(&self, profiler: &mut Command) -> Taken {
        let Output { stdout, stderr, .. } = succeed(profiler);
        let [stdout, summary] = [stdout, stderr].map(|text| String::from_utf8_lossy(&text).into());
        Taken { profile: Folded::read(&self.path("out.folded")), stdout, summary }
    }

    /// Profiles a shell script.
    #[track_caller]
    pub fn profile(&self, script: &str) -> Taken {
        self.take(self.profiler(HZ, "out.folded").args(["--", "sh", "-ec", script]))
    }

    /// Overwrites every `from` in a file with `to`, padded with NULs.
    pub fn patch(&self, name: &str, from: &[u8], to: &[u8]) {
        let mut bytes = fs::read(self.path(name)).expect("the file is there");
        let places: Vec<_> = (0..bytes.len()).filter(|at| bytes[*at..].starts_with(from)).collect();
        assert!(!places.is_empty() && to.len() <= from.len());
        for at in places {
            bytes[at..at + from.len()].fill(0);
            bytes[at..at + to.len()].copy_from_slice(to);
        }
        self.write(name, bytes);
    }
}

/// A [`Bench`] with these files in it. Their folder is beside the file that calls this.
#[macro_export]
macro_rules! bench_of {
    ($folder:literal: $($name:literal),*) => {{
        let bench = $crate::profile::Bench::new();
        $(bench.write($name, include_str!(concat!($folder, "/", $name)));)*
        bench
    }};
}
