//! The hash that ties the committed probe object to its sources. `build.rs` and xtask share it.

use sha2::{Digest, Sha256};
use std::{fs, io, path::Path};

/// Relative to the workspace.
pub const SOURCES: [&str; 2] = ["observer-common/src", "observer-ebpf/src"];

pub fn source_hash(workspace: &Path) -> io::Result<String> {
    let mut hash = Sha256::new();
    for folder in SOURCES {
        add(&mut hash, &workspace.join(folder))?;
    }
    Ok(format!("{:x}\n", hash.finalize()))
}

fn add(hash: &mut Sha256, folder: &Path) -> io::Result<()> {
    let mut entries = fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?;
    entries.sort_by_key(fs::DirEntry::file_name);
    for entry in entries {
        let path = entry.path();
        if path.is_dir() {
            add(hash, &path)?;
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            hash.update(entry.file_name().as_encoded_bytes());
            // A checkout with CRLF line ends compiles to the same object.
            hash.update(fs::read_to_string(&path)?.replace('\r', ""));
        }
    }
    Ok(())
}
