//! A file's name says which time it covers, so that a reader need open only those that it wants.

use crate::model::{SECOND_NS, Span};
use jiff::{Timestamp, civil::DateTime, tz::Offset};
use std::{fmt, fs, io, path::Path};

const TIME_FORMAT: &str = "%Y%m%dT%H%M%SZ";

/// `000042_20261226T030000Z_20261226T040000Z.db`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileName {
    /// Files are in this order, whatever the clock has done.
    pub number: u64,
    pub since_ns: u64,
    /// `None` while it is being written, and after a crash.
    pub until_ns: Option<u64>,
    /// It has been set aside, with `.damaged` after its name.
    pub is_damaged: bool,
}

impl FileName {
    pub fn parse(name: &str) -> Option<Self> {
        let (name, is_damaged) =
            name.strip_suffix(".damaged").map_or((name, false), |it| (it, true));
        let time = |text| {
            let time =
                Offset::UTC.to_timestamp(DateTime::strptime(TIME_FORMAT, text).ok()?).ok()?;
            u64::try_from(time.as_nanosecond()).ok()
        };
        let (number, since_ns, until_ns) =
            match name.strip_suffix(".db")?.split('_').collect::<Vec<_>>()[..] {
                [number, since] => (number, time(since)?, None),
                [number, since, until] => (number, time(since)?, Some(time(until)?)),
                _ => return None,
            };
        let parsed = Self {
            number: number.parse::<u32>().ok()?.into(),
            since_ns,
            until_ns,
            is_damaged: false,
        };
        (parsed.to_string() == name).then_some(Self { is_damaged, ..parsed })
    }

    /// Names have whole seconds, and cover all that is in the file.
    pub fn open(number: u64, since_ns: u64) -> Self {
        Self {
            number,
            since_ns: since_ns - since_ns % SECOND_NS,
            until_ns: None,
            is_damaged: false,
        }
    }

    pub fn closed_at(self, until_ns: u64) -> Self {
        Self { until_ns: Some(until_ns.div_ceil(SECOND_NS).saturating_mul(SECOND_NS)), ..self }
    }

    pub fn span(self) -> Option<Span> {
        Some(Span { since_ns: self.since_ns, until_ns: self.until_ns? })
    }

    /// Those in `folder`, in order. Anything else there is not ours.
    pub fn list(folder: &Path) -> io::Result<Vec<Self>> {
        let mut names = Vec::new();
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let is_file = || entry.file_type().is_ok_and(|kind| kind.is_file());
            names.extend(entry.file_name().to_str().and_then(Self::parse).filter(|_| is_file()));
        }
        names.sort_unstable();
        Ok(names)
    }
}

impl fmt::Display for FileName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:06}", self.number)?;
        for time_ns in [self.since_ns].into_iter().chain(self.until_ns) {
            let time = Timestamp::from_nanosecond(time_ns.into()).map_err(|_| fmt::Error)?;
            write!(f, "_{}", time.strftime(TIME_FORMAT))?;
        }
        f.write_str(if self.is_damaged { ".db.damaged" } else { ".db" })
    }
}
