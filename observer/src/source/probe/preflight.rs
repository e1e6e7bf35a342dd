//! What the probes need of the host. Each error names its cure.

use crate::source::Paths;
use anyhow::{Result, anyhow, bail};
use rustix::thread::{CapabilitySet, capabilities};
use std::{env, fs, os::unix::fs::MetadataExt};

pub const BTF_PATH: &str = "/sys/kernel/btf/vmlinux";

/// Whether this process is in the initial namespace of `kind`, whose inode number is fixed.
fn in_host_namespace(kind: &str, inode: u64) -> bool {
    fs::metadata(format!("/proc/self/ns/{kind}")).map_or(true, |own| own.ino() == inode)
}

pub fn privilege() -> Result<()> {
    let held = capabilities(None)?.effective;
    let needed = CapabilitySet::BPF | CapabilitySet::PERFMON;
    if !held.contains(needed) && !held.contains(CapabilitySet::SYS_ADMIN) {
        bail!(
            "loading the probes needs CAP_BPF and CAP_PERFMON: run observer as root (with sudo), \
             or grant them to its container or unit"
        );
    }
    if !in_host_namespace("user", 0xefff_fffd) {
        bail!(
            "privilege inside a user namespace cannot load probes: run observer as the host's \
             root, not in a rootless container"
        );
    }
    Ok(())
}

pub fn pid_namespace() -> Result<()> {
    if !in_host_namespace("pid", 0xefff_fffc) {
        let cure = if env::var_os("KUBERNETES_SERVICE_HOST").is_some() {
            "its pod needs hostPID: true, which the chart sets. If it has that, the node is itself \
             a container, as in kind, k3d and minikube's Docker driver, and no setting helps: use \
             nodes that are virtual machines, or run observer on the machine that holds the nodes"
        } else {
            "start its container with --pid=host, or set hostPID: true. If what starts it is \
             itself in a container, run observer outside that"
        };
        bail!(
            "observer is not in the host's pid namespace, so it could not see running processes: \
             {cure}"
        );
    }
    Ok(())
}

pub const LOCKDOWN_PATH: &str = "/sys/kernel/security/lockdown";

/// Says whether it could tell.
pub fn lockdown() -> Result<bool> {
    let Ok(mode) = fs::read_to_string(LOCKDOWN_PATH) else {
        // Where the folder is mounted and has no such file, the kernel has no lockdown.
        let modules = fs::read_to_string("/sys/kernel/security/lsm");
        return Ok(modules.is_ok_and(|modules| !modules.contains("lockdown")));
    };
    if mode.contains("[confidentiality]") {
        bail!("kernel lockdown forbids probes to read kernel memory: boot with lockdown=integrity");
    }
    Ok(true)
}

pub fn btf() -> Result<Vec<u8>> {
    fs::read(BTF_PATH).map_err(|error| {
        anyhow!(
            "cannot read the kernel's BTF at {BTF_PATH} ({error}): boot a kernel built with \
             CONFIG_DEBUG_INFO_BTF=y, or in a container mount /sys/kernel/btf"
        )
    })
}

pub fn procfs(paths: &Paths) -> Result<()> {
    if !paths.procfs.join("self").exists() {
        bail!("{} is not the host's procfs: check --path.procfs", paths.procfs.display());
    }
    Ok(())
}

/// The checks that cost nothing.
pub fn check() -> Result<()> {
    privilege()?;
    pid_namespace()?;
    lockdown().map(drop)
}
