//! The formats that a profile is written in.

mod flamegraph;
mod folded;
mod pprof;
mod summary;

pub use summary::summary;

use super::Profile;
use anyhow::{Context, Result, bail};
use std::{borrow::Cow, io::Write, path::Path};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Flamegraph,
    Pprof,
    Folded,
}

impl Format {
    pub const ALL: [Self; 3] = [Self::Pprof, Self::Folded, Self::Flamegraph];

    pub fn extension(self) -> &'static str {
        match self {
            Self::Flamegraph => ".svg",
            Self::Pprof => ".pb.gz",
            Self::Folded => ".folded",
        }
    }

    pub fn of(path: &Path) -> Option<Self> {
        let name = path.as_os_str().as_encoded_bytes();
        Self::ALL.into_iter().find(|format| name.ends_with(format.extension().as_bytes()))
    }

    /// To stay within `max_size`, the rarest stacks are counted as `[other]`.
    pub fn render(self, profile: &Profile, max_size: u64) -> Result<Vec<u8>> {
        let max_size = max_size as usize;
        let text_size =
            |profile: &Profile| profile.stacks().map(|s| s.0.text_size()).sum::<usize>();
        let mut profile = Cow::Borrowed(profile);
        loop {
            let stacks = profile.stacks().len();
            // Text repeats every name, so it can be many times the size of the profile.
            let bytes = match self {
                Self::Pprof => pprof::pprof(&profile)?,
                _ if stacks > 1 && text_size(&profile) > 2 * max_size => None,
                Self::Flamegraph => Some(flamegraph::flamegraph(&profile)?),
                Self::Folded => Some(folded::folded(&profile).into_bytes()),
            };
            match bytes.filter(|bytes| bytes.len() <= max_size) {
                Some(bytes) => return Ok(bytes),
                None if stacks > 1 => profile.to_mut().fold_rare(stacks * 3 / 4),
                None => bail!("a single stack is larger than max_size: raise it"),
            }
        }
    }
}

/// A new file in `folder`, with a hidden name, that only its owner can read.
pub fn draft_in(folder: &Path) -> Result<tempfile::NamedTempFile> {
    let draft = tempfile::Builder::new().prefix(".observer-").tempfile_in(folder);
    draft.with_context(|| format!("cannot write in {}", folder.display()))
}

/// Fills `draft` and renames it to `path`, so that nobody sees half a profile.
pub fn publish(mut draft: tempfile::NamedTempFile, bytes: &[u8], path: &Path) -> Result<()> {
    let written = draft.write_all(bytes).and_then(|()| draft.as_file().sync_all());
    written
        .and_then(|()| draft.persist(path).map(drop).map_err(|error| error.error))
        .with_context(|| format!("cannot write {}", path.display()))
}
