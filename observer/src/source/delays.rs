//! Finds out which kinds of waiting the kernel counts.

use super::read_text;
use crate::model::Waits;
use observer_common::{ABSENT, Field};
use std::{
    io::ErrorKind,
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

pub struct DelayAccounting {
    /// What the kernel was built to count.
    pub built_in: Waits,
    sysctl: PathBuf,
    is_on: AtomicBool,
}

impl DelayAccounting {
    /// `layout` has the offset of each [`Field`].
    pub fn new(procfs: &Path, layout: &[u32]) -> Self {
        let has = |field: Field| layout[field as usize] != ABSENT;
        let delays = Self {
            built_in: Waits { cpu: has(Field::TaskRunDelay), io: has(Field::TaskDelays) },
            sysctl: procfs.join("sys/kernel/task_delayacct"),
            is_on: false.into(),
        };
        delays.check();
        delays
    }

    /// Reads the sysctl, which may change at any time.
    pub fn check(&self) -> Waits {
        let is_on = match read_text(&self.sysctl, 16) {
            Ok(value) => value.trim() == "1",
            // Before Linux 5.14 there is no switch.
            Err(error) => {
                error.kind() == ErrorKind::NotFound && self.sysctl.with_file_name("ostype").exists()
            }
        };
        self.is_on.store(is_on, Relaxed);
        self.last_seen()
    }

    /// Reads no file.
    pub fn last_seen(&self) -> Waits {
        Waits { io: self.built_in.io && self.is_on.load(Relaxed), ..self.built_in }
    }
}
