//! The architectures that are built for, and what each takes to compile and link.

use crate::{debian::Suite, tools};
use anyhow::Result;
use clap::ValueEnum;
use std::{fs, os::unix::fs::symlink, path::PathBuf};
use xshell::{Cmd, Shell, cmd};

/// Debian 11's. Binaries are linked against it, so that they run there too.
pub const OLDEST_LIBC: &str = "2.31";

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Architecture {
    Amd64,
    Arm64,
}

impl Architecture {
    /// Debian and OCI agree on it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        }
    }

    /// The name of its folder of libraries.
    pub fn triplet(self) -> &'static str {
        match self {
            Self::Amd64 => "x86_64-linux-gnu",
            Self::Arm64 => "aarch64-linux-gnu",
        }
    }

    /// Where its programs look for the dynamic loader, from the root.
    pub fn loader(self) -> &'static str {
        match self {
            Self::Amd64 => "lib64/ld-linux-x86-64.so.2",
            Self::Arm64 => "lib/ld-linux-aarch64.so.1",
        }
    }

    /// Rust's name for it, unless it is this machine's own.
    fn foreign_target(self) -> Option<&'static str> {
        (self == Self::Arm64).then_some("aarch64-unknown-linux-gnu")
    }

    pub fn release_folder(self) -> PathBuf {
        tools::target_dir().join(self.foreign_target().unwrap_or_default()).join("release")
    }

    pub fn cargo<'a>(self, sh: &'a Shell, subcommand: &str) -> Result<Cmd<'a>> {
        let cargo = sh.cmd("cargo").arg(subcommand);
        let Some(target) = self.foreign_target() else { return Ok(cargo) };
        tools::apt_install(sh, &["gcc-aarch64-linux-gnu", "libc6-dev-arm64-cross"])?;
        let library = cmd!(sh, "rustc --print target-libdir --target {target}").read()?;
        if !sh.path_exists(library) {
            cmd!(sh, "rustup target add {target}").run()?;
        }
        let linker = "CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER";
        Ok(cargo.args(["--target", target]).env(linker, "aarch64-linux-gnu-gcc"))
    }

    /// The flags of rustc that link against [`OLDEST_LIBC`].
    pub fn link_flags(self, sh: &Shell) -> Result<Vec<String>> {
        let root = tools::cached(sh, &format!("libc-{OLDEST_LIBC}-{}", self.name()), |root| {
            Suite::open(sh, "bullseye", self)?
                .unpack(&["libc6", "libc6-dev", "libgcc-s1"], root)?;
            // These would lead to this machine's own.
            for link in cmd!(sh, "find {root} -lname '/*'").read()?.lines() {
                let target = root.join(fs::read_link(link)?.strip_prefix("/")?);
                fs::remove_file(link)?;
                symlink(target, link)?;
            }
            Ok(())
        })?;
        let (libraries, triplet) = (root.join("usr/lib").join(self.triplet()), self.triplet());
        let (root, libraries) = (root.display(), libraries.display());
        Ok(vec![
            format!("-Clink-arg=--sysroot={root}"),
            format!("-Clink-arg=-B{libraries}"),
            format!("-Lnative={libraries}"),
            format!("-Lnative={root}/lib/{triplet}"),
        ])
    }
}
