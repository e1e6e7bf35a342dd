//! Sums the stored samples of a window.

use super::Reader;
use crate::{
    history::samples::{self, FOLDER},
    model::{SampleFilter, SampleSum, Samples, Span},
    text::times,
};
use anyhow::{Result, bail};

/// Of the sum. Past this, stacks count as `[other]`.
const MAX_BYTES: usize = 64 << 20;
const MAX_SERVED_BYTES: usize = 8 << 20;
const CURE: &str = "to have them for any time, set continuous = true under [profile]";

pub fn read(history: &Reader, window: Span, filter: &SampleFilter) -> Result<Samples> {
    let reader = Reader::new(&history.folder.join(FOLDER), history.deadline);
    if !reader.folder.exists() {
        // Its error, if it has one, says more.
        history.list()?;
        bail!("no profiles are stored in {}: {CURE}", history.folder.display());
    }
    reader.with_files(|files| {
        let mut sum = SampleSum::new(reader.deadline.map_or(MAX_BYTES, |_| MAX_SERVED_BYTES));
        for file in files.iter().filter(|file| file.span.overlaps(window)) {
            match reader
                .read(file, |path, deadline| samples::read(path, deadline, window, filter))?
            {
                Ok(samples) => samples.iter().for_each(|samples| sum.add(samples)),
                Err(why) => tracing::warn!("some samples are missing: {why}"),
            }
        }
        let sum = sum.finish();
        if sum.sampled_ns == 0 {
            let range = files.iter().map(|file| file.span).reduce(Span::join).map(times::span);
            let range =
                range.map(|range| format!(", but some are from {range}")).unwrap_or_default();
            bail!(
                "no profile is stored of {}{range}. Samples are stored within 15 s, from when \
                 continuous = true is set under [profile]",
                times::span(window)
            );
        }
        Ok(sum)
    })
}
