//! Renders a snapshot as Prometheus metrics. `docs/metrics.md` is the reference.

mod page;

use crate::model::{
    CommandRow, Histogram, Labels, OUTCOMES, PrepareRow, Pressure, ProfileCounts, Quotas,
    RESOURCES, Resource, Service, Snapshot, Stall,
    counters::{self, Counter, Metric, Unit},
    limits, seconds,
};
use page::{Page, Pairs, Value};
use std::{borrow::Cow, collections::BTreeSet, io::Write};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// What sets one fetch of `/metrics` apart from another of the same snapshot.
#[derive(Clone, Copy)]
pub struct Fetch {
    /// Series born at this time or later are new to the reader, and are shown as 0.
    pub new_after_ns: u64,
    /// `None` without a web config.
    pub web_config_works: Option<bool>,
}

impl Fetch {
    fn counter<'a>(self, born_ns: u64, value: f64) -> Value<'a> {
        Value::Counter(if born_ns >= self.new_after_ns { 0.0 } else { value })
    }

    fn histogram(self, born_ns: u64, histogram: &Histogram) -> Value<'_> {
        Value::Histogram(if born_ns >= self.new_after_ns {
            Cow::Owned(Histogram::new(histogram.bounds.clone()))
        } else {
            Cow::Borrowed(histogram)
        })
    }
}

fn service_pairs(service: &Service) -> Pairs<'_> {
    let pod =
        [("k8s_container", &*service.k8s_container), ("k8s_namespace", &*service.k8s_namespace)];
    // With room for a command's labels.
    let mut pairs = Vec::with_capacity(8);
    pairs.extend(pod.into_iter().filter(|(_, value)| !value.is_empty()));
    pairs.push(("service_name", &*service.service_name));
    pairs
}

fn command_pairs<'a>(labels: &'a Labels, more: Option<(&'a str, &'a str)>) -> Pairs<'a> {
    let mut pairs = service_pairs(&labels.service);
    pairs.insert(0, ("cmd", &*labels.cmd));
    pairs.push(("subcmd", &*labels.subcmd));
    // Those are in the order of their names already, and a scrape has many to make.
    for pair in labels.extra.iter().map(|(name, value)| (&**name, &**value)).chain(more) {
        pairs.insert(pairs.partition_point(|(name, _)| *name < pair.0), pair);
    }
    pairs
}

pub fn render(
    snapshot: &Snapshot,
    fetch: Fetch,
    output: &mut impl Write,
) -> prometheus::Result<()> {
    let mut page = Page(output);
    command_counters(&mut page, snapshot, fetch)?;
    command_gauges(&mut page, &snapshot.accounts.commands)?;
    histograms(&mut page, snapshot, fetch)?;
    pressure(&mut page, snapshot, fetch)?;
    quotas(&mut page, snapshot, fetch)?;
    cgroup_owners(&mut page, &snapshot.accounts.commands)?;
    profiling(&mut page, snapshot)?;
    incidents(&mut page, snapshot)?;
    own_state(&mut page, snapshot, fetch)
}

fn command_counters(
    page: &mut Page<impl Write>,
    snapshot: &Snapshot,
    fetch: Fetch,
) -> prometheus::Result<()> {
    let rows = &snapshot.accounts.commands;
    let exported: Vec<(&Counter, Metric)> = counters::known(snapshot.waits)
        .filter_map(|counter| Some((counter, counter.metric?)))
        .collect();
    for family in exported.chunk_by(|(_, one), (_, next)| one.name == next.name) {
        let samples = rows.iter().flat_map(|row| {
            family.iter().map(|(counter, metric)| {
                let amount = (counter.get)(&row.totals);
                let value =
                    if counter.unit == Unit::Nanoseconds { seconds(amount) } else { amount as f64 };
                (command_pairs(&row.labels, metric.label), fetch.counter(row.born_ns, value))
            })
        });
        let Metric { name, help, .. } = family[0].1;
        page.family(&format!("command_{name}_total"), help, samples)?;
    }
    let exits = rows.iter().flat_map(|row| {
        OUTCOMES.into_iter().zip(row.totals.exits).map(|(outcome, count)| {
            let pairs = command_pairs(&row.labels, Some(("outcome", outcome)));
            (pairs, fetch.counter(row.born_ns, count as f64))
        })
    });
    page.family("command_exits_total", "Processes ended.", exits)
}

fn command_gauges(page: &mut Page<impl Write>, rows: &[CommandRow]) -> prometheus::Result<()> {
    let mut family = |name: &str, help, value: fn(&CommandRow) -> Option<f64>| {
        let values = rows.iter().filter_map(|row| Some((row, Value::Gauge(value(row)?))));
        let samples = values.map(|(row, value)| (command_pairs(&row.labels, None), value));
        page.family(&format!("command_{name}"), help, samples)
    };
    family("running", "Live processes.", |row| Some(row.running as f64))?;
    family("threads", "Threads of live processes.", |row| Some(row.threads as f64))?;
    family("blocked_threads", "Threads in uninterruptible sleep.", |row| {
        Some(row.blocked_threads as f64)
    })?;
    family("resident_bytes", "Resident memory of live processes.", |row| {
        Some(row.resident_bytes as f64)
    })?;
    family("max_rss_bytes", "Largest peak of one process in the last five minutes.", |row| {
        Some(row.max_rss_bytes? as f64)
    })?;
    family("open_files", "Open file descriptors.", |row| Some(row.details?.open_files? as f64))?;
    family("open_files_worst_ratio", "Largest share of one process's limit on files.", |row| {
        row.details?.open_files_worst_ratio
    })?;
    family("swapped_bytes", "Private memory in swap.", |row| {
        Some(row.details?.swapped_bytes? as f64)
    })?;
    family("proportional_bytes", "Resident memory, with shared pages divided up.", |row| {
        Some(row.details?.proportional_bytes? as f64)
    })
}

fn histograms(
    page: &mut Page<impl Write>,
    snapshot: &Snapshot,
    fetch: Fetch,
) -> prometheus::Result<()> {
    let lifetimes = snapshot.accounts.commands.iter().filter_map(|row| {
        let value = fetch.histogram(row.born_ns, row.durations.as_ref()?);
        Some((command_pairs(&row.labels, None), value))
    });
    page.family("command_duration_seconds", "Lifetime of processes at exit.", lifetimes)?;
    page.family(
        "service_prepare_duration_seconds",
        "Time from the creation of a pod's or container's cgroup to each container's first exec.",
        snapshot.accounts.prepare.iter().map(|PrepareRow { service, born_ns, durations }| {
            (service_pairs(service), fetch.histogram(*born_ns, durations))
        }),
    )
}

fn pressure(
    page: &mut Page<impl Write>,
    snapshot: &Snapshot,
    fetch: Fetch,
) -> prometheus::Result<()> {
    type Kind = (&'static str, &'static str, fn(&Stall) -> Option<u64>);
    const KINDS: [Kind; 2] = [
        ("waiting", "at least one task waited", |stall| stall.waiting_us),
        ("stalled", "all non-idle tasks waited", |stall| stall.stalled_us),
    ];
    let services = &snapshot.pressure.services;
    for (at, resource) in RESOURCES.iter().enumerate() {
        for (kind, meaning, pick) in KINDS {
            let value = |pressure: &Pressure| Some(pick(&pressure[at])? as f64 / 1e6);
            let name = |scope| format!("{scope}_pressure_{resource}_{kind}_seconds_total");
            let help = format!("Time in which {meaning} for {resource}.");
            page.family(
                &name("host"),
                &help,
                value(&snapshot.pressure.host).map(|value| (Vec::new(), Value::Counter(value))),
            )?;
            let samples = services.iter().filter_map(|row| {
                Some((
                    service_pairs(&row.service),
                    fetch.counter(row.born_ns, value(&row.pressure)?),
                ))
            });
            page.family(&name("service"), &help, samples)?;
        }
    }
    page.family(
        "service_cgroups",
        "Cgroups that a service's pressure is summed over.",
        services.iter().map(|row| (service_pairs(&row.service), Value::Gauge(row.cgroups as f64))),
    )
}

fn quotas(
    page: &mut Page<impl Write>,
    snapshot: &Snapshot,
    fetch: Fetch,
) -> prometheus::Result<()> {
    let rows = &snapshot.quotas;
    page.family(
        "service_cpu_throttled_seconds_total",
        "Time for which a CPU limit held the service back, summed over CPUs.",
        rows.iter().filter_map(|row| {
            let value = fetch.counter(row.born_ns, seconds(row.quotas.throttled_ns?));
            Some((service_pairs(&row.service), value))
        }),
    )?;
    let mut family = |name: &str, help, value: fn(&Quotas) -> Option<f64>| {
        let values = rows.iter().filter_map(|row| Some((row, Value::Gauge(value(&row.quotas)?))));
        let samples = values.map(|(row, value)| (service_pairs(&row.service), value));
        page.family(&format!("service_{name}"), help, samples)
    };
    family("cpu_limit_cores", "The sum of its cgroups' CPU limits.", |it| it.cpu_limit_cores)?;
    family("memory_bytes", "Memory charged to its cgroups, with the page cache.", |it| {
        Some(it.memory_bytes? as f64)
    })?;
    family("memory_limit_bytes", "The sum of its cgroups' memory limits.", |it| {
        Some(it.memory_limit_bytes? as f64)
    })?;
    family("memory_worst_ratio", "Largest share of one cgroup's limit, less idle cache.", |it| {
        it.memory_worst_ratio
    })
}

fn cgroup_owners(page: &mut Page<impl Write>, rows: &[CommandRow]) -> prometheus::Result<()> {
    let links =
        rows.iter().flat_map(|row| row.runs_in.iter().map(|it| (&row.labels.service, &**it)));
    // No more than there are label sets.
    let links = links.collect::<BTreeSet<_>>().into_iter().take(rows.len());
    let samples = links.map(|(service, owner)| {
        let mut pairs = service_pairs(service);
        pairs.insert(0, ("cgroup_service_name", owner));
        (pairs, Value::Gauge(1.0))
    });
    page.family("service_runs_in", "The service under whose pressure and limits it runs.", samples)
}

fn incidents(page: &mut Page<impl Write>, snapshot: &Snapshot) -> prometheus::Result<()> {
    let counts = Resource::ALL.into_iter().zip(snapshot.incidents.into_iter().flatten());
    let samples =
        counts.map(|(it, count)| (vec![("resource", it.name())], Value::Counter(count as f64)));
    page.family("incidents_total", "Incidents that have begun.", samples)
}

fn profiling(page: &mut Page<impl Write>, snapshot: &Snapshot) -> prometheus::Result<()> {
    let (counters, value) = (&snapshot.profiling, |count: &u64| Value::Counter(*count as f64));
    let is_pushing = snapshot.health.collectors.contains_key("profile_push");
    page.family(
        "profile_pushes_total",
        "Profiles of one service each that the store has taken.",
        is_pushing.then(|| (Vec::new(), value(&counters.pushed))),
    )?;
    let ProfileCounts { whole, truncated, lost, unknown_version, unreadable, failures, .. } =
        counters;
    let stacks = [("whole", whole), ("truncated", truncated), ("lost", lost)];
    page.family(
        "profile_samples_total",
        "Samples that the profiler took, by what became of their stacks.",
        stacks.map(|(stack, counter)| (vec![("stack", stack)], value(counter))),
    )?;
    let reasons = [("unknown_version", unknown_version), ("unreadable", unreadable)];
    page.family(
        "profile_native_fallbacks_total",
        "Samples of an interpreter that got only native frames.",
        reasons.map(|(reason, counter)| (vec![("reason", reason)], value(counter))),
    )?;
    let ProfileCounts { crashed, hung, out_of_memory, .. } = counters;
    let reasons = [("crashed", crashed), ("hung", hung), ("memory", out_of_memory)];
    page.family(
        "profile_helper_failures_total",
        "Helper processes of the profiler that were lost.",
        reasons.map(|(reason, counter)| (vec![("reason", reason)], value(counter))),
    )?;
    let help = "Profiles that could not be started or finished.";
    page.family("profile_failures_total", help, [(Vec::new(), value(failures))])
}

fn own_state(
    page: &mut Page<impl Write>,
    snapshot: &Snapshot,
    fetch: Fetch,
) -> prometheus::Result<()> {
    page.family(
        "events_lost_total",
        "Detail that was lost. Totals survive it.",
        snapshot
            .health
            .losses
            .iter()
            .map(|(reason, count)| (vec![("reason", &**reason)], Value::Counter(*count as f64))),
    )?;
    let hits = limits::NAMES.into_iter().zip(snapshot.limit_hits);
    page.family(
        "limit_hits_total",
        "Times that a bound on the observer's memory or time was reached.",
        hits.map(|(name, hits)| (vec![("limit", name)], Value::Counter(hits as f64))),
    )?;
    let collectors = snapshot.health.collectors.iter().map(|(name, works)| (&**name, *works));
    page.family(
        "collector_up",
        "Whether a source works.",
        collectors
            .chain(fetch.web_config_works.map(|works| ("web_config", works)))
            .map(|(name, works)| (vec![("collector", name)], Value::Gauge(f64::from(works)))),
    )?;
    let mut gauge =
        |name, help, pairs, value| page.family(name, help, [(pairs, Value::Gauge(value))]);
    gauge(
        "label_sets",
        "Command label sets in use.",
        Vec::new(),
        snapshot.accounts.commands.len() as f64,
    )?;
    gauge(
        "label_sets_limit",
        "The most command label sets allowed.",
        Vec::new(),
        snapshot.accounts.series_limit as f64,
    )?;
    gauge(
        "build_info",
        "The version of the observer.",
        vec![("version", env!("CARGO_PKG_VERSION"))],
        1.0,
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Accounts, PressureReport, ServicePressure, Totals};

    #[test]
    fn every_kind_of_counter_is_0_while_it_is_new_to_the_reader() {
        let (born_ns, service) = (20, Service::named("s"));
        let durations = Histogram { bounds: [1.0].into(), counts: vec![7, 0], sum_ns: 0 };
        let command = CommandRow {
            born_ns,
            totals: Totals { starts: 7, exits: [7, 0, 0, 0], ..Totals::default() },
            running: 3,
            durations: Some(durations.clone()),
            ..CommandRow::default()
        };
        let pressure = [Stall { waiting_us: Some(7_000_000), stalled_us: None }; 4];
        let sum = ServicePressure { service: service.clone(), born_ns, cgroups: 3, pressure };
        let snapshot = Snapshot {
            accounts: Accounts {
                commands: vec![command],
                prepare: vec![PrepareRow { service, born_ns, durations }],
                ..Accounts::default()
            },
            pressure: PressureReport { services: vec![sum], ..PressureReport::default() },
            ..Snapshot::default()
        };
        let lines_ending = |new_after_ns, end| {
            let mut page = Vec::new();
            render(&snapshot, Fetch { new_after_ns, web_config_works: None }, &mut page).unwrap();
            String::from_utf8(page).unwrap().lines().filter(|line| line.ends_with(end)).count()
        };
        // Starts, exits, four pressures, and two histograms of two buckets and a count.
        assert_eq!([lines_ending(born_ns + 1, " 7"), lines_ending(born_ns, " 7")], [12, 0]);
        assert_eq!([lines_ending(born_ns + 1, " 3"), lines_ending(born_ns, " 3")], [2, 2]);
    }
}
