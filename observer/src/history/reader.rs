//! Answers questions from a folder, whether a daemon is writing there or not. It changes nothing.

mod best;
mod incidents;
mod samples;
mod window;

use super::{
    Archive,
    file_name::FileName,
    queries::{self, is_damage},
    reading::FileReader,
};
use crate::{
    model::{
        ExitsPage, Incident, Period, SECOND_NS, SampleFilter, Samples, Seek, ServiceFilter, Span,
        Window, nanos,
    },
    text::{self, times},
};
use anyhow::{Result, anyhow, bail, ensure};
use std::{
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    time::{Instant, UNIX_EPOCH},
};

const PAGE_ROWS: usize = 1000;
/// A process can be recorded this long after it has ended, as it waits for its name or its usage.
const LATE_NS: u64 = 60 * SECOND_NS;

pub struct Reader {
    folder: PathBuf,
    /// A question that is not answered by then fails.
    deadline: Option<Instant>,
}

/// A file, with the time that it covers.
struct Listed {
    name: FileName,
    span: Span,
}

fn is_missing(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::NotFound)
}

/// What follows a file's name. SQLite's words can quote the file.
fn why_unreadable(error: &anyhow::Error) -> String {
    let code = error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code);
    let words = text::printable(&error.to_string()).into_owned();
    if is_damage(error) {
        format!("is damaged: {words}")
    } else if code == Some(rusqlite::ErrorCode::CannotOpen) {
        "cannot be opened: use sudo or --connect; a copy needs any -wal and -shm files too".into()
    } else {
        format!("cannot be read: {words}")
    }
}

impl Reader {
    pub fn new(folder: &Path, deadline: Option<Instant>) -> Self {
        Self { folder: folder.to_owned(), deadline }
    }

    /// The daemon may rename or remove a file between the listing and the reading.
    fn with_files<T>(&self, answer: impl Fn(&[Listed]) -> Result<T>) -> Result<T> {
        let attempt = || answer(&self.list()?);
        (0..3).fold(attempt(), |result, _| {
            if result.as_ref().is_err_and(is_missing) { attempt() } else { result }
        })
    }

    /// In the order in which they were written.
    fn list(&self) -> Result<Vec<Listed>> {
        let mut names = FileName::list(&self.folder).map_err(|error| {
            let cure = match error.kind() {
                ErrorKind::PermissionDenied => "use sudo, or --connect to the daemon",
                _ => {
                    "`observer serve` records it; give its --history.directory, or --connect to it"
                }
            };
            anyhow!("cannot read the history in {}: {error}: {cure}", self.folder.display())
        })?;
        // A folder that was copied twice can have a file both open and closed.
        names.sort_by_key(|name| {
            (name.number, name.since_ns, name.is_damaged, name.until_ns.is_none())
        });
        names.dedup_by_key(|name| (name.number, name.since_ns));
        let mut files = Vec::new();
        for name in names {
            let span =
                name.span().map_or_else(|| self.span_of_open(name), |span| Ok(Some(span)))?;
            files.extend(span.map(|span| Listed { name, span }));
        }
        Ok(files)
    }

    fn span_of_open(&self, name: FileName) -> Result<Option<Span>> {
        let (path, since_ns) = (self.folder.join(name.to_string()), name.since_ns);
        let end = (!name.is_damaged).then(|| queries::end_of(&path, self.deadline).ok()).flatten();
        let until_ns = match end {
            Some(end) => end,
            // No file is longer than an hour.
            None => {
                let changed_ns =
                    path.metadata()?.modified()?.duration_since(UNIX_EPOCH).map_or(0, nanos);
                Some(
                    changed_ns
                        .clamp(since_ns + SECOND_NS, since_ns.saturating_add(3600 * SECOND_NS)),
                )
            }
        };
        Ok(until_ns.map(|until_ns| Span { since_ns, until_ns }))
    }

    /// Gives what `read` does, or else why the file is of no use. An error ends the whole question.
    fn attempt<T>(
        &self,
        file: &Listed,
        read: impl FnOnce() -> Result<T>,
    ) -> Result<Result<T, String>> {
        let result = read();
        ensure!(
            self.deadline.is_none_or(|deadline| Instant::now() < deadline),
            "that takes too long: ask for a shorter window, or read the folder on the host"
        );
        match result {
            Err(error) if is_missing(&error) => Err(error),
            Err(error) => Ok(Err(format!("{} {}", file.name, why_unreadable(&error)))),
            Ok(value) => Ok(Ok(value)),
        }
    }

    fn open(&self, file: &Listed) -> Result<Result<FileReader, String>> {
        self.read(file, FileReader::open)
    }

    /// As [`Self::attempt`], with the file's path and the deadline.
    fn read<T>(
        &self,
        file: &Listed,
        read: impl FnOnce(&Path, Option<Instant>) -> Result<T>,
    ) -> Result<Result<T, String>> {
        if file.name.is_damaged {
            return Ok(Err(format!("{} was damaged, and has been set aside", file.name)));
        }
        self.attempt(file, || read(&self.folder.join(file.name.to_string()), self.deadline))
    }

    /// The error for a time of which nothing can be read.
    fn no_record(
        &self,
        files: &[Listed],
        asked: Span,
        unreadable: Option<&String>,
    ) -> anyhow::Error {
        let when =
            if asked.len_ns() == 0 { times::full(asked.since_ns) } else { times::span(asked) };
        let spans = || files.iter().map(|file| file.span);
        let before = spans().map(|span| span.until_ns).filter(|at| *at <= asked.since_ns).max();
        let after = spans().map(|span| span.since_ns).filter(|at| *at >= asked.until_ns).min();
        let Some(range) = spans().reduce(Span::join).map(times::span) else {
            return anyhow!(
                "there is no history in {}: check --history.directory, or give a new daemon 10 s",
                self.folder.display()
            );
        };
        match (unreadable, before.zip(after)) {
            (Some(why), _) => {
                anyhow!("there is no record of {when}: {why}. History covers {range}")
            }
            (None, Some((since_ns, until_ns))) => {
                let gap = times::span(Span { since_ns, until_ns });
                anyhow!(
                    "there is no record of {when}: history covers {range}, with a gap from {gap}"
                )
            }
            (None, None) => anyhow!("there is no record of {when}: history covers {range}"),
        }
    }

    /// The interval that `distance` puts nearest, of those that it does not rule out. The
    /// `distance` of a file's span must be no more than that of any interval in it.
    fn nearest(
        &self,
        files: &[Listed],
        distance: impl Fn(Span) -> Option<u64>,
        unreadable: &mut Option<String>,
    ) -> Result<Option<Period>> {
        let mut files: Vec<_> =
            files.iter().filter_map(|file| Some((distance(file.span)?, file))).collect();
        files.sort_by_key(|(distance, _)| *distance);
        let mut best: Option<(u64, Period)> = None;
        for (least, file) in files {
            if best.as_ref().is_some_and(|(best, _)| *best <= least) {
                break;
            }
            let mut note = |why| _ = unreadable.get_or_insert(why);
            let Ok(reader) = self.open(file)?.map_err(&mut note) else { continue };
            let entries =
                reader.intervals().filter_map(|entry| Some((distance(entry.period.span)?, entry)));
            let nearest = entries.min_by_key(|(distance, _)| *distance);
            if let Some((distance, entry)) =
                nearest.filter(|(it, _)| best.as_ref().is_none_or(|best| *it < best.0))
            {
                let read =
                    || Ok(Period { kept: reader.kept(entry)?, ..reader.whole_period(entry)? });
                best = self
                    .attempt(file, read)?
                    .map_err(note)
                    .ok()
                    .map(|period| (distance, period))
                    .or(best);
            }
        }
        Ok(best.map(|(_, period)| period))
    }

    fn seek(&self, files: &[Listed], seek: Seek, time_ns: u64) -> Result<Option<Period>> {
        let after =
            |span: Span| (span.until_ns > time_ns).then(|| span.since_ns.saturating_sub(time_ns));
        let before =
            |span: Span| (span.since_ns < time_ns).then(|| time_ns.saturating_sub(span.until_ns));
        let mut unreadable = None;
        match seek {
            Seek::After => self.nearest(files, after, &mut unreadable),
            Seek::Before => self.nearest(files, before, &mut unreadable),
            Seek::At => {
                // Times are shown in whole seconds, and the interval that holds "now" has not ended.
                let holding = self.nearest(
                    files,
                    |span| after(span).filter(|ns| *ns < SECOND_NS),
                    &mut unreadable,
                )?;
                if holding.is_some() {
                    return Ok(holding);
                }
                let last = self.nearest(files, before, &mut None)?.filter(|_| unreadable.is_none());
                let is_latest = |last: &Period| {
                    files.iter().all(|file| file.span.since_ns < last.span.until_ns)
                };
                match last.filter(|last| {
                    is_latest(last)
                        && time_ns
                            < last
                                .span
                                .until_ns
                                .saturating_add(last.elapsed_ns.max(SECOND_NS).saturating_mul(2))
                }) {
                    None => bail!(self.no_record(
                        files,
                        Span { since_ns: time_ns, until_ns: time_ns },
                        unreadable.as_ref()
                    )),
                    last => Ok(last),
                }
            }
        }
    }

    fn exits_page(
        &self,
        files: &[Listed],
        span: Span,
        after: Option<(u64, u64)>,
    ) -> Result<ExitsPage> {
        let recorded_in = Span { until_ns: span.until_ns.saturating_add(LATE_NS), ..span };
        let (mut page, mut is_covered) = (ExitsPage::default(), after.is_some());
        let (first_number, last_key) = after.unwrap_or_default();
        let [since_us, until_us] = [span.since_ns, span.until_ns].map(|ns| ns / 1000);
        for file in files
            .iter()
            .filter(|it| it.name.number >= first_number && it.span.overlaps(recorded_in))
        {
            let after_key =
                if file.name.number == first_number { last_key.min(i64::MAX as u64) } else { 0 };
            let clauses = format!(
                "key > {after_key} AND status NOT NULL AND start_us + real_us BETWEEN {since_us} AND {until_us}
                ORDER BY key LIMIT {}",
                PAGE_ROWS - page.exits.len()
            );
            let Ok(reader) = self.open(file)?.map_err(|why| page.unreadable.push(why)) else {
                continue;
            };
            let rows = self.attempt(file, || reader.processes(&clauses))?;
            let Ok(rows) = rows.map_err(|why| page.unreadable.push(why)) else { continue };
            is_covered |= file.span.overlaps(span);
            page.waits = reader.entries.last().map_or(page.waits, |entry| entry.period.waits);
            let last = rows.last().map(|(key, ..)| (file.name.number, *key));
            page.exits.extend(rows.into_iter().map(|(_, row, _)| row));
            if page.exits.len() == PAGE_ROWS {
                return Ok(ExitsPage { next: last, ..page });
            }
            let chosen = reader.intervals().filter(|entry| entry.period.span.overlaps(span));
            page.left_out = chosen.fold(page.left_out, |sum, it| sum.saturating_add(it.left_out));
        }
        ensure!(is_covered, self.no_record(files, span, page.unreadable.first()));
        Ok(page)
    }
}

impl Archive for Reader {
    fn window(&self, span: Span, filter: &ServiceFilter) -> Result<Window> {
        self.with_files(|files| window::read(self, files, span, filter))
    }

    fn interval(&self, seek: Seek, unix_ns: u64) -> Result<Option<Period>> {
        self.with_files(|files| self.seek(files, seek, unix_ns))
    }

    fn exits(&self, span: Span, after: Option<(u64, u64)>) -> Result<ExitsPage> {
        self.with_files(|files| self.exits_page(files, span, after))
    }

    fn incidents(&self) -> Result<Vec<Incident>> {
        self.with_files(|files| incidents::read(self, files, Span::ALL))
    }

    fn samples(&self, span: Span, filter: &SampleFilter) -> Result<Samples> {
        samples::read(self, span, filter)
    }
}
