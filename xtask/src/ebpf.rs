//! Builds the probes on stable Rust into the object that the `observer` crate embeds.

#[path = "../../observer/bpf/source_hash.rs"]
mod source_hash;

use crate::tools::{self, target_dir, workspace};
use anyhow::{Context, Result, ensure};
use std::{
    env, fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
};
use xshell::{Cmd, Shell, cmd};

const OBJECT: &str = "observer/bpf/probes.o";
const HASH: &str = "observer/bpf/probes.sha256";
const TARGET: &str = "bpfel-unknown-none";
/// The object's bytes depend on the compiler, and the linker must match the compiler's LLVM.
const RUST: &str = "1.95.0";
const LINKER: &str = "0.13.0";

struct Toolchain {
    sysroot: PathBuf,
    host: String,
    /// A sysroot that has the source of `core`.
    source_root: PathBuf,
    linker: PathBuf,
}

impl Toolchain {
    fn install(sh: &Shell) -> Result<Self> {
        let mut sysroot = PathBuf::from(cmd!(sh, "rustc --print sysroot").read()?);
        if !cmd!(sh, "rustc --version").read()?.contains(RUST) {
            cmd!(sh, "rustup toolchain install {RUST} --profile minimal -c clippy")
                .run()
                .with_context(|| format!("the probes are built with Rust {RUST}: install it"))?;
            sysroot = cmd!(sh, "rustup run {RUST} rustc --print sysroot").read()?.into();
        }
        let host = cmd!(sh, "rustc --print host-tuple").read()?;
        let linker = Self::linker(sh, &sysroot)?;
        let source_root = Self::source_root(sh, &sysroot, &host)?;
        Ok(Self { sysroot, host, source_root, linker })
    }

    /// Linked against rustc's own LLVM, so that none has to be installed.
    fn linker(sh: &Shell, sysroot: &Path) -> Result<PathBuf> {
        let folder = tools::cached(sh, &format!("bpf-linker-{LINKER}"), |folder| {
            let (cargo, lib) = (sysroot.join("bin/cargo"), sysroot.join("lib"));
            let lib = lib.display();
            let flags = format!(
                "-L native={lib} -Clink-arg=-lLLVM-22-rust-{RUST}-stable -Clink-arg=-Wl,-rpath,{lib}"
            );
            Ok(cmd!(sh, "{cargo} install bpf-linker --version {LINKER} --locked --root {folder}")
                .args(["--no-default-features", "--features", "llvm-22,no-llvm-linking"])
                .env("RUSTC", sysroot.join("bin/rustc"))
                .env("RUSTFLAGS", flags)
                .run()?)
        })?;
        Ok(folder.join("bin/bpf-linker"))
    }

    fn source_root(sh: &Shell, sysroot: &Path, host: &str) -> Result<PathBuf> {
        tools::cached(sh, &format!("sysroot-{RUST}"), |folder| {
            let add = cmd!(sh, "rustup component add rust-src --toolchain {RUST}");
            let source = if sysroot.join("lib/rustlib/src").exists() || add.run().is_ok() {
                sysroot.to_owned()
            } else {
                tools::conda(sh, "rust-src", &["--no-deps", &format!("rust-src={RUST}")])?
            };
            let rustlib = sh.create_dir(folder.join("lib/rustlib"))?;
            symlink(source.join("lib/rustlib/src"), rustlib.join("src"))?;
            symlink(sysroot.join("lib/rustlib").join(host), rustlib.join(host))?;
            // Cargo asks rustc where the sysroot is, and that is the only way to tell it.
            let (rustc, root) = (sysroot.join("bin/rustc"), folder.display());
            let script =
                format!("#!/bin/sh\nexec '{}' --sysroot '{root}' \"$@\"\n", rustc.display());
            sh.write_file(folder.join("rustc"), script)?;
            Ok(fs::set_permissions(folder.join("rustc"), fs::Permissions::from_mode(0o755))?)
        })
    }

    /// In a shared folder, clippy and a build would each compile `core` again after the other.
    fn target_dir(subcommand: &str) -> PathBuf {
        target_dir().join("ebpf").join(subcommand)
    }

    fn cargo<'a>(&self, sh: &'a Shell, subcommand: &str) -> Result<Cmd<'a>> {
        let mut flags = vec![
            // Only aya's bindings care: the probes take every offset from the running kernel.
            "--cfg=bpf_target_arch=\"x86_64\"".to_owned(),
            "-Clink-arg=--btf".to_owned(),
            format!("-Clinker={}", self.linker.display()),
        ];
        // No path of this machine may reach the object, or it could not be reproduced.
        let home = || Path::new(&env::var_os("HOME").unwrap_or_default()).join(".cargo");
        let registries = env::var_os("CARGO_HOME").map_or_else(home, PathBuf::from);
        let mut remap = |from: &Path, to: &str| {
            flags.push(format!("--remap-path-prefix={}={to}", from.display()));
        };
        remap(workspace(), "observer");
        let source = self.source_root.join("lib/rustlib/src");
        remap(&source, "rust");
        remap(&source.canonicalize()?, "rust");
        for registry in sh.read_dir(registries.join("registry/src"))? {
            remap(&registry, "crates");
        }
        let (cargo, target_dir) = (self.sysroot.join("bin/cargo"), Self::target_dir(subcommand));
        let mut path = vec![self.sysroot.join("bin")];
        path.extend(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
        Ok(cmd!(sh, "{cargo} {subcommand} -p observer-ebpf --profile probes --target {TARGET}")
            .args(["-Zbuild-std=core", "--target-dir"])
            .arg(target_dir)
            .env("PATH", env::join_paths(path)?)
            .env("RUSTC", self.source_root.join("rustc"))
            .env("RUSTC_BOOTSTRAP", "1")
            .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f")))
    }

    fn object(&self, sh: &Shell) -> Result<Vec<u8>> {
        self.cargo(sh, "build")?.run()?;
        let linked = Self::target_dir("build").join(TARGET).join("probes/observer-ebpf");
        let stripped = linked.with_extension("o");
        let objcopy = self.sysroot.join("lib/rustlib").join(&self.host).join("bin/rust-objcopy");
        cmd!(sh, "{objcopy} --strip-debug {linked} {stripped}")
            .env("LD_LIBRARY_PATH", self.sysroot.join("lib"))
            .quiet()
            .run()?;
        Ok(sh.read_binary_file(stripped)?)
    }
}

pub fn build(sh: &Shell) -> Result<()> {
    sh.write_file(OBJECT, Toolchain::install(sh)?.object(sh)?)?;
    Ok(sh.write_file(HASH, source_hash::source_hash(workspace())?)?)
}

/// Rebuilds the object if its sources have changed, which needs no tools when they have not.
pub fn build_if_stale(sh: &Shell) -> Result<()> {
    if sh.read_file(HASH)? == source_hash::source_hash(workspace())? { Ok(()) } else { build(sh) }
}

/// Lints the probes, and proves that the committed object is what they compile to.
pub fn check(sh: &Shell) -> Result<()> {
    let toolchain = Toolchain::install(sh)?;
    toolchain.cargo(sh, "clippy")?.args(["--", "-Dwarnings"]).run()?;
    ensure!(
        toolchain.object(sh)? == sh.read_binary_file(OBJECT)?,
        "{OBJECT} is not what the sources compile to: run `cargo xtask build-ebpf` and commit it"
    );
    Ok(())
}
