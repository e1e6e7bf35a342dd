//! Which host this is, and which boot of it.

use super::{Paths, read_text};
use crate::{model::Host, text};
use std::path::Path;

/// The names that the host may go by, likeliest first. In a pod, our own is the pod's.
pub fn names(rootfs: &Path) -> Vec<String> {
    let own = rustix::system::uname().nodename().to_str().ok().map(str::to_owned);
    let in_file = read_text(&rootfs.join("etc/hostname"), 256).ok();
    let local = if rootfs == Path::new("/") { [own, in_file] } else { [in_file, own] };
    let names = std::env::var("NODE_NAME").into_iter().chain(local.into_iter().flatten());
    names.map(|name| name.trim().to_owned()).filter(|name| !name.is_empty()).collect()
}

/// What cannot be read is left empty.
pub fn identify(paths: &Paths) -> Host {
    let boot_id = read_text(&paths.procfs.join("sys/kernel/random/boot_id"), 64);
    Host {
        name: text::name(names(&paths.rootfs).first().map_or("", String::as_str)),
        boot_id: text::name(boot_id.unwrap_or_default().trim()),
    }
}
