//! Installs a QEMU whose guests survive having probes attached.
//!
//! Attaching a probe patches the kernel's code. With more than one CPU, Debian 12's QEMU 7.2 can go
//! on running its translation of the half-patched code, and then the guest hangs.

use crate::tools;
use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

pub const PROGRAM: &str = "qemu-system-x86_64";
const OLDEST_MAJOR: u32 = 10;

pub fn install(sh: &Shell) -> Result<()> {
    let is_new_enough = || {
        let banner = cmd!(sh, "{PROGRAM} --version").read().unwrap_or_default();
        let major = banner.split_once("version ").and_then(|(_, rest)| rest.split('.').next());
        major.and_then(|major| major.parse().ok()) >= Some(OLDEST_MAJOR)
    };
    if !is_new_enough() {
        tools::apt_install_backport(sh, "qemu-system-x86")?;
        ensure!(is_new_enough(), "put {PROGRAM} {OLDEST_MAJOR} or later first on PATH");
    }
    Ok(())
}
