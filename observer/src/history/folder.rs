//! The writer's view of the folder: it holds the lock, closes files, sets damaged ones aside and
//! removes old ones.

use super::{
    columns::{APPLICATION_ID, FORMAT},
    database::open_to_write,
    file_name::FileName,
    queries::{Damage, is_damage},
};
use crate::{model::MILLISECOND_NS, source::read_up_to};
use anyhow::{Context, Result, bail};
use foldhash::HashMap;
use std::{
    fs::{self, DirBuilder, File, Permissions, TryLockError},
    io::{self, ErrorKind},
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
    time::Duration,
};

const FOLDER_MODE: u32 = 0o750;
/// The files that SQLite keeps beside a database.
const SUFFIXES: [&str; 4] = ["", "-wal", "-shm", "-journal"];
/// How much is searched for damage at the start, newest first. Each later review takes one more file.
const CHECKED_AT_START_BYTES: u64 = 16 << 20;
const READER_PATIENCE: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Default)]
struct Stored {
    bytes: u64,
    /// A later release wrote it, so it is never opened or removed.
    is_newer: bool,
    is_checked: bool,
}

pub struct Folder {
    path: PathBuf,
    lock: File,
    /// All but the one that is being written.
    files: HashMap<FileName, Stored>,
    /// The end of the latest file that was removed to make room.
    pub crowded_out_ns: Option<u64>,
}

impl Folder {
    pub fn open(path: &Path) -> Result<Self> {
        if !path.is_dir() {
            fs::create_dir_all(path.parent().unwrap_or(path))?;
            DirBuilder::new().mode(FOLDER_MODE).create(path)?;
            // Whatever the umask is.
            fs::set_permissions(path, Permissions::from_mode(FOLDER_MODE))?;
        }
        let mut options = File::options();
        options
            .write(true)
            .create(true)
            .mode(0o600)
            .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
        let lock = options.open(path.join("lock"))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => bail!("another observer records there"),
            locked => locked.map_err(io::Error::from)?,
        }
        let mut folder =
            Self { path: path.to_owned(), lock, files: HashMap::default(), crowded_out_ns: None };
        folder.review(None, CHECKED_AT_START_BYTES)?;
        Ok(folder)
    }

    /// False if the folder has been removed or replaced.
    pub fn is_still_ours(&self) -> bool {
        let identity = |file: io::Result<fs::Metadata>| file.ok().map(|it| (it.dev(), it.ino()));
        identity(self.lock.metadata()) == identity(fs::metadata(self.path.join("lock")))
    }

    pub fn path_of(&self, name: FileName) -> PathBuf {
        self.path.join(name.to_string())
    }

    fn parts_of(&self, name: FileName) -> [PathBuf; 4] {
        SUFFIXES.map(|suffix| self.path.join(format!("{name}{suffix}")))
    }

    /// With its log.
    pub fn bytes_of(&self, name: FileName) -> u64 {
        self.parts_of(name).iter().filter_map(|part| Some(part.metadata().ok()?.len())).sum()
    }

    /// Of all but the one that is being written.
    pub fn bytes(&self) -> u64 {
        self.files.values().map(|stored| stored.bytes).sum()
    }

    pub fn next_number(&self) -> u64 {
        self.files.keys().map(|name| name.number + 1).max().unwrap_or(1)
    }

    /// Lists the files anew, closes those that are open but for `in_use`, and searches at least one
    /// and about `check_bytes` of them for damage.
    pub fn review(&mut self, in_use: Option<FileName>, check_bytes: u64) -> Result<()> {
        let (known, mut checked_bytes) = (std::mem::take(&mut self.files), 0);
        for name in
            FileName::list(&self.path)?.into_iter().rev().filter(|name| Some(*name) != in_use)
        {
            let before = known.get(&name).copied().unwrap_or_default();
            let bytes = self.bytes_of(name);
            let mut stored =
                Stored { bytes, is_checked: before.is_checked && before.bytes == bytes, ..before };
            let mut result =
                if name.is_damaged { Ok(name) } else { self.read_header(name, &mut stored) };
            if stored.is_newer && !before.is_newer {
                tracing::warn!(
                    "a later release of observer wrote {}: it is left as it is, and counts towards max_size",
                    self.path_of(name).display()
                );
            }
            let is_due =
                name.until_ns.is_none() || !stored.is_checked && checked_bytes <= check_bytes;
            if result.is_ok() && !name.is_damaged && !stored.is_newer && is_due {
                (result, checked_bytes) = (self.close_and_check(name), checked_bytes + bytes);
                stored.is_checked = result.is_ok();
            }
            let name = match result {
                Ok(name) => name,
                Err(error) if is_damage(&error) => self.set_aside(name, &error)?,
                // It is in use, or the disk is full. A reader can still open it.
                Err(_) => name,
            };
            if self.path_of(name).exists() {
                self.files.insert(name, Stored { bytes: self.bytes_of(name), ..stored });
            }
        }
        Ok(())
    }

    /// Without SQLite, which would touch a file that a later release left open.
    fn read_header(&self, name: FileName, stored: &mut Stored) -> Result<FileName> {
        let header = read_up_to(&self.path_of(name), 72)?;
        let word = |at: usize| {
            header.get(at..).and_then(|it| it.first_chunk()).map(|it| u32::from_be_bytes(*it))
        };
        if !header.starts_with(b"SQLite format 3\0") || word(68) != Some(APPLICATION_ID) {
            bail!(Damage("it does not start as a file of history does".into()));
        }
        stored.is_newer = word(60) > Some(FORMAT);
        Ok(name)
    }

    /// Returns its new name. One with nothing in it is removed.
    fn close_and_check(&self, name: FileName) -> Result<FileName> {
        let db = open_to_write(&self.path_of(name))?;
        db.busy_timeout(READER_PATIENCE)?;
        db.execute_batch("PRAGMA cache_size = -256")?;
        let verdict: String = db.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
        if verdict != "ok" {
            bail!(Damage(verdict.replace('\n', " ")));
        } else if name.until_ns.is_some() {
            return Ok(name);
        }
        let until_ms: Option<u64> =
            db.query_row("SELECT max(until_ms) FROM periods", [], |row| row.get(0))?;
        // A reader that may not write cannot open a file in WAL mode that has no log.
        let mode: String = db.query_row("PRAGMA journal_mode = DELETE", [], |row| row.get(0))?;
        anyhow::ensure!(mode == "delete", "it is in use");
        drop(db);
        let Some(until_ms) = until_ms else { return self.remove(name).map(|()| name) };
        let closed = name.closed_at(until_ms.saturating_mul(MILLISECOND_NS));
        fs::rename(self.path_of(name), self.path_of(closed))?;
        Ok(closed)
    }

    fn set_aside(&self, name: FileName, why: &anyhow::Error) -> Result<FileName> {
        let aside = FileName { is_damaged: true, ..name };
        for (from, to) in self.parts_of(name).into_iter().zip(self.parts_of(aside)) {
            allow_missing(fs::rename(from, to)).with_context(|| format!("setting {name} aside"))?;
        }
        tracing::warn!(
            "{} is damaged ({why}): it is set aside as {aside}, and shows as a gap",
            self.path_of(name).display()
        );
        Ok(aside)
    }

    fn remove(&self, name: FileName) -> Result<()> {
        let remove = |part| allow_missing(fs::remove_file(part));
        self.parts_of(name)
            .into_iter()
            .rev()
            .try_for_each(remove)
            .with_context(|| format!("removing {name}"))
    }

    /// Removes the files that ended before `oldest_ns`, and then the earliest, until the rest take
    /// no more than `max_bytes`. Says whether they do.
    pub fn evict(&mut self, oldest_ns: u64, max_bytes: u64) -> Result<bool> {
        let mut bytes = self.bytes();
        let mut ours: Vec<_> = self
            .files
            .iter()
            .filter(|(_, it)| !it.is_newer)
            .map(|(name, it)| (*name, it.bytes))
            .collect();
        ours.sort_unstable();
        // If removing all of them would not make room, that is no reason to remove any.
        let can_fit = bytes - ours.iter().map(|(_, bytes)| bytes).sum::<u64>() <= max_bytes;
        for (name, own_bytes) in ours {
            let until_ns = name.until_ns.unwrap_or(name.since_ns);
            if until_ns < oldest_ns || can_fit && bytes > max_bytes {
                self.crowded_out_ns = Some(until_ns).filter(|ns| *ns >= oldest_ns);
                self.remove(name)?;
                self.files.remove(&name);
                bytes -= own_bytes;
            }
        }
        Ok(can_fit)
    }
}

fn allow_missing(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
