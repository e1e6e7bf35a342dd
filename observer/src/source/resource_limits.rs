//! Raises two of this process's limits. Profiles take two descriptors for each CPU, and before
//! Linux 5.11 the probes' maps count as locked memory.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::sync::OnceLock;

static ORIGINALS: OnceLock<[(Resource, Rlimit); 2]> = OnceLock::new();

/// As far as it may. Call it before any capability is dropped.
pub fn raise() {
    let read = || [Resource::Nofile, Resource::Memlock].map(|it| (it, getrlimit(it)));
    for &(resource, Rlimit { maximum, .. }) in ORIGINALS.get_or_init(read) {
        let _ = setrlimit(resource, Rlimit { current: maximum, maximum });
    }
    let _ = setrlimit(Resource::Memlock, Rlimit { current: None, maximum: None });
}

/// For a user's command. It makes only system calls, so it is safe between fork and exec.
pub fn restore() -> std::io::Result<()> {
    let mut originals = ORIGINALS.get().into_iter().flatten();
    Ok(originals.try_for_each(|&(resource, limit)| setrlimit(resource, limit))?)
}

pub fn limits_locked_memory() -> bool {
    getrlimit(Resource::Memlock).current.is_some()
}

/// Descriptors can run out at any step, and then the cure that the step names is the wrong one.
pub fn with_cure(message: String) -> String {
    let cause = std::io::Error::from_raw_os_error(libc::EMFILE).to_string();
    match message.split_once(&cause) {
        Some((step, _)) if !step.contains("ulimit -Hn") => {
            format!("{step}{cause}. Raise `ulimit -Hn` or systemd's LimitNOFILE")
        }
        _ => message,
    }
}
