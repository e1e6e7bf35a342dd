//! Installs a QEMU whose guests survive having probes attached.
//!
//! Attaching a probe patches the kernel's code. With more than one CPU, Debian 12's QEMU 7.2 can go
//! on running its translation of the half-patched code, and then the guest hangs.

use crate::{architecture::Architecture, tools};
use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

const OLDEST_MAJOR: u32 = 10;

/// Returns its name.
pub fn install(sh: &Shell, architecture: Architecture) -> Result<&'static str> {
    let (program, package) = match architecture {
        Architecture::Amd64 => ("qemu-system-x86_64", "qemu-system-x86"),
        Architecture::Arm64 => ("qemu-system-aarch64", "qemu-system-arm"),
    };
    let is_new_enough = || {
        let banner = cmd!(sh, "{program} --version").read().unwrap_or_default();
        let major = banner.split_once("version ").and_then(|(_, rest)| rest.split('.').next());
        major.and_then(|major| major.parse().ok()) >= Some(OLDEST_MAJOR)
    };
    if !is_new_enough() {
        tools::apt_install_backport(sh, package)?;
        ensure!(is_new_enough(), "put {program} {OLDEST_MAJOR} or later first on PATH");
    }
    Ok(program)
}
