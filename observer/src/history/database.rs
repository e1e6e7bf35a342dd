//! Makes a file of history, and writes rows to it.

use super::columns::{self, APPLICATION_ID, Column, FORMAT, MICROSECOND_NS, scaled};
use crate::model::{Host, Pressure, Totals};
use anyhow::Result;
use rusqlite::{Connection, OpenFlags, params_from_iter, types::Value};
use serde::Serialize;
use std::{
    fs::{self, File, Permissions},
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::Path,
};

/// Small, because each commit writes the last page of every table.
const PAGE_BYTES: u64 = 2048;
const FILE_MODE: u32 = 0o640;
/// The file while it gets its tables. A crash then leaves nothing that a reader would open.
const UNFINISHED: &str = "unfinished";

/// The host that a file is of, and whether `--cgroup` limited the view.
pub type Origin<'a> = (&'a Host, bool);

/// A write-ahead log is emptied whenever it reaches this.
pub fn log_bytes(max_history_bytes: u64) -> u64 {
    (max_history_bytes / 16).min(256 << 10)
}

/// `schema` must have the table `recording`.
pub fn create(
    path: &Path,
    schema: &str,
    (host, scoped): Origin,
    log_bytes: u64,
) -> Result<Connection> {
    let unfinished = path.with_file_name(UNFINISHED);
    let _ = fs::remove_file(&unfinished);
    let file = File::options().write(true).create_new(true).mode(FILE_MODE).open(&unfinished)?;
    // Whatever the umask is. SQLite gives the log the same mode.
    file.set_permissions(Permissions::from_mode(FILE_MODE))?;
    let db = open_to_write(&unfinished)?;
    db.execute_batch(&format!(
        "PRAGMA page_size = {PAGE_BYTES}; PRAGMA journal_mode = OFF; BEGIN;
        PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT}; {schema}"
    ))?;
    let recording = (&*host.name, &*host.boot_id, scoped, env!("CARGO_PKG_VERSION"));
    db.execute("INSERT INTO recording VALUES (?, ?, ?, ?)", recording)?;
    db.execute_batch("COMMIT")?;
    drop((db, file));
    fs::rename(&unfinished, path)?;

    let db = open_to_write(path)?;
    db.execute_batch(&format!(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA cache_size = -256;
        PRAGMA wal_autocheckpoint = {}; PRAGMA journal_size_limit = {log_bytes};",
        log_bytes / PAGE_BYTES
    ))?;
    Ok(db)
}

/// It does not make the file.
pub fn open_to_write(path: &Path) -> rusqlite::Result<Connection> {
    Connection::open_with_flags(
        path,
        OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX,
    )
}

/// It replaces any row with the same key.
pub fn insert(db: &Connection, table: &str, Row(values): Row) -> Result<()> {
    let sql = format!("REPLACE INTO {table} VALUES (?{})", ",?".repeat(values.len() - 1));
    db.prepare_cached(&sql)?.execute(params_from_iter(values))?;
    Ok(())
}

/// The values of a row, in the order of its table's columns.
#[derive(Default)]
pub struct Row(Vec<Value>);

impl Row {
    pub fn with(mut self, value: impl Into<Value>) -> Self {
        self.0.push(value.into());
        self
    }

    pub fn scaled(self, amount: impl Into<Option<u64>>, unit: u64) -> Self {
        self.with(
            amount.into().map(|amount| i64::try_from(scaled(amount, unit)).unwrap_or(i64::MAX)),
        )
    }

    pub fn count(self, count: impl Into<Option<u64>>) -> Self {
        self.scaled(count, 1)
    }

    pub fn micros(self, ns: impl Into<Option<u64>>) -> Self {
        self.scaled(ns, MICROSECOND_NS)
    }

    pub fn thousandths(self, number: Option<f64>) -> Self {
        self.with(number.map(|number| (number * 1000.0).round() as i64))
    }

    pub fn text<'a>(self, text: impl Into<Option<&'a str>>) -> Self {
        self.with(text.into().map(str::to_owned))
    }

    pub fn counters<'a>(
        self,
        mut totals: Totals,
        columns: impl IntoIterator<Item = &'a Column>,
    ) -> Self {
        columns
            .into_iter()
            .fold(self, |row, Column(field, unit)| row.scaled(*field(&mut totals), *unit))
    }

    pub fn pressure(self, mut pressure: Pressure) -> Self {
        columns::pressure_lines(&mut pressure).into_iter().fold(self, |row, us| row.count(*us))
    }

    pub fn is_all_zeros(&self) -> bool {
        self.0[1..].iter().all(|value| matches!(value, Value::Null | Value::Integer(0)))
    }
}

/// As JSON; `None` if it is empty.
pub fn json(value: &impl Serialize) -> Option<String> {
    serde_json::to_string(value).ok().filter(|json| json.len() > 2)
}
