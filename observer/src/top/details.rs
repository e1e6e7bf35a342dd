//! The tables behind a process and behind a value of a field.

use super::{
    drill::Drill,
    table::{Cell, Column, Row, Table},
};
use crate::{
    analysis::{Frame, services},
    model::{Name, ProcessRow},
    text,
};

/// A longer value goes on in the next line.
const VALUE_WIDTH: usize = 62;

pub fn process(chosen: &ProcessRow, frame: &Frame) -> Table {
    let mut listed = frame.exits.iter().chain(frame.running.iter().map(|running| &running.row));
    let row = listed.find(|row| row.process.key() == chosen.process.key()).unwrap_or(chosen);
    let (ProcessRow { process, identity, .. }, usage) = (row, &row.process.usage);
    let user = row.uid.map(|uid| {
        if row.user.is_empty() { uid.to_string() } else { format!("{} ({uid})", row.user) }
    });
    let started_ns =
        frame.unix_time_ns.saturating_sub(frame.time_ns.saturating_sub(process.start_ns));
    let mut facts = vec![
        ("command", Some(row.labels().command())),
        ("service", Some(services::full_name_of(&row.labels().service))),
        ("pid", Some(process.pid.to_string())),
        ("user", user),
        ("parent", Some(format!("{} ({})", row.parent_cmd, process.ppid))),
        ("request id", identity.request_id.as_ref().map(Name::to_string)),
    ];
    let values = identity.labels.extra.iter().chain(&identity.fields);
    facts.extend(values.map(|(name, value)| (&**name, Some(value.to_string()))));
    facts.extend([
        ("status", Some(process.exit.map_or("running".to_owned(), |exit| exit.describe()))),
        ("started", Some(text::times::full(started_ns))),
        ("lifetime", Some(text::duration(usage.real_ns))),
        ("CPU time", Some(text::duration(usage.cpu_ns()))),
        ("CPU wait", frame.waits.cpu.then(|| text::duration(usage.cpu_wait_ns))),
        ("I/O wait", frame.waits.io.then(|| text::duration(usage.io_wait_ns))),
        ("memory", Some(Cell::size(process.memory_bytes()).text)),
        ("block I/O", Some(Cell::size(usage.io_bytes()).text)),
    ]);
    let mut rows = Vec::new();
    for (name, value) in facts {
        let value: Vec<char> = text::printable(&value.unwrap_or_default()).chars().collect();
        for (at, piece) in value.chunks(VALUE_WIDTH).enumerate() {
            let line =
                text::fit(if at == 0 { name } else { "" }, 16) + " " + &String::from_iter(piece);
            rows.push(Row {
                cells: vec![Cell::name(line)],
                key: format!("{name} {at}"),
                ..Row::default()
            });
        }
    }
    Table { columns: vec![Column::names("PROCESS")], rows, ..Table::default() }
}

pub fn value(field: &Name, value: &Name, frame: &Frame) -> Table {
    let values = frame.fields.iter().filter(|it| it.name == *field).flat_map(|it| it.cpu_ns.rows());
    let rows = values.filter(|ranked| ranked.value == *value).flat_map(|ranked| {
        ranked.commands.iter().map(|command| {
            let names =
                [services::command_of(&command.labels), services::name_of(&command.labels.service)];
            let figures = [
                Cell::duration(command.weight),
                Cell::percent(command.weight as f64 / ranked.weight as f64),
            ];
            Row {
                key: names.join("\0"),
                cells: names.map(Cell::name).into_iter().chain(figures).collect(),
                drill: Some(Drill::Command(command.labels.clone())),
                ..Row::default()
            }
        })
    });
    let columns = vec![
        Column::names("COMMAND"),
        Column::names("SERVICE"),
        Column::figures("cpu", "CPU", 6, 9),
        Column::figures("cpu share", "SHARE%", 6, 8),
    ];
    let if_empty = "This value is not among the heaviest by CPU time now.";
    Table { columns, rows: rows.collect(), sorted_by: "cpu", inverted: false, if_empty }
}
