//! Does work that a file can block for ever, as on a dead mount, on a thread that can be left behind.

use crate::model::Limit;
use std::{
    os::unix::thread::JoinHandleExt,
    sync::mpsc::{self, RecvTimeoutError, Sender},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

/// Threads that may have been left behind. With that many, no more work is started.
const MAX_STUCK: usize = 16;
/// How long work may take even though it is not blocked.
const MAX_TIME: Duration = Duration::from_secs(20);
const STACK_BYTES: usize = 1 << 20;

type Job = Box<dyn FnOnce() + Send>;

/// `K` says what each piece of work was about.
pub struct FileWorker<K> {
    /// Work that is on a CPU for under a hundredth of this time is blocked, or as good as.
    patience: Duration,
    idle: Option<(Sender<Job>, JoinHandle<()>)>,
    stuck: Vec<(K, JoinHandle<()>)>,
}

impl<K> FileWorker<K> {
    pub fn new(patience: Duration) -> Self {
        Self { patience, idle: None, stuck: Vec::new() }
    }

    /// The work that was given up, and has still not ended.
    pub fn stuck(&mut self) -> impl Iterator<Item = &K> + Clone {
        self.stuck.retain(|(_, thread)| !thread.is_finished());
        self.stuck.iter().map(|(key, _)| key)
    }

    /// `None` if `work` blocked or panicked. Whatever it returns later is dropped.
    pub fn run<T: Send + 'static>(
        &mut self,
        key: K,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        if !Limit::BlockedFile.allows(self.stuck().count() < MAX_STUCK) {
            return None;
        }
        let (jobs, thread) = self.idle.take().or_else(start_thread)?;
        let (reply, answer) = mpsc::sync_channel(1);
        jobs.send(Box::new(move || drop(reply.send(work())))).ok()?;
        let (began, mut used) = (Instant::now(), None::<Duration>);
        // The first wait is short, and only fixes the CPU time to compare with.
        let mut wait = self.patience / 10;
        while began.elapsed() < MAX_TIME {
            match answer.recv_timeout(wait) {
                Ok(result) => {
                    self.idle = Some((jobs, thread));
                    return Some(result);
                }
                Err(RecvTimeoutError::Disconnected) => return None,
                Err(RecvTimeoutError::Timeout) => {}
            }
            let now = cpu_time(&thread);
            if used.replace(now).is_some_and(|before| now < before + self.patience / 100) {
                break;
            }
            wait = self.patience;
        }
        Limit::BlockedFile.hit();
        self.stuck.push((key, thread));
        None
    }
}

/// The thread ends once the sender is dropped and its last job has returned.
fn start_thread() -> Option<(Sender<Job>, JoinHandle<()>)> {
    let (jobs, queue) = mpsc::channel::<Job>();
    let thread = thread::Builder::new().name("files".into()).stack_size(STACK_BYTES);
    Some((jobs, thread.spawn(move || queue.into_iter().for_each(|job| job())).ok()?))
}

#[expect(unsafe_code, reason = "rustix has no clock for another thread")]
fn cpu_time(thread: &JoinHandle<()>) -> Duration {
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: the thread has not been joined, and each call fills only the variable it is given.
    unsafe {
        if libc::pthread_getcpuclockid(thread.as_pthread_t(), &mut clock) == 0 {
            libc::clock_gettime(clock, &mut time);
        }
    }
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocked_work_is_left_behind_and_the_next_is_done() {
        let (mut worker, (release, blocker)) =
            (FileWorker::new(Duration::from_millis(20)), mpsc::channel::<()>());
        assert_eq!(worker.run("blocked", move || blocker.recv()), None);
        worker.patience = MAX_TIME;
        assert_eq!(worker.run("fine", || 7), Some(7));
        assert_eq!(worker.stuck().collect::<Vec<_>>(), [&"blocked"]);
        drop(release);
    }
}
