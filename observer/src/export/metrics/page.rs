//! Writes families of samples in Prometheus's text format.
//!
//! Families are built directly: the crate's `CounterVec` joins label values with no separator
//! before hashing them, and would merge `("ab", "c")` with `("a", "bc")`.

use crate::model::{Histogram, seconds};
use prometheus::{
    TextEncoder,
    proto::{self, LabelPair, Metric, MetricFamily, MetricType},
};
use std::{borrow::Cow, io::Write};

/// Samples that are encoded at once. A whole family would take megabytes, and miss the cache.
const BATCH: usize = 32;

pub type Pairs<'a> = Vec<(&'a str, &'a str)>;

pub enum Value<'a> {
    Counter(f64),
    Gauge(f64),
    Histogram(Cow<'a, Histogram>),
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
        Value::Histogram(ref histogram) => {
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

pub struct Page<'w, W>(pub &'w mut W);

impl<W: Write> Page<'_, W> {
    /// A family with no samples is left out.
    pub fn family<'a>(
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
