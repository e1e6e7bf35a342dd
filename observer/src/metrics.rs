//! Renders a snapshot in Prometheus's text format. `docs/metrics.md` is the reference.
//!
//! Families are built directly: the crate's `CounterVec` joins label values with no separator
//! before hashing them, and would merge `("ab", "c")` with `("a", "bc")`.

use crate::{
    limits,
    model::{Histogram, Labels, OUTCOMES, Service, Totals, seconds},
    snapshot::{CommandRow, Pressure, Profiling, RESOURCES, Snapshot, Stall},
};
use prometheus::{
    TextEncoder,
    proto::{self, LabelPair, Metric, MetricFamily, MetricType},
};
use std::{
    io::Write,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Samples that are encoded at once. A whole family would take megabytes, and miss the cache.
const BATCH: usize = 32;

type Pairs<'a> = Vec<(&'a str, &'a str)>;

enum Value<'a> {
    Counter(f64),
    Gauge(f64),
    Histogram(&'a Histogram),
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
    pairs.extend([("cmd", &*labels.cmd), ("subcmd", &*labels.subcmd)].into_iter().chain(more));
    pairs.extend(labels.extra.iter().map(|(name, value)| (&**name, &**value)));
    pairs.sort_unstable_by_key(|(name, _)| *name);
    pairs
}

/// Overwrites a sample of the same family. Most of its label strings can stay, and allocating them
/// anew would take a third of a scrape.
fn overwrite(metric: &mut Metric, pairs: Pairs, value: &Value) -> MetricType {
    let mut labels = metric.take_label();
    labels.resize_with(pairs.len(), LabelPair::default);
    for (label, (name, value)) in labels.iter_mut().zip(pairs) {
        if label.name() != name {
            label.set_name(name.to_owned());
        }
        // glibc's vector `memcmp` is very slow on the dangling pointer of an empty string.
        if value.is_empty() || label.value() != value {
            label.set_value(value.to_owned());
        }
    }
    metric.set_label(labels);
    match *value {
        Value::Counter(value) => {
            let mut counter = proto::Counter::default();
            counter.set_value(value);
            metric.set_counter(counter);
            MetricType::COUNTER
        }
        Value::Gauge(value) => {
            let mut gauge = proto::Gauge::default();
            gauge.set_value(value);
            metric.set_gauge(gauge);
            MetricType::GAUGE
        }
        Value::Histogram(histogram) => {
            metric.set_histogram(cumulative(histogram));
            MetricType::HISTOGRAM
        }
    }
}

fn cumulative(histogram: &Histogram) -> proto::Histogram {
    let mut below = 0;
    let buckets = histogram.bounds.iter().zip(&histogram.counts).map(|(bound, count)| {
        below += count;
        let mut bucket = proto::Bucket::default();
        bucket.set_upper_bound(*bound);
        bucket.set_cumulative_count(below);
        bucket
    });
    let mut encoded = proto::Histogram::default();
    encoded.set_bucket(buckets.collect());
    encoded.set_sample_count(histogram.counts.iter().sum());
    encoded.set_sample_sum(seconds(histogram.sum_ns));
    encoded
}

struct Page<'w, W>(&'w mut W);

impl<W: Write> Page<'_, W> {
    /// A family with no samples is left out.
    fn family<'a>(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (Pairs<'a>, Value<'a>)>,
    ) -> prometheus::Result<()> {
        let mut family = MetricFamily::default();
        family.set_name(format!("observer_{name}"));
        family.set_help(help.to_owned());
        let (mut samples, mut text) = (samples.into_iter().peekable(), String::new());
        let mut header_lines = 0;
        while samples.peek().is_some() {
            family.mut_metric().resize_with(BATCH, Metric::default);
            let mut len = 0;
            for (pairs, value) in samples.by_ref().take(BATCH) {
                let kind = overwrite(&mut family.mut_metric()[len], pairs, &value);
                family.set_field_type(kind);
                len += 1;
            }
            family.mut_metric().truncate(len);
            text.clear();
            TextEncoder::new().encode_utf8(std::slice::from_ref(&family), &mut text)?;
            let unwritten = text.splitn(header_lines + 1, '\n').last().unwrap_or_default();
            self.0.write_all(unwritten.as_bytes())?;
            // The encoder repeats HELP and TYPE for each batch.
            header_lines = 2;
        }
        Ok(())
    }
}

pub fn render(snapshot: &Snapshot, output: &mut impl Write) -> prometheus::Result<()> {
    let mut page = Page(output);
    command_counters(&mut page, &snapshot.commands)?;
    command_gauges(&mut page, &snapshot.commands)?;
    pressure(&mut page, snapshot)?;
    page.family(
        "service_prepare_duration_seconds",
        "Time from the creation of a pod's or container's cgroup to each container's first exec.",
        snapshot
            .prepare
            .iter()
            .map(|(service, times)| (service_pairs(service), Value::Histogram(times))),
    )?;
    profiling(&mut page, &snapshot.profiling)?;
    own_state(&mut page, snapshot)
}

fn command_counters(page: &mut Page<impl Write>, rows: &[CommandRow]) -> prometheus::Result<()> {
    // A family has a series for each of `kinds` under `label`, or just one.
    let mut family = |name: &str, help, label, kinds: &[&str], value: fn(&Totals, usize) -> f64| {
        let samples = rows.iter().flat_map(|row| {
            (0..kinds.len().max(1)).map(move |at| {
                let pairs = command_pairs(&row.labels, kinds.get(at).map(|kind| (label, *kind)));
                (pairs, Value::Counter(value(&row.totals, at)))
            })
        });
        page.family(&format!("command_{name}_total"), help, samples)
    };
    family("cpu_seconds", "CPU time.", "mode", &["user", "system"], |t, at| {
        seconds([t.user_ns, t.system_ns][at])
    })?;
    family("real_seconds", "Time that processes were alive.", "", &[], |t, _| seconds(t.real_ns))?;
    family("starts", "Processes started.", "", &[], |t, _| t.starts as f64)?;
    family("exits", "Processes ended.", "outcome", &OUTCOMES, |t, at| t.exits[at] as f64)?;
    family("minor_page_faults", "Page faults served from memory.", "", &[], |t, _| {
        t.minor_faults as f64
    })?;
    family("major_page_faults", "Page faults that needed I/O.", "", &[], |t, _| {
        t.major_faults as f64
    })?;
    family(
        "context_switches",
        "Context switches.",
        "ctxswitchtype",
        &["voluntary", "nonvoluntary"],
        |t, at| [t.voluntary_switches, t.involuntary_switches][at] as f64,
    )?;
    family("signals_received", "Signals delivered.", "", &[], |t, _| t.signals as f64)?;
    family("read_bytes", "Bytes read from block devices.", "", &[], |t, _| t.read_bytes as f64)?;
    family("written_bytes", "Bytes dirtied for block devices.", "", &[], |t, _| {
        t.written_bytes as f64
    })
}

fn command_gauges(page: &mut Page<impl Write>, rows: &[CommandRow]) -> prometheus::Result<()> {
    let mut family = |name: &str, help, value: fn(&CommandRow) -> Option<Value>| {
        let samples =
            rows.iter().filter_map(|row| Some((command_pairs(&row.labels, None), value(row)?)));
        page.family(&format!("command_{name}"), help, samples)
    };
    family("running", "Live processes.", |row| Some(Value::Gauge(row.running as f64)))?;
    family("resident_bytes", "Resident memory of live processes.", |row| {
        Some(Value::Gauge(row.resident_bytes as f64))
    })?;
    family("max_rss_bytes", "Largest peak of one process in the last five minutes.", |row| {
        Some(Value::Gauge(row.max_rss_bytes? as f64))
    })?;
    family("duration_seconds", "Lifetime of processes at exit.", |row| {
        row.durations.as_ref().map(Value::Histogram)
    })
}

fn pressure(page: &mut Page<impl Write>, snapshot: &Snapshot) -> prometheus::Result<()> {
    type Kind = (&'static str, &'static str, fn(&Stall) -> Option<u64>);
    const KINDS: [Kind; 2] = [
        ("waiting", "at least one task waited", |stall| stall.waiting_us),
        ("stalled", "all non-idle tasks waited", |stall| stall.stalled_us),
    ];
    let services = &snapshot.pressure.services;
    for (at, resource) in RESOURCES.iter().enumerate() {
        for (kind, meaning, pick) in KINDS {
            let value =
                |pressure: &Pressure| Some(Value::Counter(pick(&pressure[at])? as f64 / 1e6));
            let name = |scope| format!("{scope}_pressure_{resource}_{kind}_seconds_total");
            let help = format!("Time in which {meaning} for {resource}.");
            page.family(
                &name("host"),
                &help,
                value(&snapshot.pressure.host).map(|value| (Vec::new(), value)),
            )?;
            let samples = services
                .iter()
                .filter_map(|row| Some((service_pairs(&row.service), value(&row.pressure)?)));
            page.family(&name("service"), &help, samples)?;
        }
    }
    page.family(
        "service_cgroups",
        "Cgroups that a service's pressure is summed over.",
        services.iter().map(|row| (service_pairs(&row.service), Value::Gauge(row.cgroups as f64))),
    )
}

fn profiling(page: &mut Page<impl Write>, counters: &Profiling) -> prometheus::Result<()> {
    let value = |counter: &AtomicU64| Value::Counter(counter.load(Relaxed) as f64);
    let Profiling { whole, truncated, lost, unknown_version, unreadable, failures, .. } = counters;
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
    let Profiling { crashed, hung, out_of_memory, .. } = counters;
    let reasons = [("crashed", crashed), ("hung", hung), ("memory", out_of_memory)];
    page.family(
        "profile_helper_failures_total",
        "Helper processes of the profiler that were lost.",
        reasons.map(|(reason, counter)| (vec![("reason", reason)], value(counter))),
    )?;
    let help = "Profiles that could not be started or finished.";
    page.family("profile_failures_total", help, [(Vec::new(), value(failures))])
}

fn own_state(page: &mut Page<impl Write>, snapshot: &Snapshot) -> prometheus::Result<()> {
    page.family(
        "events_lost_total",
        "Detail that was lost. Totals survive it.",
        snapshot
            .losses
            .iter()
            .map(|(reason, count)| (vec![("reason", &**reason)], Value::Counter(*count as f64))),
    )?;
    let hits = limits::NAMES.into_iter().zip(limits::hits());
    page.family(
        "limit_hits_total",
        "Times that a bound on the observer's memory or time was reached.",
        hits.map(|(name, hits)| (vec![("limit", name)], Value::Counter(hits as f64))),
    )?;
    page.family(
        "collector_up",
        "Whether a source works.",
        snapshot
            .collectors
            .iter()
            .map(|(name, up)| (vec![("collector", &**name)], Value::Gauge(f64::from(*up)))),
    )?;
    let mut gauge =
        |name, help, pairs, value| page.family(name, help, [(pairs, Value::Gauge(value))]);
    gauge("label_sets", "Command label sets in use.", Vec::new(), snapshot.commands.len() as f64)?;
    gauge(
        "label_sets_limit",
        "The most command label sets allowed.",
        Vec::new(),
        snapshot.series_limit as f64,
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

    #[test]
    fn a_sample_keeps_nothing_of_the_one_that_it_overwrites() {
        // Three does not divide a batch, so each of these comes to take the place of another.
        let sets: [(Pairs, &str); 3] = [
            (vec![("a", "x"), ("b", "y"), ("c", "z")], r#"{a="x",b="y",c="z"}"#),
            (vec![("a", ""), ("c", "y")], r#"{a="",c="y"}"#),
            (Vec::new(), ""),
        ];
        for count in [1, BATCH, 4 * BATCH + 1] {
            let samples = || sets.iter().cycle().zip(0..count);
            let mut page = Vec::new();
            let gauges = samples().map(|((pairs, _), at)| (pairs.clone(), Value::Gauge(at as f64)));
            Page(&mut page).family("g", "Help.", gauges).unwrap();
            let lines: String =
                samples().map(|((_, labels), at)| format!("observer_g{labels} {at}\n")).collect();
            let expected = format!("# HELP observer_g Help.\n# TYPE observer_g gauge\n{lines}");
            assert_eq!(String::from_utf8(page).unwrap(), expected);
        }
    }
}
