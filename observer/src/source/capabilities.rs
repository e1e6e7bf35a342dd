//! Gives up the capabilities that the daemon will never need.

use super::read_text;
use anyhow::{Context, Result};
use rustix::thread::{self, CapabilitySet as Set, CapabilitySets};
use std::{os::unix::fs::MetadataExt, path::Path};

/// Loading probes; and for ever after, attaching the sweep and reading maps.
pub const PROBES: Set = Set::BPF.union(Set::PERFMON);
/// The files in which runtimes keep the names of containers, and other users' programs.
pub const FILES: Set = Set::DAC_READ_SEARCH;
/// Other processes' mappings, the files behind those, and the addresses in kallsyms.
pub const PROFILES: Set = Set::SYS_PTRACE.union(Set::CHECKPOINT_RESTORE).union(Set::SYSLOG);
/// For `[details]`: other users' lists of open files, and their proportional memory.
pub const DETAILS: Set = FILES.union(Set::SYS_PTRACE);

/// What the daemon is to do, and what this host asks for that.
#[derive(Clone, Copy, Default)]
pub struct Needs {
    profiles: bool,
    /// For `[details]`, or for the names that processes had before their titles.
    reads_processes: bool,
    /// It must write where only another user may.
    foreign_output: bool,
    hidden_pids: bool,
    paranoid_perf: bool,
}

/// Whether procfs shows other users' processes only to those who could trace them.
pub fn pids_are_hidden(procfs: &Path) -> bool {
    let mounts = read_text(Path::new("/proc/self/mounts"), 16 << 20).unwrap_or_default();
    mounts.lines().any(|line| {
        line.split(' ').nth(1).is_some_and(|at| Path::new(at) == procfs)
            && line.contains("hidepid=")
    })
}

/// Debian and Ubuntu add levels above 2, at which `perf_event_open` takes CAP_SYS_ADMIN.
pub fn perf_is_paranoid(procfs: &Path) -> bool {
    let level = read_text(&procfs.join("sys/kernel/perf_event_paranoid"), 16);
    level.is_ok_and(|level| level.trim().parse().is_ok_and(|level: i32| level > 2))
}

/// Whether `path`, or the folder in which it would be made, belongs to another user.
fn is_foreign(path: &Path) -> bool {
    let path = std::path::absolute(path).unwrap_or_default();
    let nearest = path.ancestors().find_map(|path| path.metadata().ok());
    nearest.is_some_and(|found| found.uid() != rustix::process::geteuid().as_raw())
}

impl Needs {
    /// Each folder is `None` if it is not used.
    pub fn new(
        procfs: &Path,
        request_log: Option<&Path>,
        [profile_folder, history_folder]: [Option<&Path>; 2],
        reads_processes: bool,
    ) -> Self {
        // logrotate may give the next file to anyone.
        let logs_to_file = request_log.is_some_and(|log| log != Path::new("-"));
        Self {
            profiles: profile_folder.is_some(),
            reads_processes,
            foreign_output: logs_to_file
                || profile_folder.into_iter().chain(history_folder).any(is_foreign),
            hidden_pids: pids_are_hidden(procfs),
            paranoid_perf: perf_is_paranoid(procfs),
        }
    }

    fn choose(self, held: Set) -> Set {
        let mut needed = PROBES | FILES;
        needed.set(PROFILES, self.profiles);
        needed.set(Set::DAC_OVERRIDE, self.foreign_output);
        if self.hidden_pids || self.reads_processes {
            needed |= Set::SYS_PTRACE;
        }
        // The kernel takes a wider capability in place of each of these.
        let lacking = needed - held;
        if lacking.intersects(PROBES | Set::CHECKPOINT_RESTORE)
            || self.profiles && self.paranoid_perf
        {
            needed |= Set::SYS_ADMIN;
        }
        if lacking.contains(FILES) {
            needed |= Set::DAC_OVERRIDE;
        }
        needed & held
    }

    /// Returns what is kept. Capabilities belong to a thread and pass to those that it starts, so
    /// this must come before the second thread. Loading the probes takes nothing more.
    pub fn drop_the_rest(self) -> Result<Set> {
        let held = thread::capabilities(None)?.effective;
        let kept = self.choose(held);
        // These two keep an exec by uid 0 from bringing everything back. Either is enough: the
        // first takes CAP_SETPCAP, and fails for capabilities that this kernel does not have.
        for bit in (0..u64::BITS).map(|at| Set::from_bits_retain(1 << at)) {
            if !kept.contains(bit) {
                let _ = thread::remove_capability_from_bounding_set(bit);
            }
        }
        let _ = thread::set_no_new_privs(true);
        let sets = CapabilitySets { effective: kept, permitted: kept, inheritable: Set::empty() };
        thread::set_capabilities(None, sets).context("allow the capset system call")?;
        Ok(kept)
    }
}

/// Makes this thread's capabilities last through its next exec, which for any user but root would
/// clear them. It makes only system calls, so it is safe between fork and exec.
pub fn keep_through_exec() -> std::io::Result<()> {
    let held = thread::capabilities(None)?;
    if !rustix::process::geteuid().is_root() {
        thread::set_capabilities(None, CapabilitySets { inheritable: held.permitted, ..held })?;
        for bit in held.permitted.iter() {
            // Securebits may forbid this, and then only a file's capabilities can pass.
            let _ = thread::configure_capability_in_ambient_set(bit, true);
        }
    }
    Ok(())
}

pub fn names(set: Set) -> String {
    set.iter_names().map(|(name, _)| format!("CAP_{name}")).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_need_keeps_only_its_own() {
        let kept = |needs: Needs| needs.choose(Set::all()) - PROBES - FILES;
        let none = Needs::default();
        assert_eq!(kept(Needs { paranoid_perf: true, ..none }), Set::empty());
        assert_eq!(kept(Needs { hidden_pids: true, ..none }), Set::SYS_PTRACE);
        assert_eq!(kept(Needs { reads_processes: true, ..none }), DETAILS - FILES);
        assert_eq!(kept(Needs { foreign_output: true, ..none }), Set::DAC_OVERRIDE);
        let profiles = Needs { profiles: true, ..none };
        assert_eq!(kept(profiles), PROFILES);
        assert_eq!(kept(Needs { paranoid_perf: true, ..profiles }), PROFILES | Set::SYS_ADMIN);
    }

    #[test]
    fn a_wider_capability_stands_in_for_one_that_was_not_granted() {
        let wide = Set::SYS_ADMIN | Set::DAC_OVERRIDE;
        assert_eq!(Needs::default().choose(wide | Set::NET_ADMIN), wide);
        assert_eq!(Needs { profiles: true, ..Needs::default() }.choose(PROBES), PROBES);
    }
}
