//! Starts the helper process, passes on its log, and ends it.

use crate::{source::capabilities, text};
use anyhow::{Context, Result};
use rustix::{
    io::{FdFlags, fcntl_setfd},
    process::{Pid, PidfdFlags, pidfd_open},
};
use serde::Deserialize;
use std::{
    io::{BufRead, BufReader, Read},
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    process::{Child, ChildStderr, Command, Stdio},
    thread::{self, JoinHandle},
};

/// These are meant for the daemon, but systemd and `pkill` send them to its helper too.
const IGNORED_SIGNALS: [i32; 4] = [libc::SIGTERM, libc::SIGINT, libc::SIGHUP, libc::SIGUSR2];
const LOG_LINE_MAX: u64 = 4096;

pub struct Process {
    pub child: Child,
    /// Ends with the process, and says whether that ran out of memory.
    pub log: JoinHandle<bool>,
}

/// The helper gets `socket` as its standard input, and `maps` under the numbers that they have here.
#[expect(unsafe_code, reason = "the child is prepared between fork and exec")]
pub fn spawn(socket: UnixStream, maps: Vec<OwnedFd>) -> Result<Process> {
    let level = if tracing::enabled!(tracing::Level::DEBUG) { "debug" } else { "info" };
    // This very binary, even if an upgrade has replaced its file.
    let mut command = Command::new("/proc/self/exe");
    command.arg0("observer").args(["profile-helper", "--log.format=json", "--log.level", level]);
    command.stdin(OwnedFd::from(socket)).stdout(Stdio::null()).stderr(Stdio::piped());
    let prepare = move || {
        for signal in IGNORED_SIGNALS {
            // SAFETY: no handler is installed.
            unsafe { libc::signal(signal, libc::SIG_IGN) };
        }
        maps.iter().try_for_each(|map| fcntl_setfd(map, FdFlags::empty()))?;
        capabilities::keep_through_exec()
    };
    // SAFETY: `prepare` makes only system calls, and allocates nothing.
    unsafe { command.pre_exec(prepare) };
    let mut child = command.spawn().context(
        "cannot start the profiler's helper: let observer run its own binary, /proc/self/exe",
    )?;
    let stderr = child.stderr.take().context("the helper has no stderr")?;
    let log = thread::Builder::new().name("profiler-log".into()).spawn(|| relay(stderr))?;
    Ok(Process { child, log })
}

fn relay(stderr: ChildStderr) -> bool {
    #[derive(Deserialize)]
    struct Event {
        level: String,
        message: String,
    }
    let (mut stderr, mut is_out_of_memory) = (BufReader::new(stderr), false);
    loop {
        let mut line = Vec::new();
        if (&mut stderr).take(LOG_LINE_MAX).read_until(b'\n', &mut line).unwrap_or(0) == 0 {
            return is_out_of_memory;
        }
        match serde_json::from_slice(&line) {
            Ok(Event { level, message }) => match (level.as_str(), text::printable(&message)) {
                ("DEBUG", message) => tracing::debug!("{message}"),
                ("INFO", message) => tracing::info!("{message}"),
                (_, message) => tracing::warn!("{message}"),
            },
            // Rust's own words, at a panic or a failed allocation.
            Err(_) => {
                is_out_of_memory |= line.starts_with(b"memory allocation of");
                let line = String::from_utf8_lossy(&line);
                tracing::error!("the profiler's helper: {}", text::printable(line.trim_end()));
            }
        }
    }
}

/// Also frees its memory at once: a thread that is blocked in a file system would keep all of it.
#[expect(unsafe_code, reason = "rustix has no process_mrelease")]
pub fn kill(child: &mut Child) {
    let _ = child.kill();
    if let Ok(process) = pidfd_open(Pid::from_child(child), PidfdFlags::empty()) {
        // SAFETY: the call takes only numbers.
        unsafe { libc::syscall(libc::SYS_process_mrelease, process.as_raw_fd(), 0) };
    }
}
