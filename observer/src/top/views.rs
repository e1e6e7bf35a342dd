//! The table of each view.

use super::{
    details,
    drill::Drill,
    incidents,
    table::{Cell, Column, Row, Table},
    usage::{self, Sum},
    waiting,
};
use crate::{
    analysis::{
        frame::{Command, Frame},
        services::{self, command_of, name_of as service_of},
    },
    model::{Incident, Labels, Name, ProcessRow, Ranking, Service, shown_value},
    text,
};
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum View {
    #[default]
    Services,
    Commands,
    Exits,
    Pressure,
    Fields,
    Waiting,
    Incidents,
}

impl View {
    pub const ALL: [Self; 7] = [
        Self::Services,
        Self::Commands,
        Self::Exits,
        Self::Pressure,
        Self::Fields,
        Self::Waiting,
        Self::Incidents,
    ];
}

/// Figures are rates for the interval, or with `totals`, sums since the observer started.
pub struct Views<'a> {
    pub frame: &'a Frame,
    pub totals: bool,
    /// `None` where there is no history to ask.
    pub incidents: Option<&'a [Incident]>,
}

impl Views<'_> {
    pub fn table(&self, view: View, drill: Option<&Drill>) -> Table {
        let mut table = match (drill, view) {
            (Some(Drill::Service(service)), _) => self.commands(Some(service)),
            (Some(Drill::Command(labels)), _) => self.processes(labels),
            (Some(Drill::Process(row)), _) => details::process(row, self.frame),
            (Some(Drill::Value { field, value }), _) => details::value(field, value, self.frame),
            (Some(Drill::Time(_)), _) | (None, View::Incidents) => incidents::table(self.incidents),
            (None, View::Services) => self.services(),
            (None, View::Commands) => self.commands(None),
            (None, View::Exits) => self.exits(),
            (None, View::Pressure) => self.pressure(),
            (None, View::Fields) => self.fields(),
            (None, View::Waiting) => waiting::table(self.frame, self.totals),
        };
        for (id, is_known) in [("wait", self.frame.waits.cpu), ("io wait", self.frame.waits.io)] {
            if !is_known {
                table.remove_column(id);
            }
        }
        table
    }

    fn usage_table(&self, names: [&'static str; 2], rows: Vec<Row>) -> Table {
        let figures = usage::columns(self.totals);
        let columns = names.map(Column::names).into_iter().chain(figures).collect();
        Table {
            columns,
            rows,
            sorted_by: "cpu",
            inverted: false,
            if_empty: if self.frame.past.is_some() {
                "No process ran in this interval."
            } else {
                "No process has run yet."
            },
        }
    }

    fn usage_row(&self, names: [String; 2], key: String, sum: &Sum, drill: Drill) -> Row {
        let usage = if self.totals { &sum.since_start } else { &sum.interval };
        let figures = usage::cells(sum, (!self.totals).then_some(self.frame));
        let cells = names.map(Cell::name).into_iter().chain(figures).collect();
        Row { cells, key, drill: Some(drill), failed: false, faint: usage.cpu_ns() == 0 }
    }

    fn services(&self) -> Table {
        let cpu_ns = |command: &Command| {
            (
                if self.totals { 0 } else { command.row.totals.cpu_ns() },
                command.since_start.cpu_ns(),
            )
        };
        let mut services = BTreeMap::<String, (Sum, &Command)>::new();
        for command in &self.frame.commands {
            let (sum, heaviest) = services
                .entry(service_of(&command.row.labels.service))
                .or_insert((Sum::default(), command));
            sum.add(command);
            *heaviest = std::cmp::max_by_key(*heaviest, command, |command| cpu_ns(command));
        }
        let rows = services.into_iter().map(|(name, (sum, heaviest))| {
            self.usage_row(
                [name.clone(), heaviest.row.labels.command()],
                name.clone(),
                &sum,
                Drill::Service(name),
            )
        });
        self.usage_table(["SERVICE", "TOP COMMAND"], rows.collect())
    }

    fn commands(&self, of_service: Option<&String>) -> Table {
        let rows = self.frame.commands.iter().filter_map(|command| {
            let (labels, mut sum) = (&command.row.labels, Sum::default());
            let names = [command_of(labels), service_of(&labels.service)];
            sum.add(command);
            let mut owners = command.row.runs_in.iter().map(|owner| {
                service_of(&Service { service_name: owner.clone(), ..labels.service.clone() })
            });
            of_service
                .is_none_or(|wanted| *wanted == names[1] || owners.any(|it| it == *wanted))
                .then(|| {
                    let key = names.join("\0");
                    self.usage_row(names, key, &sum, Drill::Command(labels.clone()))
                })
        });
        self.usage_table(["COMMAND", "SERVICE"], rows.collect())
    }

    /// `cpu_ns` is what it used in the interval.
    fn process_row(&self, row: &ProcessRow, cpu_ns: u64) -> Row {
        let (labels, process) = (row.labels(), &row.process);
        let status = process.exit.map_or("running".to_owned(), |exit| exit.describe());
        let age_ns = process.exit.map_or(0, |exit| self.frame.time_ns.saturating_sub(exit.time_ns));
        let failed = process.exit.is_some_and(|exit| exit.failed());
        let cells = vec![
            Cell::name(command_of(labels)),
            Cell::name(service_of(&labels.service)),
            Cell::figure(process.pid.into(), |pid| pid.to_string()),
            Cell {
                text: format!("{}{status}", if failed { "✗ " } else { "" }),
                value: Some(f64::from(failed)),
            },
            Cell::percent(self.frame.per_second(cpu_ns) / 1e9),
            Cell::duration(process.usage.cpu_ns()),
            Cell::duration(process.usage.cpu_wait_ns),
            Cell::duration(process.usage.io_wait_ns),
            Cell::duration(process.usage.real_ns),
            Cell::size(process.memory_bytes()),
            Cell::size(process.usage.io_bytes()),
            Cell { value: Some(-(age_ns as f64)), ..Cell::duration(age_ns) },
        ];
        Row {
            cells,
            key: format!("{} {}", process.pid, process.start_ns),
            drill: Some(Drill::Process(row.clone().into())),
            failed,
            ..Row::default()
        }
    }

    fn process_table(rows: Vec<Row>, sorted_by: &'static str, if_empty: &'static str) -> Table {
        let columns = vec![
            Column::names("COMMAND"),
            Column::names("SERVICE"),
            Column::figures("pid", "PID", 7, 8),
            Column::figures("status", "STATUS", 10, 9),
            Column::figures("cpu", "CPU%", 5, 0),
            Column::figures("time", "TIME", 6, 7),
            Column::figures("wait", "WAIT", 6, 6),
            Column::figures("io wait", "IOWAIT", 6, 3),
            Column::figures("life", "LIFE", 6, 5),
            Column::figures("memory", "MEM", 5, 4),
            Column::figures("io", "IO", 5, 1),
            Column::figures("age", "AGO", 6, 2),
        ];
        Table { columns, rows, sorted_by, inverted: false, if_empty }
    }

    /// A finished process's CPU time, if it ended in the interval.
    fn ended_row(&self, row: &ProcessRow) -> Row {
        let began_ns = self.frame.time_ns.saturating_sub(self.frame.elapsed_ns);
        let cpu_ns = if row.process.start_ns >= began_ns { row.process.usage.cpu_ns() } else { 0 };
        self.process_row(row, cpu_ns)
    }

    fn processes(&self, labels: &Labels) -> Table {
        let running = self.frame.running.iter().filter(|running| **running.row.labels() == *labels);
        let running =
            running.map(|running| self.process_row(&running.row, running.interval.cpu_ns()));
        let ended = self.frame.exits.iter().rev().filter(|row| **row.labels() == *labels);
        let rows =
            running.chain(ended.map(|row| Row { faint: true, ..self.ended_row(row) })).collect();
        Self::process_table(rows, "cpu", "None is running, and none is among the latest exits.")
    }

    fn exits(&self) -> Table {
        let rows = self.frame.exits.iter().map(|row| self.ended_row(row)).collect();
        Self::process_table(rows, "age", "No process has finished yet.")
    }

    fn pressure(&self) -> Table {
        // A title for each line of each resource; irq has only the second.
        const FIGURES: [(&str, [&str; 2], usize, usize); 7] = [
            ("cpu", ["CPU%", "CPU"], 0, 0),
            ("cpu full", ["FULL%", "FULL"], 0, 1),
            ("memory", ["MEM%", "MEM"], 1, 0),
            ("memory full", ["FULL%", "FULL"], 1, 1),
            ("io", ["IO%", "IO"], 2, 0),
            ("io full", ["FULL%", "FULL"], 2, 1),
            ("irq", ["IRQ%", "IRQ"], 3, 1),
        ];
        let sums = services::sums(self.frame);
        let rows = self.frame.pressure.iter().map(|row| {
            let name = services::linked_name_of(&row.service, &sums[&row.service].hosts);
            let figures = FIGURES.map(|(.., resource, line)| {
                let stall = row.since_start[resource];
                let total_us = [stall.waiting_us, stall.stalled_us][line].unwrap_or(0);
                if self.totals {
                    Cell::duration(total_us.saturating_mul(1000))
                } else {
                    Cell::percent(row.shares[resource][line].unwrap_or(0.0))
                }
            });
            let cells = [Cell::name(&name), Cell::figure(row.cgroups as f64, text::count)];
            let drill = Some(Drill::Service(service_of(&row.service)));
            Row {
                cells: cells.into_iter().chain(figures).collect(),
                key: services::full_name_of(&row.service),
                drill,
                ..Row::default()
            }
        });
        let figures = FIGURES.map(|(id, titles, _, line)| {
            Column::figures(id, titles[usize::from(self.totals)], 6, 2 - line as u8)
        });
        let columns = [Column::names("SERVICE"), Column::figures("cgroups", "CGROUPS", 7, 0)];
        let if_empty =
            "No service has pressure figures. They need cgroup v2 and a kernel booted with psi=1.";
        Table {
            columns: columns.into_iter().chain(figures).collect(),
            rows: rows.collect(),
            sorted_by: "cpu",
            inverted: false,
            if_empty,
        }
    }

    fn fields(&self) -> Table {
        let mut rows = Vec::new();
        for field in &self.frame.fields {
            let mut weights = BTreeMap::<&Name, [u64; 2]>::new();
            for (at, ranking) in [&field.cpu_ns, &field.io_bytes].into_iter().enumerate() {
                ranking.rows().for_each(|ranked| {
                    weights.entry(&ranked.value).or_default()[at] = ranked.weight
                });
            }
            let share = |weight: u64, ranking: &Ranking| {
                Cell::percent(weight as f64 / ranking.whole() as f64)
            };
            rows.extend(weights.into_iter().map(|(value, [cpu_ns, io_bytes])| {
                let cells = vec![
                    Cell::name(shown_value(value)),
                    Cell::name(&*field.name),
                    Cell::duration(cpu_ns),
                    share(cpu_ns, &field.cpu_ns),
                    Cell::duration(field.cpu_ns.max_error),
                    Cell::size(io_bytes),
                    share(io_bytes, &field.io_bytes),
                    Cell::duration(field.window_ns),
                ];
                let drill = Some(Drill::Value { field: field.name.clone(), value: value.clone() });
                Row { cells, key: format!("{} {value}", field.name), drill, ..Row::default() }
            }));
        }
        let columns = vec![
            Column::names("VALUE"),
            Column { width: 0, priority: 4, ..Column::names("FIELD") },
            Column::figures("cpu", "CPU", 6, 9),
            Column::figures("cpu share", "SHARE%", 6, 8),
            Column::figures("error", "ERROR", 6, 1),
            Column::figures("io", "IO", 5, 7),
            Column::figures("io share", "SHARE%", 6, 2),
            Column::figures("window", "OVER", 6, 0),
        ];
        let if_empty = match self.frame.fields.is_empty() {
            true => "No fields. Add a [[field]] to the config, with serve = true for --connect.",
            false => {
                "No process with a value has run in this time. `observer explain` tries a field."
            }
        };
        Table { columns, rows, sorted_by: "cpu", inverted: false, if_empty }
    }
}
