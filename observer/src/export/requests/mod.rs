//! The request log: one line for what each request cost, however many processes it took.

mod line;
mod sink;

pub use line::object;
pub use sink::Output;

use crate::{
    config::{self, Config},
    model::{Health, Name, RequestRecord, RequestRow, Waits},
    source::clock,
};
use anyhow::Result;
use sink::Sink;

#[derive(Default)]
pub struct RequestLog {
    settings: config::Requests,
    /// The names of the labels and fields, each of which is a key of every line.
    keys: Vec<Name>,
    sink: Sink,
    /// The config has `[requests]`.
    is_on: bool,
    /// It has had that at some time, so the counters are to be shown.
    was_on: bool,
}

impl RequestLog {
    pub fn open(config: &Config) -> Result<Self> {
        let mut log = Self::default();
        if let Some(settings) = &config.requests {
            log.switch_to(config, Output::open(&settings.output))?;
        }
        Ok(log)
    }

    /// `output` is that of `config`, opened afresh for log rotation.
    pub fn switch_to(&mut self, config: &Config, output: Result<Output>) -> Result<()> {
        match output {
            Err(error) if self.is_on => tracing::error!("keeping the old request log: {error:#}"),
            output => self.sink.switch_to(output?)?,
        }
        (self.is_on, self.was_on) = (true, true);
        self.keys = [config.label_names(), config.field_names()].concat();
        self.settings = config.requests.clone().unwrap_or_default();
        Ok(())
    }

    /// The lines that are waiting are still written.
    pub fn close(&mut self) {
        self.sink.close();
        self.is_on = false;
    }

    /// Never blocks: a line that finds the queue full is dropped, and counted.
    pub fn write(&self, record: &RequestRecord, waits: Waits) {
        let layout = line::Layout { format: self.settings.format, keys: &self.keys, waits };
        self.sink.send(match record {
            RequestRecord::One(row) => line::request(
                layout,
                &RequestRow { time_ns: clock::unix_ns(row.time_ns), ..row.clone() },
            ),
            RequestRecord::LeftOut { time_ns, requests, cost } => {
                line::summary(layout, clock::unix_ns(*time_ns), *requests, cost)
            }
        });
    }

    pub fn add_health(&self, closed_early: u64, health: &mut Health) {
        if self.was_on {
            health.losses.insert("request_line_dropped".into(), self.sink.dropped());
            health.losses.insert("request_closed_early".into(), closed_early);
        }
        if self.is_on {
            health.collectors.insert("request_log".into(), self.sink.works());
        }
    }
}
