//! Formats the lines of the request log. Every value is escaped, so none can forge a key or a line.

use crate::{
    config::LogFormat,
    model::{
        Cost, Name, RequestRow, Waits,
        counters::{self, BLOCK_BYTES, Unit},
    },
    text,
};
use serde_json::Value;

/// In the units of `getrusage`, but for times, which are in milliseconds.
fn pairs_of<'a>(cost: &Cost, waits: Waits) -> impl Iterator<Item = (&'a str, Value)> {
    let counters = counters::known(waits).filter_map(|counter| {
        let amount = (counter.get)(&cost.usage);
        let value = match counter.unit {
            Unit::Nanoseconds => Value::from((amount / 1000) as f64 / 1000.0),
            Unit::Count => amount.into(),
            Unit::Bytes => (amount / BLOCK_BYTES).into(),
        };
        Some((counter.log?, value))
    });
    let peak = (cost.peak_bytes > 0).then(|| ("command.maxrss", (cost.peak_bytes / 1024).into()));
    counters.chain(peak).chain([("command.failed", cost.usage.failures().into())])
}

/// What all the lines of a log have in common.
#[derive(Clone, Copy)]
pub struct Layout<'a> {
    pub format: LogFormat,
    /// The names of the labels and fields.
    pub keys: &'a [Name],
    pub waits: Waits,
}

/// Its time is on the wall clock.
pub fn request(layout: Layout, row: &RequestRow) -> String {
    render(layout.format, &request_pairs(layout.keys, layout.waits, row))
}

/// The same as a JSON object, with the labels and fields that it has values for.
pub fn object(row: &RequestRow, waits: Waits) -> Value {
    let keys: Vec<Name> = row.request.values.keys().cloned().collect();
    request_pairs(&keys, waits, row).into_iter().collect()
}

fn request_pairs<'a>(keys: &'a [Name], waits: Waits, row: &RequestRow) -> Vec<(&'a str, Value)> {
    let RequestRow { time_ns: unix_ns, request, cost, heaviest, is_partial: partial } = row;
    let mut pairs = vec![
        ("time", text::timestamp(*unix_ns).into()),
        ("correlation_id", (*request.id).into()),
        ("service_name", (*request.service_name).into()),
    ];
    let value = |key: &Name| request.values.get(key).map_or("", |value| value).into();
    pairs.extend(keys.iter().map(|key| (&**key, value(key))));
    pairs.extend(pairs_of(cost, waits));
    pairs.push(("command.heaviest", (**heaviest).into()));
    pairs.extend(partial.then_some(("partial", true.into())));
    pairs
}

/// The sum of the requests that were left out.
pub fn summary(
    Layout { format, waits, .. }: Layout,
    unix_ns: u64,
    requests: u64,
    cost: &Cost,
) -> String {
    let mut pairs =
        vec![("time", text::timestamp(unix_ns).into()), ("suppressed", requests.into())];
    pairs.extend(pairs_of(cost, waits));
    render(format, &pairs)
}

fn render(format: LogFormat, pairs: &[(&str, Value)]) -> String {
    let is_bare = |text: &str| {
        !text.is_empty() && text.chars().all(|c| c.is_ascii_graphic() && !"\"=\\".contains(c))
    };
    let pairs = pairs.iter().map(|(key, value)| match (format, value) {
        (LogFormat::Json, _) => format!("\"{key}\":{}", text::json(value)),
        (LogFormat::Logfmt, Value::String(text)) if is_bare(text) => format!("{key}={text}"),
        (LogFormat::Logfmt, _) => format!("{key}={}", text::json(value)),
    });
    let pairs: Vec<String> = pairs.collect();
    match format {
        LogFormat::Json => format!("{{{}}}\n", pairs.join(",")),
        LogFormat::Logfmt => pairs.join(" ") + "\n",
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Identity, Request};
    use proptest::prelude::*;

    fn line(format: LogFormat, id: &str) -> String {
        let identity = Identity { request_id: Some(id.into()), ..Identity::default() };
        let layout = Layout { format, keys: &["repo".into()], waits: Waits::default() };
        request(
            layout,
            &RequestRow { request: Request::of(&identity), heaviest: id.into(), ..<_>::default() },
        )
    }

    #[test]
    fn logfmt_quotes_what_could_pass_for_a_key() {
        let expected = r#"time=1970-01-01T00:00:00.000Z correlation_id="a partial=true\n" service_name="" repo="" command.count=0"#;
        assert!(line(LogFormat::Logfmt, "a partial=true\n").starts_with(expected));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn an_id_cannot_forge_a_line(id in "(.|[\x00-\x1f\"\\\\\u{85}\u{2028}])*") {
            for format in [LogFormat::Json, LogFormat::Logfmt] {
                let line = line(format, &id);
                let body = line.strip_suffix('\n').unwrap();
                prop_assert_eq!(text::printable(body), body);
            }
            let parsed: Value = serde_json::from_str(&line(LogFormat::Json, &id)).unwrap();
            prop_assert_eq!(parsed["correlation_id"].as_str(), Some(&*id));
        }
    }
}
