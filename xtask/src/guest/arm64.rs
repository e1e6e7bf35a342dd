//! The arm64 guest. Its packages are only unpacked, since their scripts could not run here, and a
//! short script stands in for systemd.

use super::image::{Image, Kernel, LANGUAGES};
use crate::{
    debian,
    tools::{self, as_root},
};
use anyhow::Result;
use sha2::{Digest, Sha256};
use std::path::Path;
use xshell::{Shell, cmd};

pub const INITRAMFS: &str = "initramfs";
const INIT: &str = include_str!("arm64-init");
const PACKAGES: &str = "base-files,bash,dash,coreutils,util-linux,mount,grep,sed,mawk,findutils,\
    procps,tar,gzip,libc-bin,busybox-static,git,curl,binutils,lld,prometheus";
const MODULES: [&str; 4] = ["virtio_pci", "virtio_blk", "crc32c_generic", "ext4"];

pub fn image(sh: &Shell) -> Result<Image> {
    let recipe = [INIT, PACKAGES, LANGUAGES].join("\n");
    let name = format!("guest-arm64-{:.12x}", Sha256::digest(recipe));
    Ok(Image(tools::cached(sh, &name, |folder| build(sh, folder))?))
}

fn build(sh: &Shell, folder: &Path) -> Result<()> {
    tools::apt_install(sh, &["mmdebstrap", "e2fsprogs", "kmod", "cpio", "xz-utils"])?;
    let _inside = sh.push_dir(folder);
    as_root(sh)
        .args([
            "mmdebstrap",
            "--quiet",
            "--mode=root",
            "--variant=extract",
            "--architectures=arm64",
        ])
        .args([&format!("--include={PACKAGES},{LANGUAGES}"), "bookworm", "root"])
        .args(debian::sources(sh, "bookworm")?)
        .run()?;

    let version = Kernel::Arm64.unpack(sh)?;
    cmd!(sh, "/sbin/depmod -b kernels {version}").run()?;
    let needed = cmd!(sh, "/sbin/modprobe -d kernels -S {version} --show-depends -a {MODULES...}");
    let needed = needed.read()?;
    for (number, module) in needed.lines().filter_map(|it| it.strip_prefix("insmod ")).enumerate() {
        let code = cmd!(sh, "xz -dcf").arg(module.trim()).output()?.stdout;
        sh.write_file(format!("early/modules/{number:02}.ko"), code)?;
    }
    sh.copy_file("root/bin/busybox", "early/busybox")?;
    sh.write_file("early/init", INIT)?;
    cmd!(sh, "chmod +x early/init").run()?;
    let files = cmd!(sh, "find early -printf '%P\n'").read()?;
    let archive =
        cmd!(sh, "cpio --quiet -o -H newc -D early").stdin(files.trim_start()).output()?;
    sh.write_file(INITRAMFS, archive.stdout)?;

    // Made first, so that it belongs to the caller.
    sh.write_file("root.img", "")?;
    as_root(sh).args(["mke2fs", "-q", "-t", "ext4", "-d", "root", "root.img", "4G"]).run()?;
    Ok(as_root(sh).args(["rm", "-rf", "root", "early", "kernels"]).run()?)
}
