//! Ends an interval at each tick, completes it and passes it to the writer.

use super::{store::Record, watch::Watch, writer::Writer};
use crate::{
    engine::{Handle, Interval},
    model::{
        HostCpu, MILLISECOND_NS, Name, Period, Pressure, Quotas, SECOND_NS, Service, ServiceRow,
        Span, add_rise, nanos,
    },
    source::{cgroups::CgroupReport, clock, procfs},
};
use anyhow::Result;
use std::{
    collections::BTreeMap,
    sync::mpsc::{self, Receiver, RecvTimeoutError, Sender},
    thread::{self, JoinHandle},
    time::Duration,
};

/// An interval that ends this soon after its tick is dated at the tick. A window that ends at 03:00
/// then shares no interval with one that starts there.
const ON_TIME_NS: u64 = 50 * MILLISECOND_NS;
/// If the two clocks drift apart by more than this in one interval, the wall clock has been set.
const STEP_NS: u64 = SECOND_NS / 2;

pub struct Recorder {
    last: Sender<Option<Interval>>,
    thread: JoinHandle<()>,
}

impl Recorder {
    /// With no `watch`, it looks for no incidents.
    pub fn start(engine: &Handle, writer: Writer, watch: Option<Watch>) -> Result<Self> {
        let (engine, (last, stop)) = (engine.clone(), mpsc::channel());
        let thread = thread::Builder::new().name("recorder".into());
        Ok(Self { last, thread: thread.spawn(move || work(&engine, writer, watch, &stop))? })
    }

    /// `last` is what the engine gave as it stopped.
    pub fn finish(self, last: Option<Interval>) {
        let _ = self.last.send(last);
        let _ = self.thread.join();
    }
}

fn work(
    engine: &Handle,
    writer: Writer,
    mut watch: Option<Watch>,
    stop: &Receiver<Option<Interval>>,
) {
    let (mut before, mut ticked_ns) = (Baseline::at_start(engine), clock::now_ns());
    loop {
        // Ticks fall on round times, and never so soon that an interval says nothing.
        let (length_ns, began_ns) = (nanos(engine.config().history.interval), clock::now_ns());
        let (now_ns, least_ns) =
            (clock::unix_ns(began_ns), (ticked_ns + length_ns / 10).saturating_sub(began_ns));
        let tick_ns = (now_ns + least_ns.max(1)).next_multiple_of(length_ns);
        let second_ns =
            watch.as_ref().map(|_| (now_ns + SECOND_NS / 10).next_multiple_of(SECOND_NS));
        let wake_ns = second_ns.map_or(tick_ns, |second_ns| second_ns.min(tick_ns));
        let (interval, is_last) = match stop.recv_timeout(Duration::from_nanos(wake_ns - now_ns)) {
            Err(RecvTimeoutError::Timeout) => {
                watch.iter_mut().for_each(Watch::look);
                if clock::now_ns() - began_ns >= tick_ns - now_ns {
                    ticked_ns = clock::now_ns();
                } else if !watch.as_mut().is_some_and(Watch::wants_interval) {
                    continue;
                }
                (engine.interval().ok(), false)
            }
            last => (last.ok().flatten(), true),
        };
        if let Some(interval) = interval {
            let (monotonic_ns, settings) = (interval.time_ns, engine.config().history);
            let cgroups = engine.cgroups(monotonic_ns);
            let end_and_cost = (monotonic_ns, interval.cost_ns + cgroups.cost_ns);
            let mut period =
                before.complete(interval, cgroups, (!is_last).then_some(wake_ns), engine);
            if !settings.args {
                period.kept.processes_mut().for_each(|row| row.args = <_>::default());
            }
            let incidents = watch.as_mut().map(|watch| watch.add(&period, end_and_cost, is_last));
            let incidents = incidents.unwrap_or_default();
            writer.send(Record { period, incidents, monotonic_ns, settings, is_last });
        }
        if is_last {
            return writer.finish();
        }
    }
}

/// The cumulative figures when the last interval ended.
#[derive(Default)]
struct Baseline {
    monotonic_ns: u64,
    unix_ns: u64,
    host_cpu: Option<HostCpu>,
    host_pressure: Option<Pressure>,
    services: BTreeMap<Service, ServiceRow>,
    losses: BTreeMap<Name, u64>,
}

fn rise(now: &Pressure, before: &Pressure) -> Pressure {
    let mut rise = Pressure::default();
    add_rise(&mut rise, now, before);
    rise
}

fn whole_milliseconds(ns: u64) -> u64 {
    ns - ns % MILLISECOND_NS
}

impl Baseline {
    fn at_start(engine: &Handle) -> Self {
        Self {
            monotonic_ns: engine.started_ns,
            unix_ns: whole_milliseconds(clock::unix_ns(engine.started_ns)),
            host_cpu: procfs::host_cpu(&engine.options.paths.procfs),
            host_pressure: engine.cgroups(clock::now_ns()).pressure.map(|report| report.host),
            ..Self::default()
        }
    }

    /// Adds what files say to the engine's part, and moves its times to the wall clock.
    fn complete(
        &mut self,
        interval: Interval,
        cgroups: CgroupReport,
        tick_ns: Option<u64>,
        engine: &Handle,
    ) -> Period {
        let Interval { time_ns, mut period, health, .. } = interval;
        let (unix_ns, elapsed_ns) = (clock::unix_ns(time_ns), time_ns - self.monotonic_ns);
        let to_unix = |monotonic_ns: u64| (unix_ns + monotonic_ns).saturating_sub(time_ns);
        period.kept.processes_mut().for_each(|row| row.process.retime(to_unix));
        period.kept.requests.iter_mut().for_each(|row| row.time_ns = to_unix(row.time_ns));
        engine.name_users(period.kept.processes_mut());

        let began_ns = whole_milliseconds(to_unix(self.monotonic_ns));
        let since_ns =
            if began_ns.abs_diff(self.unix_ns) > STEP_NS { began_ns } else { self.unix_ns };
        let on_time_ns = tick_ns.filter(|tick_ns| tick_ns.abs_diff(unix_ns) < ON_TIME_NS);
        let until_ns = whole_milliseconds(on_time_ns.unwrap_or(unix_ns + MILLISECOND_NS))
            .max(since_ns + MILLISECOND_NS);
        (self.monotonic_ns, self.unix_ns) = (time_ns, until_ns);

        let host_cpu = procfs::host_cpu(&engine.options.paths.procfs);
        let cpu_rise =
            host_cpu.zip(std::mem::replace(&mut self.host_cpu, host_cpu)).map(|(now, before)| {
                HostCpu {
                    cpus: now.cpus,
                    busy_ns: now.busy_ns.saturating_sub(before.busy_ns),
                    total_ns: now.total_ns.saturating_sub(before.total_ns),
                }
            });
        let host_pressure = cgroups.pressure.as_ref().map(|report| report.host);
        let pressure_rise =
            host_pressure.zip(self.host_pressure).map(|(now, before)| rise(&now, &before));
        self.host_pressure = host_pressure.or(self.host_pressure);
        let losses = health.losses.iter().map(|(reason, count)| {
            (reason.clone(), count.saturating_sub(self.losses.get(reason).copied().unwrap_or(0)))
        });
        let losses = losses.filter(|(_, count)| *count > 0).collect();
        self.losses = health.losses;
        Period {
            span: Span { since_ns, until_ns },
            elapsed_ns,
            host: engine.host.clone(),
            scoped: !engine.options.cgroups.is_empty(),
            waits: engine.waits(),
            host_cpu: cpu_rise,
            host_pressure: pressure_rise.unwrap_or_default(),
            losses,
            services: self.service_rises(cgroups),
            ..period
        }
    }

    fn service_rises(&mut self, report: CgroupReport) -> Vec<ServiceRow> {
        let mut now = BTreeMap::<Service, ServiceRow>::new();
        for row in report.pressure.into_iter().flat_map(|report| report.services) {
            let sum = now.entry(row.service).or_default();
            (sum.cgroups, sum.pressure) = (row.cgroups, row.pressure);
        }
        for row in report.quotas {
            now.entry(row.service).or_default().quotas = row.quotas;
        }
        let rises = now.iter().map(|(service, now)| {
            let before = self.services.get(service).cloned().unwrap_or_default();
            let throttled_ns = now
                .quotas
                .throttled_ns
                .map(|ns| ns.saturating_sub(before.quotas.throttled_ns.unwrap_or(0)));
            ServiceRow {
                service: service.clone(),
                cgroups: now.cgroups,
                pressure: rise(&now.pressure, &before.pressure),
                quotas: Quotas { throttled_ns, ..now.quotas },
            }
        });
        // The report has a service for long after its cgroups have gone, for the sake of scrapers.
        let rises = rises.filter(|row| !row.is_void()).collect();
        // A report that did not come in time is empty, and must not look like a restart from 0.
        if !now.is_empty() {
            self.services = now;
        }
        rises
    }
}
