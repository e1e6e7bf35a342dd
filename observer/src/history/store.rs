//! Decides which file each interval goes in, adds the sum of each block, and keeps the folder
//! within its size and age.

use super::{
    columns,
    database::{self, Origin},
    file_name::FileName,
    folder::Folder,
    samples::SampleStore,
    thinning::Thinner,
    writing::{FileWriter, Place},
};
use crate::{
    analysis::Total,
    config,
    model::{Incident, Period, SECOND_NS, Samples, nanos},
};
use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf};

const HOUR_NS: u64 = 3600 * SECOND_NS;
/// A report of a long window reads the sum of each block in place of its intervals.
const BLOCK_INTERVALS: u64 = 30;
/// A block has no sum if that would have this many rows more than its first interval. Such a sum
/// would take much memory, and be hardly shorter than the intervals.
const MAX_NEW_ROWS_IN_A_SUM: usize = 1000;
/// Past this much for the names and label sets that its first interval did not have, a file ends.
const MAX_NEW_REMEMBERED_BYTES: usize = 512 << 10;
/// More than most take.
const INCIDENT_BYTES: u64 = 4 << 10;
/// A file of samples is closed once the sampler has been off for this long.
const IDLE_SAMPLES_NS: u64 = 60 * SECOND_NS;
/// A new file's tables, and its log's index.
const EMPTY_FILE_BYTES: u64 = 96 << 10;

/// An interval on its way to the disk.
pub struct Record {
    pub period: Period,
    /// Those that were open in it, as they stand at its end.
    pub incidents: Vec<Incident>,
    /// When it ended.
    pub monotonic_ns: u64,
    pub settings: config::History,
    /// The daemon is stopping.
    pub is_last: bool,
}

struct OpenFile {
    name: FileName,
    writer: FileWriter,
    until_ns: u64,
    next_id: u64,
    max_remembered_bytes: usize,
    /// The id of the first interval of the current block.
    block: u64,
    /// The block's, unless it has outgrown `max_sum_rows`.
    sum: Option<Total>,
    max_sum_rows: usize,
}

pub struct Store {
    path: PathBuf,
    // These two before the folder, whose lock must outlast them.
    samples: SampleStore,
    file: Option<OpenFile>,
    folder: Option<Folder>,
    thinner: Thinner,
    /// The wall clock less the monotonic one, and when that last jumped ahead.
    clock: Option<(i128, Option<u64>)>,
    /// The user has been told that `max_size` holds very little.
    was_cramped: bool,
}

impl Store {
    pub fn new(path: &Path) -> Self {
        Self {
            path: path.to_owned(),
            samples: SampleStore::new(path),
            file: None,
            folder: None,
            thinner: Thinner::default(),
            clock: None,
            was_cramped: false,
        }
    }

    /// Takes the folder, unless it has it already.
    pub fn open(&mut self) -> Result<&mut Folder> {
        if self.folder.as_ref().is_some_and(|folder| !folder.is_still_ours()) {
            (self.file, self.folder) = (None, None);
        }
        let folder = self.folder.take().map_or_else(|| Folder::open(&self.path), Ok)?;
        Ok(self.folder.insert(folder))
    }

    /// After an error, the next interval starts a new file.
    pub fn write(&mut self, record: Record) -> Result<()> {
        let (oldest_ns, file) = (self.oldest_ns(&record), self.file.take());
        let was_ours = self.folder.as_ref().is_some_and(Folder::is_still_ours);
        let Record { mut period, incidents, monotonic_ns, settings, is_last } = record;
        let max_bytes = settings.max_size.0;
        let mut thinner = std::mem::take(&mut self.thinner);
        self.open()?;
        let (folder, samples) =
            (self.folder.as_mut().context("there is no folder")?, &mut self.samples);

        let mut file = file.filter(|file| was_ours && file.takes(&period, &settings, folder));
        let begins_block = file.as_ref().is_none_or(|file| file.block == file.next_id);
        if begins_block {
            folder.review(file.as_ref().map(|file| file.name), 0)?;
        }
        period.commands.iter_mut().for_each(|row| columns::round(&mut row.totals));
        thinner.thin(&mut period, begins_block || is_last);

        // The interval and a sum may go to the log, and from there to the file.
        let log_bytes = database::log_bytes(max_bytes);
        let own_bytes = file.as_ref().map_or(EMPTY_FILE_BYTES, |file| folder.bytes_of(file.name));
        let new_bytes = most_bytes_of(&period) + INCIDENT_BYTES * incidents.len() as u64;
        let room = max_bytes.checked_sub(own_bytes + log_bytes + 2 * new_bytes + (32 << 10));
        // Trouble with the samples' folder is reported when they are written.
        let is_in_the_way = is_last || room.is_some_and(|room| room < samples.bytes());
        let idle_since_ns = period.span.until_ns.saturating_sub(IDLE_SAMPLES_NS);
        let _ = samples.close_if_idle(if is_in_the_way { u64::MAX } else { idle_since_ns });
        let free_bytes = room.map_or(u64::MAX, |room| room.saturating_sub(folder.bytes()));
        let _ = samples.shrink(oldest_ns, free_bytes, &settings);
        let room = room.and_then(|room| room.checked_sub(samples.bytes()));
        ensure!(
            room.is_some() && folder.evict(oldest_ns, room.unwrap_or(0))?,
            "an interval does not fit in {}, beside any files of a later release: raise max_size under [history]",
            settings.max_size
        );
        let is_cramped =
            folder.crowded_out_ns.take().is_some_and(|ns| ns + HOUR_NS > period.span.until_ns);
        if file.is_none() {
            let name = FileName::open(folder.next_number(), period.span.since_ns);
            let writer = FileWriter::create(&folder.path_of(name), &period, log_bytes)?;
            file = Some(OpenFile {
                name,
                writer,
                until_ns: 0,
                next_id: 1,
                max_remembered_bytes: 0,
                block: 1,
                sum: None,
                max_sum_rows: 0,
            });
        }
        if let Some(file) = &mut file {
            let ends_hour = period.span.until_ns / HOUR_NS != file.name.since_ns / HOUR_NS;
            file.append((&period, &incidents), monotonic_ns, is_last || ends_hour)?;
        }
        if is_last {
            file = None;
            folder.review(None, 0)?;
        }
        (self.file, self.thinner) = (file, thinner);
        if is_cramped && !std::mem::replace(&mut self.was_cramped, true) {
            let size = settings.max_size;
            tracing::warn!("{size} holds under an hour of history: raise max_size under [history]");
        }
        Ok(())
    }

    /// Older samples make room for them first, and only then do counters.
    pub fn write_samples(
        &mut self,
        new: &Samples,
        origin: Origin,
        settings: &config::History,
    ) -> Result<()> {
        self.open()?;
        let (folder, samples) =
            (self.folder.as_mut().context("there is no folder")?, &mut self.samples);
        let (max_bytes, new_bytes) = (settings.max_size.0, samples.prepare(new, settings)?);
        let own_bytes =
            self.file.as_ref().map_or(EMPTY_FILE_BYTES, |file| folder.bytes_of(file.name));
        let too_large = || {
            format!(
                "samples do not fit in half of {}: raise max_size under [history]",
                settings.max_size
            )
        };
        let new_bytes = new_bytes.with_context(too_large)?;
        let room = max_bytes.checked_sub(own_bytes + new_bytes).with_context(too_large)?;
        let free_bytes =
            room.saturating_sub(folder.bytes()).min((max_bytes / 2).saturating_sub(new_bytes));
        samples.shrink(0, free_bytes, settings)?;
        let room = room.checked_sub(samples.bytes()).with_context(too_large)?;
        ensure!(folder.evict(0, room)?, too_large());
        samples.write(new, origin, settings)
    }

    /// What ended before this is too old. A clock that has jumped ahead may be wrong, and gets an
    /// hour to come back before it costs any history.
    fn oldest_ns(&mut self, Record { period, monotonic_ns, settings, .. }: &Record) -> u64 {
        let offset = i128::from(period.span.until_ns) - i128::from(*monotonic_ns);
        let (before, jumped_ns) = self.clock.unwrap_or((offset, None));
        let jumped_ns =
            if offset - before > HOUR_NS.into() { Some(*monotonic_ns) } else { jumped_ns };
        self.clock = Some((offset, jumped_ns));
        let is_doubtful = jumped_ns.is_some_and(|at| *monotonic_ns < at + HOUR_NS);
        if is_doubtful { 0 } else { period.span.until_ns.saturating_sub(nanos(settings.max_age)) }
    }
}

/// An estimate from above, as if all its names were new.
fn most_bytes_of(period: &Period) -> u64 {
    let name_bytes = |names: &[&str]| names.iter().map(|name| name.len()).sum::<usize>();
    let commands = period.commands.iter().map(|row| {
        let labels = &row.labels;
        100 + name_bytes(&[&labels.service.service_name, &labels.cmd, &labels.subcmd])
            + labels.extra.values().map(|value| 32 + value.len()).sum::<usize>()
    });
    let kept = period.kept.exits.iter().chain(period.kept.running.iter().map(|(row, _)| row));
    let processes = kept.map(|row| 200 + 2 * row.args.len() + 300 * row.identity.fields.len());
    let values = period
        .fields
        .iter()
        .flat_map(|field| field.cpu_ns.values.iter().chain(&field.io_bytes.values));
    let rest = 100 * period.services.len() + 500 * period.kept.requests.len();
    commands
        .chain(processes)
        .chain(values.map(|it| 150 + it.value.len()))
        .fold(rest, |sum, it| sum + it) as u64
}

impl OpenFile {
    /// A file has no gap and no step of the clock. It is small beside the whole, so that removing
    /// it loses little.
    fn takes(&self, period: &Period, settings: &config::History, folder: &Folder) -> bool {
        let (since_ns, first_ns) = (period.span.since_ns, self.name.since_ns);
        since_ns == self.until_ns
            && since_ns / HOUR_NS == first_ns / HOUR_NS
            && since_ns - first_ns < nanos(settings.max_age) / 4
            && self.writer.remembered_bytes < self.max_remembered_bytes
            && folder.path_of(self.name).metadata().is_ok_and(|it| it.len() < settings.max_size.0 / 8 + (32 << 10))
            // A reader that stays can keep the log from being emptied.
            && folder.bytes_of(self.name) < settings.max_size.0 / 4 + EMPTY_FILE_BYTES
    }

    fn append(
        &mut self,
        (period, incidents): (&Period, &[Incident]),
        monotonic_ns: u64,
        ends_block: bool,
    ) -> Result<()> {
        let place = Place { id: self.next_id, block: self.block, is_sum: false, monotonic_ns };
        let begins_block = place.id == place.block;
        if begins_block {
            self.sum = Some(Total::default());
            self.max_sum_rows =
                period.commands.len() + period.services.len() + MAX_NEW_ROWS_IN_A_SUM;
        }
        self.sum.iter_mut().for_each(|sum| sum.add(period, begins_block));
        self.sum.take_if(|sum| sum.rows() > self.max_sum_rows);
        let intervals = place.id - place.block + 1;
        let ends_block = intervals == BLOCK_INTERVALS || ends_block && intervals > 2;
        let sum = self.sum.take_if(|_| ends_block).and_then(Total::finish);
        let sum_place = Place { id: place.id + 1, is_sum: true, ..place };
        let periods = [(place, period)].into_iter().chain(sum.iter().map(|sum| (sum_place, sum)));
        self.writer.commit(periods, incidents)?;
        if place.id == 1 {
            self.max_remembered_bytes = self.writer.remembered_bytes + MAX_NEW_REMEMBERED_BYTES;
        }
        self.next_id += 1 + u64::from(sum.is_some());
        self.block = if ends_block { self.next_id } else { self.block };
        self.until_ns = period.span.until_ns;
        Ok(())
    }
}
