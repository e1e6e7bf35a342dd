//! Decides which file each slice of samples goes in, and gives up room when the counters need it.

use super::{FOLDER, writing::SampleWriter};
use crate::{
    config,
    history::{
        database::{self, Origin},
        file_name::FileName,
        folder::Folder,
    },
    model::{SECOND_NS, Samples, nanos},
};
use anyhow::Result;
use std::path::{Path, PathBuf};

const HOUR_NS: u64 = 3600 * SECOND_NS;
/// Samples take at most this part of `max_size`, and one file of them this part.
const SHARE: u64 = 2;
const FILE_SHARE: u64 = 16;
/// A file ends past either of these. A reader takes no more than about half a million rows.
const MAX_REMEMBERED_BYTES: usize = 3 << 20;
const MAX_ROWS: usize = 400_000;
/// A new file's tables, and its log's index.
const EMPTY_FILE_BYTES: u64 = 56 << 10;

struct OpenFile {
    name: FileName,
    writer: SampleWriter,
    until_ns: u64,
    period_ns: u64,
}

pub struct SampleStore {
    path: PathBuf,
    // Before the folder, whose lock must outlast it.
    file: Option<OpenFile>,
    folder: Option<Folder>,
}

impl SampleStore {
    pub fn new(history: &Path) -> Self {
        Self { path: history.join(FOLDER), file: None, folder: None }
    }

    fn open(&mut self) -> Result<&mut Folder> {
        if self.folder.as_ref().is_some_and(|folder| !folder.is_still_ours()) {
            (self.file, self.folder) = (None, None);
        }
        let folder = self.folder.take().map_or_else(|| Folder::open(&self.path), Ok)?;
        Ok(self.folder.insert(folder))
    }

    fn open_bytes(&self) -> u64 {
        self.folder.as_ref().zip(self.file.as_ref()).map_or(0, |(it, file)| it.bytes_of(file.name))
    }

    /// Of all its files.
    pub fn bytes(&self) -> u64 {
        self.folder.as_ref().map_or(0, Folder::bytes) + self.open_bytes()
    }

    /// Closes the file that is being written, if it has had nothing since `idle_since_ns`.
    pub fn close_if_idle(&mut self, idle_since_ns: u64) -> Result<()> {
        match self.file.take_if(|file| file.until_ns < idle_since_ns) {
            Some(file) => {
                drop(file);
                self.open()?.review(None, 0)
            }
            None => Ok(()),
        }
    }

    /// Removes the closed files that ended before `oldest_ns`, and then the earliest, until all
    /// take no more than `free_bytes` and their share.
    pub fn shrink(
        &mut self,
        oldest_ns: u64,
        free_bytes: u64,
        settings: &config::History,
    ) -> Result<()> {
        if self.folder.is_none() && !self.path.exists() {
            return Ok(());
        }
        let bytes = free_bytes.min(settings.max_size.0 / SHARE).saturating_sub(self.open_bytes());
        self.open()?.evict(oldest_ns, bytes).map(drop)
    }

    /// Ends the file if `samples` belong in another, and returns by how much writing them may make
    /// the folder grow. `None` if that is more than its share.
    pub fn prepare(
        &mut self,
        samples: &Samples,
        settings: &config::History,
    ) -> Result<Option<u64>> {
        self.open()?;
        let (max_bytes, since_ns) = (settings.max_size.0, samples.span.since_ns);
        let takes = |file: &OpenFile| {
            since_ns >= file.until_ns
                && since_ns / HOUR_NS == file.name.since_ns / HOUR_NS
                && since_ns - file.name.since_ns < nanos(settings.max_age) / 4
                && samples.period_ns == file.period_ns
                && file.writer.remembered_bytes() < MAX_REMEMBERED_BYTES
                && file.writer.rows < MAX_ROWS
                && self.open_bytes()
                    < max_bytes / FILE_SHARE + database::log_bytes(max_bytes) + EMPTY_FILE_BYTES
        };
        if !self.file.as_ref().is_some_and(takes) {
            self.close_if_idle(u64::MAX)?;
        }
        // As if all its names were new. They go to the log, and from there to the file.
        let names: usize = samples.frames.iter().map(|it| 32 + it.name.len()).sum();
        let rows =
            16 * (samples.callers.len() + samples.stack_nodes.len()) + 150 * samples.labels.len();
        let new_file_bytes = if self.file.is_none() { EMPTY_FILE_BYTES } else { 0 };
        let bytes = new_file_bytes
            + database::log_bytes(max_bytes)
            + 2 * (names + rows) as u64
            + (16 << 10);
        Ok(Some(bytes).filter(|bytes| bytes + self.open_bytes() <= max_bytes / SHARE))
    }

    /// Call [`Self::prepare`] first. After an error, the next slice starts a new file.
    pub fn write(
        &mut self,
        samples: &Samples,
        origin: Origin,
        settings: &config::History,
    ) -> Result<()> {
        let file = self.file.take();
        let (folder, &Samples { span, period_ns, .. }) = (self.open()?, samples);
        let mut file = match file {
            Some(file) => file,
            None => {
                // It closes what an error has left open.
                folder.review(None, 0)?;
                let name = FileName::open(folder.next_number(), span.since_ns);
                let log_bytes = database::log_bytes(settings.max_size.0);
                let writer = SampleWriter::create(&folder.path_of(name), origin, log_bytes)?;
                OpenFile { name, writer, until_ns: 0, period_ns }
            }
        };
        file.writer.commit(samples)?;
        self.file = Some(OpenFile { until_ns: span.until_ns, ..file });
        Ok(())
    }
}
