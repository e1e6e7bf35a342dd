//! The formats that a profile is written in.

mod differential;
mod flamegraph;
mod folded;
mod pprof;
mod summary;

pub use differential::Comparison;
pub use summary::summary;

use super::model::{Detail, Profile};
use crate::model::Limit;
use anyhow::{Context, Result, ensure};
use flate2::{Compression, bufread::GzDecoder, write::GzEncoder};
use serde::{Deserialize, Serialize};
use std::{
    io::{self, BufWriter, Write},
    path::Path,
};

const REDUCED: &str = "to fit this file, each native frame has the address of its function, and not of \
    the instruction that was sampled: take a shorter profile";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Format {
    Flamegraph,
    Pprof,
    Folded,
}

/// A profile in one format. It is gzipped whatever the format, so that it is cheap to keep.
pub struct Rendered {
    pub format: Format,
    pub gzip: Vec<u8>,
}

/// A rendering would pass a limit, by this factor.
struct TooLarge(f64);

fn within(limit: usize, size: usize) -> Result<(), TooLarge> {
    if size <= limit { Ok(()) } else { Err(TooLarge(size as f64 / limit as f64)) }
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

    /// Returns gzip. To keep the file within `max_size`, and the work within `max_memory`,
    /// native frames lose their addresses and then their lines, and then the rarest stacks are counted
    /// as `[other]`.
    pub fn render(
        self,
        mut profile: Profile,
        max_size: usize,
        max_memory: usize,
    ) -> Result<Vec<u8>> {
        let mut details = [Detail::Lines, Detail::Functions].into_iter();
        if self != Self::Pprof {
            details.next().map(|lines| profile.reduce_to(lines));
        }
        loop {
            let mut output = BufWriter::new(Gzip::new(self, max_size));
            let written = match self {
                Self::Pprof => pprof::write(&profile, max_memory, &mut output)?,
                Self::Flamegraph => flamegraph::write(&profile, max_memory, &mut output)?,
                Self::Folded => folded::write(&profile, max_memory, &mut output)?,
            };
            let Gzip { encoder, len, .. } = output.into_inner().map_err(|e| e.into_error())?;
            let mut gzip = encoder.finish()?;
            let len = if self == Self::Pprof { gzip.len() } else { len };
            let Err(TooLarge(factor)) = written.and(within(max_size, len)) else {
                gzip.shrink_to_fit();
                return Ok(gzip);
            };
            if details.any(|detail| profile.reduce_to(detail)) {
                profile.notes.insert(REDUCED.into());
                continue;
            }
            let stacks = profile.stacks().len();
            ensure!(stacks > 1, "a single stack is larger than max_size: raise it");
            Limit::ProfileOutput.hit();
            profile.fold_rare(((stacks as f64 / factor) as usize).clamp(1, stacks * 7 / 8));
        }
    }
}

/// Compresses up to `max_len` bytes, and only counts the rest.
struct Gzip {
    encoder: GzEncoder<Vec<u8>>,
    len: usize,
    max_len: usize,
}

impl Gzip {
    fn new(format: Format, max_size: usize) -> Self {
        // A pprof file is the gzip itself.
        let max_len = if format == Format::Pprof { usize::MAX } else { max_size };
        Self { encoder: GzEncoder::new(Vec::new(), Compression::fast()), len: 0, max_len }
    }
}

impl Write for Gzip {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.len += bytes.len();
        if self.len <= self.max_len {
            self.encoder.write_all(bytes)?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A new file in `folder`, with a hidden name, that only its owner can read.
pub fn draft_in(folder: &Path) -> Result<tempfile::NamedTempFile> {
    let draft = tempfile::Builder::new().prefix(".observer-").tempfile_in(folder);
    draft.with_context(|| format!("cannot write in {}", folder.display()))
}

/// Fills `draft` and renames it to `path`, so that nobody sees half a profile.
pub fn publish(mut draft: tempfile::NamedTempFile, profile: &Rendered, path: &Path) -> Result<()> {
    let written = match profile.format {
        Format::Pprof => draft.write_all(&profile.gzip),
        _ => io::copy(&mut GzDecoder::new(&profile.gzip[..]), &mut draft).map(drop),
    };
    written
        .and_then(|()| draft.as_file().sync_all())
        .and_then(|()| draft.persist(path).map(drop).map_err(|error| error.error))
        .with_context(|| format!("cannot write {}", path.display()))
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// Without its gzip.
    pub fn rendered(format: Format, profile: &Profile, max_size: usize) -> Vec<u8> {
        let (gzip, mut plain) = (format.render(profile.clone(), max_size, 64 << 20), Vec::new());
        io::copy(&mut GzDecoder::new(&gzip.unwrap()[..]), &mut plain).unwrap();
        plain
    }
}
