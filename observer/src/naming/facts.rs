//! What naming keeps of a command line: its names, and what the config's rules match in it.

use super::words::basename;
use crate::{
    model::{CommandLine, Name, command_line::is_descriptor_path},
    text,
};
use regex::Regex;
use std::sync::Arc;

#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub line: CommandLine,
    /// Stands in for `line.args`, which is then empty.
    pub(super) digest: Option<Arc<Digest>>,
}

impl From<CommandLine> for Facts {
    fn from(line: CommandLine) -> Self {
        Self { line, digest: None }
    }
}

impl Facts {
    pub fn text_bytes(&self) -> usize {
        let CommandLine { args, env, program, cwd, .. } = &self.line;
        args.len() + env.len() + program.len() + cwd.len()
    }
}

/// All that the rules took from a command line that there was no room to keep.
#[derive(Debug)]
pub struct Digest {
    pub program: Program,
    /// Empty unless the config has a use for it.
    pub exe: Exe,
    /// The source of each regex that matched, with its groups.
    pub matches: Vec<(Box<str>, Vec<Name>)>,
}

impl Digest {
    pub fn groups(&self, regex: &Regex) -> Option<&[Name]> {
        self.matches.iter().find(|(source, _)| **source == *regex.as_str()).map(|it| &*it.1)
    }
}

/// The whole match comes first. A group that took no part is empty.
pub fn groups(regex: &Regex, text: &str) -> Option<Vec<Name>> {
    let found = regex.captures(text)?;
    Some(found.iter().map(|group| text::name(group.map_or("", |it| it.as_str()))).collect())
}

/// argv[0], as process-exporter means `exe`.
#[derive(Debug, Default)]
pub struct Exe {
    pub path: Name,
    pub base: Name,
}

impl Exe {
    pub fn of(line: &CommandLine) -> Self {
        let is_overwritten = !line.program.is_empty() && !is_descriptor_path(&line.args);
        let path = text::until_nul(if is_overwritten { &line.program } else { &line.args });
        Self { path: text::name(&path), base: text::name(basename(&path)) }
    }
}

/// What a command line says by itself.
#[derive(Clone, Debug)]
pub struct Program {
    pub cmd: Name,
    pub subcmd: Name,
    pub supervises: Option<Supervises>,
}

/// What a supervisor, such as runit's `runsv`, makes of its children.
#[derive(Clone, Debug)]
pub enum Supervises {
    /// They are all this service.
    Named(Name),
    /// Each is a service, named by its command.
    Children,
}
