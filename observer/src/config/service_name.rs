//! The `name` of a `[[service]]`, in which `$1`, `${queue}` and a few words stand for values.

use crate::{model::Name, text};
use regex::Regex;
use serde::Deserialize;
use std::sync::LazyLock;

#[derive(Debug, PartialEq)]
pub enum Part {
    Text(String),
    /// It looks like a reference but refers to nothing, so it stays as it is written.
    Unknown(String),
    /// `regex` counts among the rule's `cmdline` and `cmdline_also`.
    Group {
        regex: usize,
        group: usize,
    },
    Cmd,
    Comm,
    Exe,
    ExeBase,
    User,
}

#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct ServiceName {
    pub written: Name,
    pub parts: Vec<Part>,
}

impl TryFrom<String> for ServiceName {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        let action = name.split_once("{{").and_then(|(_, rest)| rest.split_once("}}"));
        if name.is_empty() {
            Err("the name is empty: give one")
        } else if action.is_some_and(|(action, _)| action.contains('.')) {
            Err("this is a template of process-exporter's: write $1, ${group} or ${comm}, or \
                 convert its whole config with `observer import process-exporter FILE`")
        } else {
            Ok(Self { written: text::name(&name), parts: vec![Part::Text(name)] })
        }
    }
}

impl ServiceName {
    /// Splits it at its references.
    pub(super) fn resolve(&mut self, regexes: &[Regex]) {
        static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"\$(?:\{([^{}$]*)\}|([0-9]+|[A-Za-z_][A-Za-z0-9_]*))").expect("it is valid")
        });
        let Some(Part::Text(name)) = self.parts.pop() else { return };
        let mut end = 0;
        for found in REFERENCE.captures_iter(&name) {
            let (whole, (_, [word])) = (found.get_match(), found.extract());
            // `$user` may be the end of a name, and `${user}` hardly.
            let builtin = || builtin(word).filter(|_| whole.as_str().ends_with('}'));
            let part = group(word, regexes).or_else(builtin);
            self.parts.push(Part::Text(name[end..whole.start()].into()));
            self.parts.push(part.unwrap_or_else(|| Part::Unknown(whole.as_str().into())));
            end = whole.end();
        }
        self.parts.push(Part::Text(name[end..].into()));
    }

    /// `None` if it differs from one process to the next.
    pub fn fixed(&self) -> Option<&Name> {
        let is_text = |part: &Part| matches!(part, Part::Text(_) | Part::Unknown(_));
        self.parts.iter().all(is_text).then_some(&self.written)
    }
}

/// A number is a group of the first regex. A name is that of the first regex that has it.
fn group(word: &str, regexes: &[Regex]) -> Option<Part> {
    if let Ok(group) = word.parse() {
        return (group < regexes.first()?.captures_len())
            .then_some(Part::Group { regex: 0, group });
    }
    regexes.iter().enumerate().find_map(|(regex, it)| {
        Some(Part::Group { regex, group: it.capture_names().position(|name| name == Some(word))? })
    })
}

fn builtin(word: &str) -> Option<Part> {
    Some(match word {
        "cmd" => Part::Cmd,
        "comm" => Part::Comm,
        "exe" => Part::Exe,
        "exe_base" => Part::ExeBase,
        "user" => Part::User,
        _ => return None,
    })
}
