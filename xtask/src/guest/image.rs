//! The guests' disk and kernels: Debian 12 with systemd and container runtimes, built once.

use crate::tools::{self, as_root};
use anyhow::{Context, Result};
use clap::ValueEnum;
use sha2::{Digest, Sha256};
use std::path::{Path, PathBuf};
use xshell::Shell;

const JOB_SERVICE: &str = include_str!("job.service");
const PACKAGES: &str = "systemd,systemd-sysv,udev,dbus,kmod,procps,iproute2,iptables,git,curl,\
    openssl,apparmor,busybox-static,runit,runc,crun,containerd,containernetworking-plugins,podman,docker.io,ruby";
/// Tests start what they need. Anything else would only cost time, or wake in the middle of one.
const DISABLED: [&str; 3] = ["containerd.service", "docker.service", "docker.socket"];
const MASKED: [&str; 10] = [
    "apparmor.service",
    "timers.target",
    "getty.target",
    "e2scrub_reap.service",
    "cni-dhcp.service",
    "cni-dhcp.socket",
    "podman.service",
    "podman.socket",
    "podman-auto-update.service",
    "podman-restart.service",
];

#[derive(Clone, Copy, ValueEnum)]
pub enum Kernel {
    #[value(name = "6.1")]
    Linux6_1,
    #[value(name = "6.12")]
    Linux6_12,
}

impl Kernel {
    fn metapackage(self) -> &'static str {
        match self {
            Self::Linux6_1 => "linux-image-cloud-amd64",
            Self::Linux6_12 => "linux-image-6.12-cloud-amd64",
        }
    }
}

pub struct Image(PathBuf);

impl Image {
    pub fn get(sh: &Shell) -> Result<Self> {
        let recipe = [&[JOB_SERVICE, PACKAGES][..], &DISABLED, &MASKED].concat().join("\n");
        let name = format!("guest-{:.12x}", Sha256::digest(recipe));
        Ok(Self(tools::cached(sh, &name, |folder| build(sh, folder))?))
    }

    pub fn disk(&self) -> PathBuf {
        self.0.join("root.img")
    }

    pub fn kernel(&self, kernel: Kernel) -> PathBuf {
        self.0.join(kernel.metapackage())
    }
}

fn build(sh: &Shell, folder: &Path) -> Result<()> {
    tools::apt_install(sh, &["mmdebstrap", "e2fsprogs"])?;
    let _inside = sh.push_dir(folder);
    let root = |args: &[&str]| as_root(sh).args(args).run();
    let include = format!("--include={PACKAGES}");
    // Nothing is mounted, so that this also works in a container.
    let mmdebstrap = ["mmdebstrap", "--quiet", "--mode=root", "--skip=chroot/mount"];
    root(&[&mmdebstrap[..], &["--variant=apt", &include, "bookworm", "root"]].concat())?;

    for kernel in Kernel::value_variants() {
        let package = tools::dependency_of(sh, kernel.metapackage())?;
        let version = package.strip_prefix("linux-image-").context("not a kernel's package")?;
        tools::unpack_deb(sh, &package, &folder.join("kernels"))?;
        sh.copy_file(format!("kernels/boot/vmlinuz-{version}"), kernel.metapackage())?;
        root(&["cp", "-r", "kernels/lib/modules", "root/usr/lib"])?;
        root(&["chroot", "root", "depmod", version])?;
        sh.remove_path("kernels")?;
    }

    sh.write_file("extra/etc/systemd/system/job.service", JOB_SERVICE)?;
    sh.write_file("extra/etc/hostname", "guest\n")?;
    sh.write_file("extra/etc/hosts", "127.0.0.1 localhost guest\n")?;
    sh.write_file("extra/etc/resolv.conf", "")?;
    sh.create_dir("extra/payload")?;
    root(&["cp", "-rT", "extra", "root"])?;
    let systemctl = ["chroot", "root", "systemctl", "--quiet"];
    root(&[&systemctl[..], &["enable", "job.service"]].concat())?;
    root(&[&systemctl[..], &["disable"], &DISABLED].concat())?;
    root(&[&systemctl[..], &["mask"], &MASKED].concat())?;

    // Made first, so that it belongs to the caller.
    sh.write_file("root.img", "")?;
    root(&["mke2fs", "-q", "-t", "ext4", "-d", "root", "root.img", "4G"])?;
    Ok(root(&["rm", "-rf", "root", "extra"])?)
}
