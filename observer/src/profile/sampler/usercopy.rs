//! Keeps the sampler from freezing hosts whose kernel has a bug in `copy_from_user_nofault`.
//!
//! From Linux 5.19, HARDENED_USERCOPY checks each copy into vmalloc memory, which the ring, the
//! per-CPU maps and the interrupt stack all are, under `vmap_area_lock`. Interrupts stay on while
//! that lock is held. So a tick that interrupts its holder, and reads user memory, spins for ever,
//! and soon every CPU does. Commit d319f344561d fixed it in 6.4, 6.3.10 and 6.1.36.
//!
//! A tick that interrupts user code cannot have interrupted the holder, so it may still read.

use crate::source::read_text;
use observer_common::reads;
use serde::{Deserialize, Serialize};
use std::path::Path;

/// At which ticks the sampler reads the memory of the process.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[repr(u64)]
pub enum Reads {
    Always = reads::ALWAYS,
    InUserMode = reads::IN_USER_MODE,
    /// With PREEMPT_RT the lock sleeps, which no interrupt may do.
    Never = reads::NEVER,
}

impl Reads {
    /// `is_patched` is the operator's word that this kernel has the fix, whatever its version.
    pub fn safe_here(procfs: &Path, is_patched: bool) -> Self {
        let uname = rustix::system::uname();
        // The files come first: under `setarch --uname-2.6`, the call gives a false version.
        let [release, build] = [("osrelease", uname.release()), ("version", uname.version())].map(
            |(file, otherwise)| {
                read_text(&procfs.join("sys/kernel").join(file), 256)
                    .unwrap_or_else(|_| otherwise.to_string_lossy().into())
            },
        );
        if is_patched { Self::Always } else { Self::safe_on(&release, &build) }
    }

    /// Takes `uname -r` and `uname -v`.
    fn safe_on(release: &str, build: &str) -> Self {
        // Debian's release is always 6.1.0. The build has the real one, perhaps after an epoch.
        let debian = build.split_once("Debian ").map(|(_, rest)| rest.trim_start_matches("1:"));
        let debian = debian.and_then(version);
        match debian.or(version(release)) {
            Some([5, 19, _] | [6, 0 | 2, _] | [6, 1, ..36] | [6, 3, ..10]) => {
                if build.contains("PREEMPT_RT") { Self::Never } else { Self::InUserMode }
            }
            _ => Self::Always,
        }
    }

    /// What profiles lack, why, and the cure.
    pub fn caveat(self) -> Option<String> {
        let which = match self {
            Self::Always => return None,
            Self::InUserMode => "samples that are taken inside the kernel",
            Self::Never => "all samples",
        };
        Some(format!(
            "{which} have no user stack, because copying one can deadlock this version of Linux. \
             Boot 6.1.36, 6.3.10 or later; or if your vendor has applied the fix, commit \
             d319f344561d, give --assume-usercopy-fix"
        ))
    }
}

fn version(text: &str) -> Option<[u32; 3]> {
    let numbers = text.split(|c: char| !c.is_ascii_digit() && c != '.').next()?;
    let mut numbers = numbers.split('.').map(|number| number.parse().ok());
    Some([numbers.next()??, numbers.next()??, numbers.next().flatten().unwrap_or(0)])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kernel_is_judged_by_its_real_version() {
        for (release, build, expected) in [
            ("5.15.0-130-generic", "#140-Ubuntu SMP", Reads::Always),
            ("5.18.19", "#1 SMP", Reads::Always),
            ("5.19.0-50-generic", "#50-Ubuntu SMP", Reads::InUserMode),
            ("6.0.12-300.fc37.x86_64", "#1 SMP", Reads::InUserMode),
            ("6.1.34-59.116.amzn2023.x86_64", "#1 SMP", Reads::InUserMode),
            ("6.1.36\n", "#1 SMP", Reads::Always),
            ("6.1-rc7", "#1 SMP", Reads::InUserMode),
            (
                "6.1.0-9-amd64",
                "#1 SMP PREEMPT_DYNAMIC Debian 6.1.27-1 (2023-05-08)",
                Reads::InUserMode,
            ),
            ("6.1.0-9-rt-amd64", "#1 SMP PREEMPT_RT Debian 6.1.27-1 (2023-05-08)", Reads::Never),
            (
                "6.1.0-10-amd64",
                "#1 SMP PREEMPT_DYNAMIC Debian 6.1.37-1 (2023-07-03)",
                Reads::Always,
            ),
            ("6.1.0-rpi7-rpi-v8", "#1 SMP PREEMPT Debian 1:6.1.63-1+rpt1", Reads::Always),
            ("6.2.16-20-pve", "#1 SMP PMX 6.2.16-20", Reads::InUserMode),
            ("6.3.9-arch1-1", "#1 SMP", Reads::InUserMode),
            ("6.3.10", "#1 SMP", Reads::Always),
            ("6.12.0", "#1 SMP PREEMPT_RT", Reads::Always),
        ] {
            assert_eq!(Reads::safe_on(release, build), expected, "{release}");
        }
    }
}
