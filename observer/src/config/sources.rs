//! `[[label]]` and `[[field]]`: each table is one source of the value that it names.

use super::{
    schema::Config,
    values::{Basename, Capture, EnvName, KeyName, OneOrMore, at_least},
};
use crate::model::Name;
use regex::Regex;
use serde::{Deserialize, Deserializer};

const MAX_NAMES: usize = 32;
/// Each may name a variable, and the probes take 64. `Identity::open_titles` has as many bits.
const MAX_TABLES: usize = 60;
const DEFAULT_MAX_VALUES: usize = 100;
/// The Prometheus Operator adds these.
const TARGET_LABELS: [&str; 4] = ["service", "namespace", "pod", "container"];

/// One table. It has exactly one of `env`, `cmdline`, `cwd` and `title`.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub name: &'a Name,
    pub is_label: bool,
    pub env: Option<&'a str>,
    /// Takes the value out of the variable.
    pub env_match: Option<&'a Regex>,
    pub cmdline: Option<&'a Regex>,
    pub cwd: Option<&'a Regex>,
    pub title: Option<&'a Regex>,
    /// The commands that it applies to; empty for all.
    pub cmds: &'a [Basename],
}

macro_rules! with_source {
    (is_label: $is_label:literal, pub struct $name:ident { $($own:tt)* }) => {
        #[derive(Debug, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct $name {
            name: KeyName,
            env: Option<EnvName>,
            #[serde(rename = "match")]
            env_match: Option<Capture>,
            cmdline: Option<Capture>,
            cwd: Option<Capture>,
            title: Option<Capture>,
            cmd: Option<OneOrMore<Basename>>,
            $($own)*
        }

        impl $name {
            fn source(&self) -> Source<'_> {
                let [env_match, cmdline, cwd, title] =
                    [&self.env_match, &self.cmdline, &self.cwd, &self.title]
                        .map(|capture| capture.as_ref().map(|capture| &capture.0));
                Source {
                    name: &self.name.0,
                    is_label: $is_label,
                    env: self.env.as_ref().map(|env| &*env.0),
                    env_match,
                    cmdline,
                    cwd,
                    title,
                    cmds: self.cmd.as_ref().map_or(&[], |cmds| &cmds.0),
                }
            }
        }
    };
}

with_source! {
    is_label: true,
    pub struct Label {
        #[serde(default, deserialize_with = "max_values")]
        max_values: Option<usize>,
    }
}

with_source! {
    is_label: false,
    pub struct Field {
        serve: Option<bool>,
    }
}

fn max_values<'de, D: Deserializer<'de>>(input: D) -> Result<Option<usize>, D::Error> {
    at_least::<_, 1>(input).map(Some)
}

fn without_repeats<'a>(names: impl Iterator<Item = &'a Name>) -> Vec<Name> {
    names.fold(Vec::new(), |mut all, name| {
        all.extend((!all.contains(name)).then(|| name.clone()));
        all
    })
}

impl Config {
    /// The labels' and then the fields', each in the order of the file.
    pub fn sources(&self) -> impl Iterator<Item = Source<'_>> {
        let labels = self.labels.iter().map(|label| label.get_ref().source());
        labels.chain(self.fields.iter().map(|field| field.get_ref().source()))
    }

    pub fn label_names(&self) -> Vec<Name> {
        without_repeats(self.labels.iter().map(|label| &label.get_ref().name.0))
    }

    pub fn field_names(&self) -> Vec<Name> {
        without_repeats(self.fields.iter().map(|field| &field.get_ref().name.0))
    }

    pub fn max_values(&self, label: &str) -> usize {
        let tables = self.labels.iter().map(toml::Spanned::get_ref);
        let given = tables.filter(|it| *it.name.0 == *label).find_map(|it| it.max_values);
        given.unwrap_or(DEFAULT_MAX_VALUES)
    }

    pub fn serves(&self, field: &str) -> bool {
        let mut tables = self.fields.iter().map(toml::Spanned::get_ref);
        tables.any(|it| *it.name.0 == *field && it.serve == Some(true))
    }

    pub fn reads_cwd(&self) -> bool {
        self.sources().any(|source| source.cwd.is_some())
    }

    pub fn reads_titles(&self) -> bool {
        self.sources().any(|source| source.title.is_some())
    }

    /// An error comes with its offset.
    pub(super) fn check_sources(&self) -> Result<(), (usize, String)> {
        let labels = self.labels.iter().map(|it| {
            let Label { name, max_values, .. } = it.get_ref();
            let differs = max_values.is_some_and(|own| own != self.max_values(&name.0));
            (it.span().start, differs.then_some("max_values"))
        });
        let fields = self.fields.iter().map(|it| {
            let Field { name, serve, .. } = it.get_ref();
            let differs = serve.is_some_and(|own| own != self.serves(&name.0));
            (it.span().start, differs.then_some("serve"))
        });
        let mut first_of_each = Vec::<Source>::new();
        for (count, ((at, conflict), source)) in
            labels.chain(fields).zip(self.sources()).enumerate()
        {
            let name = source.name;
            let first = first_of_each.iter().find(|first| first.name == name);
            let fault = if count == MAX_TABLES {
                format!("over {MAX_TABLES} [[label]] and [[field]] tables: remove some")
            } else if first.is_none() && first_of_each.len() == MAX_NAMES {
                format!("over {MAX_NAMES} labels and fields: remove some")
            } else if first.is_some_and(|first| first.is_label != source.is_label) {
                format!("a label and a field are both named {name:?}: rename one")
            } else if let Some(key) = conflict {
                format!("the tables of {name:?} differ in {key}: give it in only one")
            } else if let Some(fault) = source.fault() {
                fault
            } else {
                first_of_each.extend(first.is_none().then_some(source));
                continue;
            };
            return Err((at, fault));
        }
        Ok(())
    }
}

impl Source<'_> {
    fn fault(&self) -> Option<String> {
        let name = self.name;
        let regexes = [self.cmdline, self.cwd, self.title].into_iter().flatten().count();
        Some(if self.is_label && TARGET_LABELS.contains(&&**name) {
            format!("the Prometheus Operator adds a label named {name:?}: use \"app_{name}\"")
        } else if self.env_match.is_some() && self.env.is_none() {
            "match applies to a variable: add env, or write the regex as cmdline, cwd or title"
                .into()
        } else if regexes + usize::from(self.env.is_some()) != 1 {
            let cure =
                "give either env or cmdline or cwd or title, and repeat the table for another";
            format!("{name:?} needs one source: {cure}")
        } else if self.title.is_some() && self.cmds.is_empty() {
            "title needs cmd, so that only those processes are read: add cmd = \"postgres\"".into()
        } else {
            return None;
        })
    }
}
