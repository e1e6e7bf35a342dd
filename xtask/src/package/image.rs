//! `cargo xtask image`: a one-layer OCI archive, made without a container engine.

use super::{VERSION, dist};
use crate::{architecture::Architecture, cargo, debian::Suite};
use anyhow::Result;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use std::path::{Path, PathBuf};
use xshell::{Shell, cmd};

const LIBRARIES: [&str; 5] =
    ["libc.so.6", "libdl.so.2", "libgcc_s.so.1", "libm.so.6", "libpthread.so.0"];
const MEDIA: &str = "application/vnd.oci.image";

pub fn build(sh: &Shell, architecture: Architecture) -> Result<PathBuf> {
    let (observer, stage) = (cargo::observer_for(sh, architecture)?, sh.create_temp_dir()?);
    let (root, unpacked) = (stage.path().join("root"), stage.path().join("unpacked"));
    Suite::open(sh, "bookworm", architecture)?.unpack(&["libc6", "libgcc-s1"], &unpacked)?;
    let libraries = unpacked.join("lib").join(architecture.triplet());
    let loader = Path::new(architecture.loader());
    let (name, architecture) = (format!("localhost/observer:{VERSION}"), architecture.name());
    let archive = dist(sh)?.join(format!("observer_{VERSION}_{architecture}.oci.tar"));
    // As `deploy/image-root` does, whose `ldd` cannot read another architecture's program.
    let loader_source = libraries.join(loader.file_name().unwrap_or_default());
    let files = LIBRARIES.map(|name| (libraries.join(name), Path::new("lib").join(name)));
    for (source, name) in [(observer, "usr/bin/observer".into()), (loader_source, loader.into())]
        .into_iter()
        .chain(files)
    {
        cmd!(sh, "install -D {source} {root}/{name}").quiet().run()?;
    }
    cmd!(sh, "install -d -m 1777 {root}/tmp").quiet().run()?;
    sh.write_file(root.join("etc/ssl/certs/ca-certificates.crt"), authorities(sh)?)?;
    cmd!(sh, "chmod -R u=rwX,go=rX {root}/etc").quiet().run()?;

    let _inside = sh.push_dir(stage.path());
    let layer = tar(sh, &root)?;
    let config = json!({
        "architecture": architecture,
        "os": "linux",
        "config": {
            "Entrypoint": ["observer"],
            "Cmd": ["serve"],
            "Env": ["PATH=/usr/bin"],
            "ExposedPorts": { "10091/tcp": {} },
        },
        "rootfs": { "type": "layers", "diff_ids": [digest(&layer)] },
    });
    let config = blob(sh, "config.v1+json", config.to_string().as_bytes())?;
    let layer = blob(sh, "layer.v1.tar", &layer)?;
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": format!("{MEDIA}.manifest.v1+json"),
        "config": config,
        "layers": [layer],
    });
    let mut manifest = blob(sh, "manifest.v1+json", manifest.to_string().as_bytes())?;
    manifest["annotations"] =
        json!({ "io.containerd.image.name": name, "org.opencontainers.image.ref.name": name });
    manifest["platform"] = json!({ "architecture": architecture, "os": "linux" });
    let index = json!({ "schemaVersion": 2, "manifests": [manifest] });
    // Docker before version 25 reads only this.
    let docker = json!([{ "Config": path(&config), "Layers": [path(&layer)], "RepoTags": [name] }]);
    sh.write_file("image/index.json", index.to_string())?;
    sh.write_file("image/manifest.json", docker.to_string())?;
    sh.write_file("image/oci-layout", json!({ "imageLayoutVersion": "1.0.0" }).to_string())?;
    sh.write_file(&archive, tar(sh, Path::new("image"))?)?;
    Ok(archive)
}

/// Debian's public ones, without any that this machine has added.
fn authorities(sh: &Shell) -> Result<String> {
    crate::tools::apt_install(sh, &["ca-certificates"])?;
    let files = sh.read_dir("/usr/share/ca-certificates/mozilla")?;
    files.iter().map(|file| Ok(sh.read_file(file)? + "\n")).collect()
}

/// The same files always give the same bytes.
fn tar(sh: &Shell, folder: &Path) -> Result<Vec<u8>> {
    let _inside = sh.push_dir(folder);
    let entries = sh.read_dir(".")?;
    let tar = cmd!(sh, "tar --create --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner");
    Ok(tar.args(entries.iter().filter_map(|entry| entry.file_name())).output()?.stdout)
}

fn digest(bytes: &[u8]) -> String {
    format!("sha256:{:x}", Sha256::digest(bytes))
}

/// Stores `bytes` in the image, and returns their descriptor.
fn blob(sh: &Shell, kind: &str, bytes: &[u8]) -> Result<Value> {
    let media = format!("{MEDIA}.{kind}");
    let descriptor = json!({ "mediaType": media, "digest": digest(bytes), "size": bytes.len() });
    sh.write_file(Path::new("image").join(path(&descriptor)), bytes)?;
    Ok(descriptor)
}

fn path(descriptor: &Value) -> String {
    format!("blobs/{}", descriptor["digest"].as_str().unwrap_or_default().replace(':', "/"))
}
