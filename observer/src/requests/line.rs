//! Formats the lines of the request log. Every value is escaped, so none can forge a key or a line.

use crate::{
    config::LogFormat,
    model::{Identity, Name, Totals},
    text,
};
use serde_json::Value;
use std::collections::BTreeMap;

/// What one line is about.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Request {
    id: Name,
    service_name: Name,
    /// Labels and fields.
    values: BTreeMap<Name, Name>,
}

impl Request {
    pub fn of(identity: &Identity) -> Self {
        let values = identity.labels.extra.iter().chain(&identity.fields);
        Self {
            id: identity.request_id.clone().unwrap_or_default(),
            service_name: identity.labels.service.service_name.clone(),
            values: values.map(|(name, value)| (name.clone(), value.clone())).collect(),
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Cost {
    pub usage: Totals,
    pub peak_bytes: u64,
}

impl Cost {
    pub fn add(&mut self, usage: &Totals, peak_bytes: u64, is_topmost: bool) {
        // The time of a topmost process spans its children's.
        self.usage.add(&Totals { real_ns: if is_topmost { usage.real_ns } else { 0 }, ..*usage });
        self.peak_bytes = self.peak_bytes.max(peak_bytes);
    }

    fn pairs<'a>(&self) -> impl Iterator<Item = (&'a str, Value)> {
        let (usage, ms) = (&self.usage, |ns: u64| Value::from((ns / 1000) as f64 / 1000.0));
        let known = [
            ("command.count", usage.starts.into()),
            ("command.user_time_ms", ms(usage.user_ns)),
            ("command.system_time_ms", ms(usage.system_ns)),
            ("command.real_time_ms", ms(usage.real_ns)),
            ("command.minflt", usage.minor_faults.into()),
            ("command.majflt", usage.major_faults.into()),
            ("command.inblock", (usage.read_bytes / 512).into()),
            ("command.oublock", (usage.written_bytes / 512).into()),
        ];
        let peak =
            (self.peak_bytes > 0).then(|| ("command.maxrss", (self.peak_bytes / 1024).into()));
        known.into_iter().chain(peak)
    }
}

pub fn request(
    format: LogFormat,
    unix_ns: u64,
    request: &Request,
    keys: &[Name],
    cost: &Cost,
    partial: bool,
) -> String {
    let mut pairs = vec![
        ("time", text::timestamp(unix_ns).into()),
        ("correlation_id", (*request.id).into()),
        ("service_name", (*request.service_name).into()),
    ];
    let value = |key: &Name| request.values.get(key).map_or("", |value| value).into();
    pairs.extend(keys.iter().map(|key| (&**key, value(key))));
    pairs.extend(cost.pairs());
    pairs.extend(partial.then_some(("partial", true.into())));
    render(format, &pairs)
}

/// The sum of the requests that were left out.
pub fn summary(format: LogFormat, unix_ns: u64, requests: u64, cost: &Cost) -> String {
    let mut pairs =
        vec![("time", text::timestamp(unix_ns).into()), ("suppressed", requests.into())];
    pairs.extend(cost.pairs());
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
    use proptest::prelude::*;

    fn line(format: LogFormat, id: &str) -> String {
        let identity = Identity { request_id: Some(id.into()), ..Identity::default() };
        request(format, 0, &Request::of(&identity), &["repo".into()], &Cost::default(), false)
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
