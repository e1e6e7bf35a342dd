//! Tells a command that streams to stdout when to stop.

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, poll};
use signal_hook::{
    consts::{SIGHUP, SIGINT, SIGTERM},
    iterator::Signals,
};
use std::{io, sync::mpsc, thread, time::Duration};

/// A reader that has stalled must not keep the command from ending.
const FLUSH_PATIENCE: Duration = Duration::from_secs(3);

/// Those of `signals` that were not ignored when we were started, as under nohup. A handler would
/// undo that, for us and for any command that we run.
pub fn unless_ignored(signals: &[i32]) -> Vec<i32> {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let ignored = mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok()).unwrap_or(0);
    signals.iter().copied().filter(|signal| ignored >> (signal - 1) & 1 == 0).collect()
}

/// Gets a message when a signal asks for an end, or when the reader of stdout has gone.
pub fn requests() -> Result<mpsc::Receiver<()>> {
    let (on_signal, requests) = mpsc::channel();
    let (mut signals, on_close) = (
        Signals::new([SIGINT, SIGTERM].into_iter().chain(unless_ignored(&[SIGHUP])))?,
        on_signal.clone(),
    );
    thread::spawn(move || {
        signals.forever().next();
        let _ = on_signal.send(());
        thread::sleep(FLUSH_PATIENCE);
        std::process::exit(0);
    });
    thread::spawn(move || {
        // With no events asked for, only an error or a hang-up ends the wait.
        while poll(&mut [PollFd::new(&io::stdout(), PollFlags::empty())], None).is_err() {}
        let _ = on_close.send(());
    });
    Ok(requests)
}
