//! `cargo xtask deb`.

use super::{VERSION, dist};
use crate::{
    architecture::{Architecture, OLDEST_LIBC},
    cargo,
};
use anyhow::Result;
use std::{
    env,
    path::{Path, PathBuf},
};
use xshell::{Shell, cmd};

const FILES: [(&str, &str); 11] = [
    ("deploy/debian/postinst", "DEBIAN/postinst"),
    ("deploy/debian/postrm", "DEBIAN/postrm"),
    ("deploy/debian/prerm", "DEBIAN/prerm"),
    ("deploy/debian/copyright", "usr/share/doc/observer/copyright"),
    ("deploy/observer.toml", "etc/observer/observer.toml"),
    ("deploy/systemd/observer.default", "etc/default/observer"),
    ("deploy/systemd/observer.service", "lib/systemd/system/observer.service"),
    ("deploy/examples", "usr/share/doc/observer/deploy/examples"),
    ("docs", "usr/share/doc/observer/docs"),
    ("LICENSE-MIT", "usr/share/doc/observer/LICENSE-MIT"),
    ("README.md", "usr/share/doc/observer/README.md"),
];

/// Files that the binary prints, and the arguments that make it do so.
const GENERATED: [(&str, &str); 4] = [
    ("man", "usr/share/man/man1/observer.1"),
    ("completions bash", "usr/share/bash-completion/completions/observer"),
    ("completions fish", "usr/share/fish/vendor_completions.d/observer.fish"),
    ("completions zsh", "usr/share/zsh/vendor-completions/_observer"),
];

pub fn build(sh: &Shell, architecture: Architecture) -> Result<PathBuf> {
    let observer = cargo::observer(sh)?;
    let stage = sh.create_temp_dir()?;
    let root = stage.path();
    let copy = |source: &Path, name: &str| -> Result<()> {
        let copy = root.join(name);
        sh.create_dir(copy.parent().unwrap_or(root))?;
        Ok(cmd!(sh, "cp -rLT {source} {copy}").quiet().run()?)
    };
    copy(&cargo::observer_for(sh, architecture)?, "usr/bin/observer")?;
    for (source, name) in FILES {
        copy(Path::new(source), name)?;
    }
    for (args, name) in GENERATED {
        sh.write_file(root.join(name), sh.cmd(&observer).args(args.split(' ')).read()? + "\n")?;
    }
    cmd!(sh, "gzip -9n {root}/usr/share/man/man1/observer.1").quiet().run()?;

    let architecture = architecture.name();
    let conffiles = FILES.iter().filter(|(_, name)| name.starts_with("etc/"));
    let conffiles: String = conffiles.map(|(_, name)| format!("/{name}\n")).collect();
    sh.write_file(root.join("DEBIAN/conffiles"), conffiles)?;
    sh.write_file(root.join("DEBIAN/control"), control(sh, root, architecture)?)?;
    // Whatever the caller's umask was.
    cmd!(sh, "chmod -R u=rwX,go=rX {root}").quiet().run()?;
    let deb = dist(sh)?.join(format!("observer_{VERSION}_{architecture}.deb"));
    cmd!(sh, "dpkg-deb --root-owner-group --build {root} {deb}").quiet().ignore_stdout().run()?;
    Ok(deb)
}

fn control(sh: &Shell, root: &Path, architecture: &str) -> Result<String> {
    let usage = cmd!(sh, "du -sk --apparent-size {root}").read()?;
    let size_kib = usage.split('\t').next().unwrap_or_default();
    let name = env::var("DEBFULLNAME").unwrap_or_else(|_| "The observer contributors".to_owned());
    let email = env::var("DEBEMAIL").unwrap_or_else(|_| "observer@example.invalid".to_owned());
    Ok(format!(
        "Package: observer
Version: {VERSION}
Architecture: {architecture}
Maintainer: {name} <{email}>
Installed-Size: {size_kib}
Depends: libc6 (>= {OLDEST_LIBC}), libgcc-s1
Recommends: ca-certificates
Section: admin
Priority: optional
Description: accounts for every process, however short-lived, with eBPF
 Records the resource usage of every process on a host, attributes each to its
 service, and exports Prometheus counters, pressure stall times, a request log
 and on-CPU profiles.
"
    ))
}
