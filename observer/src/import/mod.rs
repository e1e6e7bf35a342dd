//! Turns a config of process-exporter's into `[[service]]` rules. `docs/migrating.md` has the map.

mod go_regex;
mod go_template;
mod rule;

use crate::{config::MAX_BYTES, text};
use rule::Rule;
use serde_norway::Value;

const HEADER: &str = "\
# From a config of process-exporter's. Each of its groups is a service_name here.
# A process that no rule matches is counted too, under its unit or container.
";

pub struct Imported {
    pub config: String,
    /// Each is also a comment in `config`.
    pub warnings: Vec<String>,
}

impl Imported {
    fn warn(&mut self, place: &str, warning: &str) {
        let warning = text::printable(warning);
        self.config += &format!("# Warning: {warning}\n");
        self.warnings.push(format!("{place}: {warning}"));
    }
}

pub fn process_exporter(source: &[u8]) -> Result<Imported, String> {
    let mut file: Value = text::yaml::parse(source)?.unwrap_or_default();
    file.apply_merge().map_err(|error| error.to_string())?;
    let entries = match file.get("process_names") {
        Some(Value::Sequence(entries)) => &entries[..],
        Some(Value::Null) => &[],
        Some(_) => return Err("process_names is not a list: start each rule with `- `".into()),
        None => {
            return Err("it has no `process_names` at its top level: give the file that \
                        process-exporter's -config.path names"
                .into());
        }
    };
    let mut imported = Imported { config: HEADER.to_owned(), warnings: Vec::new() };
    if entries.is_empty() {
        imported.warn("process_names", "there are no rules to carry over");
    }
    let mut catch_all = None;
    for (entry, number) in entries.iter().zip(1..) {
        let place = format!("rule {number}");
        let rule = Rule::convert(entry).map_err(|message| format!("{place}: {message}"))?;
        imported.config += "\n";
        rule.warnings.iter().for_each(|warning| imported.warn(&place, warning));
        if let Some(earlier) = catch_all {
            let why = format!("rule {earlier} takes every process, there and here");
            imported.warn(&place, &format!("it never matches, since {why}: put that rule last"));
        }
        catch_all = catch_all.or(rule.is_catch_all.then_some(number));
        imported.config += &rule.table;
        if imported.config.len() as u64 > MAX_BYTES {
            return Err(format!(
                "{place}: the result is over 1 MiB, too big for a config: merge rules"
            ));
        }
    }
    Ok(imported)
}

#[cfg(test)]
mod tests;
