//! Opens and queries a file, which may come from anywhere and hold anything.

use super::columns::{self, APPLICATION_ID, Column, FORMAT, ROW_BITS};
use crate::{
    model::{Labels, MILLISECOND_NS, Name, Pressure, Service, Totals},
    text,
};
use anyhow::{Result, bail};
use rusqlite::{
    Connection, ErrorCode, OpenFlags, config::DbConfig, limits::Limit, types::ValueRef,
};
use serde::de::DeserializeOwned;
use std::{
    fmt,
    ops::RangeInclusive,
    os::unix::ffi::OsStrExt,
    path::Path,
    time::{Duration, Instant},
};

const MAX_VALUE_BYTES: i32 = 1 << 20;
/// No query of a sound file gives more.
const MAX_ROWS: usize = 1 << ROW_BITS;
/// Nor do all of them together take this long.
const MAX_TIME: Duration = Duration::from_secs(60);

/// A file is not what history writes.
#[derive(Debug)]
pub struct Damage(pub String);

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Damage {}

/// As opposed to a lack of rights, room or time.
pub fn is_damage(error: &anyhow::Error) -> bool {
    let code = error.downcast_ref::<rusqlite::Error>().and_then(rusqlite::Error::sqlite_error_code);
    error.is::<Damage>()
        || matches!(code, Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
}

/// Takes the values of a row from left to right. One of the wrong type reads as NULL.
pub struct Cells<'a> {
    row: &'a rusqlite::Row<'a>,
    at: usize,
}

impl<'a> Cells<'a> {
    fn next(&mut self) -> ValueRef<'a> {
        self.at += 1;
        self.row.get_ref(self.at - 1).unwrap_or(ValueRef::Null)
    }

    pub fn skip(&mut self, count: usize) {
        self.at += count;
    }

    pub fn optional(&mut self, unit: u64) -> Option<u64> {
        Some(u64::try_from(self.next().as_i64().ok()?).ok()?.saturating_mul(unit))
    }

    pub fn scaled(&mut self, unit: u64) -> u64 {
        self.optional(unit).unwrap_or(0)
    }

    pub fn count(&mut self) -> u64 {
        self.scaled(1)
    }

    pub fn flag(&mut self) -> bool {
        self.count() != 0
    }

    pub fn thousandths(&mut self) -> Option<f64> {
        self.optional(1).map(|thousandths| thousandths as f64 / 1000.0)
    }

    pub fn text(&mut self) -> Option<&'a str> {
        self.next().as_str().ok()
    }

    pub fn name(&mut self) -> Name {
        text::name(self.text().unwrap_or_default())
    }

    pub fn json<T: DeserializeOwned + Default>(&mut self) -> T {
        self.text().and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }

    pub fn counters<'c>(
        &mut self,
        totals: &mut Totals,
        columns: impl IntoIterator<Item = &'c Column>,
    ) {
        columns.into_iter().for_each(|Column(field, unit)| *field(totals) = self.scaled(*unit));
    }

    /// The columns of `label_sets` from `service_name` to `labels`.
    pub fn labels(&mut self) -> Labels {
        let service = Service {
            service_name: self.name(),
            k8s_namespace: self.name(),
            k8s_container: self.name(),
        };
        Labels { service, cmd: self.name(), subcmd: self.name(), extra: self.json() }
    }

    pub fn pressure(&mut self) -> Pressure {
        let mut pressure = Pressure::default();
        columns::pressure_lines(&mut pressure).into_iter().for_each(|us| *us = self.optional(1));
        pressure
    }
}

/// The keys of all rows of some periods, as a condition.
pub fn keys_of(ids: &RangeInclusive<u64>) -> String {
    let first_key = |id: u64| id.min(1 << 40) << ROW_BITS;
    format!(
        "key >= {} AND key < {}",
        first_key(*ids.start()),
        first_key(ids.end().saturating_add(1))
    )
}

pub fn connect(path: &Path, deadline: Option<Instant>) -> Result<Connection> {
    // Its error says more than SQLite's does.
    path.metadata()?;
    // With no log, nothing writes to it. SQLite would make one for a file in WAL mode, or fail to.
    let has_log = path.with_extension("db-wal").exists();
    let escaped: String =
        path.as_os_str().as_bytes().iter().map(|byte| format!("%{byte:02x}")).collect();
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY
        | OpenFlags::SQLITE_OPEN_URI
        | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let db = Connection::open_with_flags(
        format!("file:{escaped}?immutable={}", u8::from(!has_log)),
        flags,
    )?;
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_TRUSTED_SCHEMA, false)?;
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_VIEW, false)?;
    db.set_limit(Limit::SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)?;
    let deadline = deadline.unwrap_or_else(|| Instant::now() + MAX_TIME);
    db.progress_handler(50_000, Some(move || Instant::now() > deadline));
    db.execute_batch("PRAGMA temp_store = MEMORY; PRAGMA cache_size = -512; BEGIN")?;

    let pragma = |name| db.pragma_query_value(None, name, |row| row.get::<_, i64>(0));
    let format = pragma("user_version")?;
    if pragma("application_id")? != i64::from(APPLICATION_ID) {
        bail!(Damage("it is not a file of history".into()));
    } else if format > FORMAT.into() {
        bail!(
            "a later release wrote it, in format {format}, and this one reads up to {FORMAT}: upgrade observer"
        );
    }
    Ok(db)
}

/// When the last period of a file ended. `None` if it has none.
pub fn end_of(path: &Path, deadline: Option<Instant>) -> Result<Option<u64>> {
    let last = "SELECT until_ms FROM periods ORDER BY id DESC LIMIT 1";
    Ok(select(&connect(path, deadline)?, last, |cells| cells.scaled(MILLISECOND_NS))?.pop())
}

pub fn select<T>(
    db: &Connection,
    sql: &str,
    mut read: impl FnMut(&mut Cells) -> T,
) -> Result<Vec<T>> {
    let (mut statement, mut all) = (db.prepare(sql)?, Vec::new());
    let mut rows = statement.query([])?;
    while let Some(row) = rows.next()? {
        if all.len() == MAX_ROWS {
            bail!(Damage("it has too many rows".into()));
        }
        all.push(read(&mut Cells { row, at: 0 }));
    }
    Ok(all)
}
