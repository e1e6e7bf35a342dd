//! One entry of `process_names`, as a `[[service]]`.

use super::{go_regex, go_template};
use crate::{config::Config, model::Invalid, naming};
use regex::Regex;
use serde_norway::Value;

const KEYS: [&str; 4] = ["name", "comm", "exe", "cmdline"];

pub struct Rule {
    /// As TOML. It is commented out if it would not load, or would mislead.
    pub table: String,
    pub warnings: Vec<String>,
    pub is_catch_all: bool,
}

impl Rule {
    pub fn convert(entry: &Value) -> Result<Self, String> {
        let keys = entry.as_mapping().ok_or("this is not a rule: give it comm, exe or cmdline")?;
        let unknown = keys.keys().filter_map(scalar).filter(|key| !KEYS.contains(&&**key));
        let mut warnings: Vec<String> = unknown
            .map(|key| format!("the key {key:?} is left out, since process-exporter ignores it"))
            .collect();
        let name = match &entry["name"] {
            Value::Null => String::new(),
            name => scalar(name).ok_or("its name is not text: put it in quotes")?,
        };
        let (comm, exe) = (list(entry, "comm")?, list(entry, "exe")?);
        let cmdline = list(entry, "cmdline")?;

        // Where regexes share a group's name, the last counts there, and the first here.
        let regexes: Vec<String> = match &cmdline {
            Some(none) if none.is_empty() => vec![String::new()],
            all => all.iter().flatten().rev().map(|it| go_regex::translate(it)).collect(),
        };
        let compiled: Vec<Regex> = regexes.iter().flat_map(|it| Regex::new(it)).collect();
        let name = go_template::translate(&name, &compiled, &mut warnings);

        let mut table = format!("[[service]]\nname = {}\n", toml::Value::from(name));
        let (first, more) = regexes.split_at(regexes.len().min(1));
        let [first, more] = [first, more].map(|it| Some(it).filter(|it| !it.is_empty()));
        for (key, values) in [
            ("comm", comm.as_deref()),
            ("exe", exe.as_deref()),
            ("cmdline", first),
            ("cmdline_also", more),
        ] {
            table += &match values {
                None => continue,
                Some([one]) => format!("{key} = {}\n", toml::Value::from(&**one)),
                Some(all) => format!("{key} = {}\n", toml::Value::from(all.to_vec())),
            };
        }
        Ok(Self::checked(table, warnings))
    }

    fn checked(table: String, mut warnings: Vec<String>) -> Self {
        let config = match Config::parse(&table) {
            Ok(config) => config,
            Err(Invalid(error)) => {
                let first_line = error.lines().next().unwrap_or_default();
                let cause = first_line.split_once(": ").map_or(first_line, |(_, cause)| cause);
                warnings.push(format!("this rule is commented out: {cause}"));
                return Self { table: commented_out(&table), warnings, is_catch_all: false };
            }
        };
        warnings.extend(naming::mistakes_on_any_host(&config).into_iter().map(|it| it.text));
        if config.service_rules().any(|rule| naming::title_in(rule.selectors()).is_some()) {
            warnings
                .push("this rule is commented out, or its names would change at a restart".into());
            return Self { table: commented_out(&table), warnings, is_catch_all: false };
        }
        let is_catch_all = config.service_rules().all(|rule| rule.selectors().are_a_catch_all());
        if is_catch_all {
            warnings.push(
                "this rule takes every process, and so hides the names of units and containers. \
                 Without it, the label cmd still tells programs apart: remove it once no query \
                 needs its groups"
                    .into(),
            );
        }
        Self { table, warnings, is_catch_all }
    }
}

/// Go reads any scalar as it is written, but `1.10` has become `1.1` by now.
fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) if !number.is_f64() => Some(number.to_string()),
        _ => None,
    }
}

/// `None` if the key is absent or has nothing after it.
fn list(entry: &Value, key: &str) -> Result<Option<Vec<String>>, String> {
    let items = match &entry[key] {
        Value::Null => return Ok(None),
        Value::Sequence(items) => items.iter().map(scalar).collect(),
        one => scalar(one).map(|one| vec![one]),
    };
    items.map(Some).ok_or_else(|| format!("an item of {key} is not text: put it in quotes"))
}

fn commented_out(table: &str) -> String {
    table.lines().map(|line| format!("#{line}\n")).collect()
}
