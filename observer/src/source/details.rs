//! Reads `[details]` from procfs, on a thread of its own: adding up a process's proportional memory
//! walks all its page tables, and waits for its memory lock.

use super::{clock, file_worker::FileWorker, number_after, procfs, read_text};
use crate::{
    model::{Deliver, Details, Event, SECOND_NS},
    text,
};
use foldhash::HashMap;
use observer_common::Key;
use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::mpsc::{self, Receiver, SyncSender},
    thread,
    time::Duration,
};

/// Reading may take one part in this many of a CPU.
const CPU_SHARE: u64 = 100;
const MIN_PAUSE_NS: u64 = SECOND_NS;
/// Warn of a pause that is longer than this.
const LONG_PAUSE_NS: u64 = 120 * SECOND_NS;
/// A process whose files give no answer for this long is passed over until they do.
const PATIENCE: Duration = Duration::from_secs(1);

/// Processes, and a time at which they were alive.
type Round = (Vec<Key>, u64);

pub struct DetailsWorker {
    procfs: PathBuf,
    deliver: Deliver,
    /// The thread starts with the first round.
    rounds: Option<SyncSender<Round>>,
}

impl DetailsWorker {
    pub fn new(procfs: PathBuf, deliver: Deliver) -> Self {
        Self { procfs, deliver, rounds: None }
    }

    /// Says whether an answer will come.
    pub fn ask(&mut self, keys: Vec<Key>, seen_ns: u64) -> bool {
        if self.rounds.is_none() {
            let (rounds, queue) = mpsc::sync_channel(1);
            let (procfs, deliver) = (self.procfs.clone(), self.deliver.clone());
            let thread = thread::Builder::new().name("details".into());
            self.rounds =
                thread.spawn(move || work(&procfs, &queue, &deliver)).ok().map(|_| rounds);
        }
        self.rounds.as_ref().is_some_and(|rounds| rounds.try_send((keys, seen_ns)).is_ok())
    }
}

fn work(procfs: &Path, queue: &Receiver<Round>, deliver: &Deliver) {
    let (mut files, mut warned, mut was_slow) = (FileWorker::new(PATIENCE), false, false);
    for (keys, seen_ns) in queue {
        let (mut by_process, mut cost_ns) = (HashMap::default(), 0);
        let own_cpu_ns = clock::thread_cpu_ns();
        for key in keys {
            let procfs = procfs.to_owned();
            let timed_read = move || {
                let cpu_ns = clock::thread_cpu_ns();
                (read(&procfs, key, seen_ns), clock::thread_cpu_ns() - cpu_ns)
            };
            let is_stuck = files.stuck().any(|stuck| *stuck == key);
            let answer = if is_stuck { None } else { files.run(key, timed_read) };
            let (details, cpu_ns) = answer.unwrap_or((Some(Details::default()), 0));
            cost_ns += cpu_ns;
            if details.is_some_and(|it| !it.is_complete()) && !std::mem::replace(&mut warned, true)
            {
                tracing::warn!(
                    "some [details] of process {} cannot be read, and are left out for its \
                     command: unless it is stuck, restart with CAP_SYS_PTRACE and \
                     CAP_DAC_READ_SEARCH (in the chart, details.enabled)",
                    key.pid
                );
            }
            by_process.extend(details.map(|details| (key, details)));
        }
        cost_ns += clock::thread_cpu_ns() - own_cpu_ns;
        let pause_ns = (cost_ns * CPU_SHARE).max(MIN_PAUSE_NS);
        if !std::mem::replace(&mut was_slow, pause_ns > LONG_PAUSE_NS) && was_slow {
            tracing::warn!(
                "[details] took {} of CPU time for {} processes, and will next be read in {}: \
                 select fewer",
                text::duration(cost_ns),
                by_process.len(),
                text::duration(pause_ns)
            );
        }
        let next_ns = clock::now_ns() + pause_ns;
        deliver(Event::Details { by_process, next_ns });
    }
}

/// `None` if the process has gone.
fn read(procfs: &Path, key: Key, seen_ns: u64) -> Option<Details> {
    let (folder, stat) = procfs::find(procfs, key, seen_ns)?;
    if stat.kernel_thread {
        return Some(Details::ZERO);
    }
    let thread = (stat.resident_bytes == 0).then(|| procfs::other_thread(&folder, key.pid));
    let folder = thread.flatten().map(|id| folder.join(format!("task/{id}"))).unwrap_or(folder);
    let text = |file| read_text(&folder.join(file), 1 << 20);
    let open_files = count_files(&folder.join("fd")).ok();
    let file_limit = text("limits").ok().and_then(|it| number_after(&it, "Max open files"));
    let details = Details {
        open_files,
        open_files_worst_ratio: open_files
            .zip(file_limit)
            .map(|(open, limit)| open as f64 / limit.max(1) as f64),
        swapped_bytes: size(text("status"), "VmSwap:"),
        proportional_bytes: size(text("smaps_rollup"), "Pss:"),
    };
    // A file cannot be read either if the process has just ended.
    (details.is_complete() || procfs::find(procfs, key, seen_ns).is_some()).then_some(details)
}

/// Since Linux 6.2 the folder's size is the count, and it need not be listed.
fn count_files(folder: &Path) -> io::Result<u64> {
    match fs::metadata(folder)?.len() {
        0 => Ok(fs::read_dir(folder)?.count() as u64),
        count => Ok(count),
    }
}

/// A process that has let go of its memory has no such line, or no such file.
fn size(file: io::Result<String>, key: &str) -> Option<u64> {
    match file {
        Ok(text) => Some(number_after(&text, key).unwrap_or(0).saturating_mul(1024)),
        Err(error) => (error.raw_os_error() == Some(libc::ESRCH)).then_some(0),
    }
}
