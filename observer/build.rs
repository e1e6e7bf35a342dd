//! Refuses to embed a probe object that is older than its sources.

#[path = "bpf/source_hash.rs"]
mod source_hash;

use std::{fs, io, path::Path};

fn main() -> io::Result<()> {
    let workspace = Path::new("..");
    println!("cargo::rerun-if-changed=bpf");
    for folder in source_hash::SOURCES {
        println!("cargo::rerun-if-changed=../{folder}");
    }
    if fs::read_to_string("bpf/probes.sha256")?.trim()
        != source_hash::source_hash(workspace)?.trim()
    {
        println!(
            "cargo::error=the probes have changed since observer/bpf/probes.o was built: \
             run `cargo xtask build-ebpf`"
        );
    }
    Ok(())
}
