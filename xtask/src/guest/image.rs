//! The guests' disk and kernels: Debian 12 with systemd and container runtimes, built once.

use crate::{
    architecture::Architecture,
    debian::Suite,
    tools::{self, as_root},
};
use anyhow::Result;
use clap::ValueEnum;
use sha2::{Digest, Sha256};
use std::path::{Path, PathBuf};
use xshell::Shell;

const JOB_SERVICE: &str = include_str!("job.service");
const PACKAGES: &str = "systemd,systemd-sysv,udev,dbus,kmod,procps,iproute2,iptables,git,curl,\
    openssl,apparmor,busybox-static,runit,runc,crun,containerd,containernetworking-plugins,podman,docker.io";
/// What the profiler is tried on.
pub const LANGUAGES: &str = "ruby,python3,python3-dev,golang-1.19-go,gcc,libc6-dev";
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
    #[value(name = "5.10")]
    Linux5_10,
    #[value(name = "6.1")]
    Linux6_1,
    #[value(name = "6.12")]
    Linux6_12,
    /// 6.12, with 16 KiB pages and pointer authentication, and no systemd
    Arm64,
}

impl Kernel {
    pub fn architecture(self) -> Architecture {
        if matches!(self, Self::Arm64) { Architecture::Arm64 } else { Architecture::Amd64 }
    }

    /// Its release of Debian, and its metapackage there.
    fn source(self) -> (&'static str, &'static str) {
        match self {
            Self::Linux5_10 => ("bullseye", "linux-image-cloud-amd64"),
            Self::Linux6_1 => ("bookworm", "linux-image-cloud-amd64"),
            Self::Linux6_12 => ("bookworm", "linux-image-6.12-cloud-amd64"),
            Self::Arm64 => ("bookworm", "linux-image-6.12-arm64-16k"),
        }
    }

    fn file_name(self) -> String {
        <[&str; 2]>::from(self.source()).join("-")
    }

    /// Puts it in the current folder, and the rest of its package in `kernels`. Returns its version.
    pub(super) fn unpack(self, sh: &Shell) -> Result<String> {
        let (codename, metapackage) = self.source();
        let suite = Suite::open(sh, codename, self.architecture())?;
        let version = suite.unpack_kernel(metapackage, &sh.current_dir().join("kernels"))?;
        sh.copy_file(format!("kernels/boot/vmlinuz-{version}"), self.file_name())?;
        Ok(version)
    }
}

pub struct Image(pub(super) PathBuf);

impl Image {
    pub fn get(sh: &Shell) -> Result<Self> {
        let recipe =
            [&[JOB_SERVICE, PACKAGES, LANGUAGES][..], &DISABLED, &MASKED].concat().join("\n");
        let name = format!("guest-{:.12x}", Sha256::digest(recipe));
        Ok(Self(tools::cached(sh, &name, |folder| build(sh, folder))?))
    }

    pub fn disk(&self) -> PathBuf {
        self.0.join("root.img")
    }

    pub fn kernel(&self, kernel: Kernel) -> PathBuf {
        self.0.join(kernel.file_name())
    }
}

fn build(sh: &Shell, folder: &Path) -> Result<()> {
    tools::apt_install(sh, &["mmdebstrap", "e2fsprogs"])?;
    let _inside = sh.push_dir(folder);
    let root = |args: &[&str]| as_root(sh).args(args).run();
    let include = format!("--include={PACKAGES},{LANGUAGES}");
    // Nothing is mounted, so that this also works in a container.
    let mmdebstrap = ["mmdebstrap", "--quiet", "--mode=root", "--skip=chroot/mount"];
    root(&[&mmdebstrap[..], &["--variant=apt", &include, "bookworm", "root"]].concat())?;

    for kernel in [Kernel::Linux5_10, Kernel::Linux6_1, Kernel::Linux6_12] {
        let version = kernel.unpack(sh)?;
        root(&["cp", "-r", "kernels/lib/modules", "root/usr/lib"])?;
        root(&["chroot", "root", "depmod", &version])?;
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
