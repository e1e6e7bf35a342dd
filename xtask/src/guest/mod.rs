//! Throw-away QEMU guests, for other kernels and for whatever must not touch this machine.
//!
//! A guest is emulated in software, so it runs anywhere. It has no network device, its disk
//! forgets every write, and it ends when its one job does or when its time is up.

mod arm64;
mod boot;
mod image;
mod payload;
mod qemu;

pub use boot::Prepared;
pub use image::Kernel;
pub use payload::{Payload, quote};

use crate::{architecture::Architecture, cargo, tools};
use anyhow::Result;
use clap::ValueEnum;
use image::Image;
use std::{
    path::PathBuf,
    process::{Command, Stdio},
};
use xshell::{Shell, cmd};

/// `norandmaps` lets QEMU reuse the code that it has translated for one process in the next.
const COMMAND_LINE: &str = "panic=-1 quiet norandmaps \
    tsc=reliable mitigations=off systemd.default_device_timeout_sec=600";

/// NVMe and ext4 are built into these kernels, so they need no initramfs.
const AMD64: &str = "-cpu qemu64 -device nvme,drive=root,serial=root \
    -serial chardev:console -serial chardev:job -serial chardev:status";
/// The architecture's own way of signing pointers is very slow to emulate.
const ARM64: &str = "-M virt -cpu max,pauth-impdef=on,sve=off -device virtio-blk-pci,drive=root \
    -device pci-serial-4x,chardev1=console,chardev2=job,chardev3=status";

#[derive(Clone, Copy, ValueEnum)]
pub enum Cgroups {
    V2,
    Hybrid,
    V1,
}

impl Cgroups {
    pub fn name(self) -> &'static str {
        match self {
            Self::V2 => "v2",
            Self::Hybrid => "hybrid",
            Self::V1 => "v1",
        }
    }

    fn kernel_arguments(self) -> &'static str {
        match self {
            Self::V2 => "",
            Self::Hybrid => "systemd.unified_cgroup_hierarchy=0",
            Self::V1 => {
                "systemd.unified_cgroup_hierarchy=0 systemd.legacy_systemd_cgroup_controller=1"
            }
        }
    }
}

#[derive(Clone, Copy, clap::Args)]
pub struct Machine {
    #[arg(long, default_value = "6.12")]
    pub kernel: Kernel,
    #[arg(long, default_value = "v2")]
    pub cgroups: Cgroups,
    /// Boot with psi=0
    #[arg(long = "no-psi", action = clap::ArgAction::SetFalse)]
    pub psi: bool,
    /// End the guest after this long
    #[arg(long, default_value_t = 30)]
    pub minutes: u32,
}

impl Machine {
    pub const fn new(kernel: Kernel, cgroups: Cgroups) -> Self {
        Self { kernel, cgroups, psi: true, minutes: 25 }
    }

    /// A guest that will run `script`, which gets no input.
    pub fn prepare(self, sh: &Shell, payload: Payload, script: &str) -> Result<Prepared> {
        let script = format!("stty -onlcr; exec </dev/null\n{script}");
        self.with_input(sh, payload, &script, Stdio::null())
    }

    fn with_input(
        self,
        sh: &Shell,
        payload: Payload,
        script: &str,
        input: Stdio,
    ) -> Result<Prepared> {
        let architecture = self.kernel.architecture();
        let program = qemu::install(sh, architecture)?;
        tools::apt_install(sh, &["e2fsprogs"])?;
        let (image, hardware, boot) = match architecture {
            Architecture::Amd64 => (Image::get(sh)?, AMD64, "root=/dev/nvme0n1 rw console=ttyS0"),
            Architecture::Arm64 => (arm64::image(sh)?, ARM64, "console=ttyS0"),
        };
        let (console, status) = (payload.folder().join("console"), payload.folder().join("status"));
        let disk = payload.into_disk(&format!("{}\n{script}", boot::ANNOUNCE))?;
        let (kernel, root, limit) = (image.kernel(self.kernel), image.disk(), self.minutes);
        let (cgroups, psi) = (self.cgroups.kernel_arguments(), u8::from(self.psi));
        let (limit, arguments) =
            (format!("{limit}m"), format!("{boot} {COMMAND_LINE} {cgroups} psi={psi}"));
        let qemu = cmd!(
            sh,
            "timeout --foreground --kill-after=10 {limit} {program}
             -accel tcg,thread=multi -smp 2 -m 4096
             -nodefaults -display none -nic none -no-reboot -kernel {kernel} -append {arguments}
             -drive file={root},format=raw,snapshot=on,if=none,id=root
             -drive file={disk},format=raw,readonly=on,if=none,id=payload
             -chardev file,id=console,path={console} -chardev stdio,id=job
             -chardev file,id=status,path={status}"
        );
        let mut qemu = Command::from(qemu.args(hardware.split_whitespace()));
        qemu.args(["-device", "virtio-blk-pci,drive=payload", "-device", "virtio-rng-pci"]);
        if architecture == Architecture::Arm64 {
            qemu.arg("-initrd").arg(image.0.join(arm64::INITRAMFS));
        }
        qemu.stdin(input);
        Ok(Prepared { qemu, limit, boot_limit: boot::BOOT_LIMIT, disk, console, status })
    }
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    machine: Machine,
    /// A file or folder to copy to /payload; repeatable
    #[arg(long, value_name = "PATH")]
    copy: Vec<PathBuf>,
    /// A bash command. Without one you get a shell, which `exit` or Ctrl-C ends
    command: Option<String>,
}

pub fn explore(sh: &Shell, args: &Args) -> Result<()> {
    let observer = cargo::observer_for(sh, args.machine.kernel.architecture())?;
    let payload = Payload::new(sh, "explore")?;
    payload.add("bin/observer", &observer)?;
    for path in &args.copy {
        let path = path.canonicalize()?;
        payload.add(&path.file_name().unwrap_or_default().to_string_lossy(), &path)?;
    }
    let guest = match &args.command {
        Some(command) => args.machine.prepare(sh, payload, command),
        None => args.machine.with_input(sh, payload, "bash -i; true", Stdio::inherit()),
    };
    guest?.run(Stdio::inherit())
}
