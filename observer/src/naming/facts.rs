//! What naming keeps of a command line: its names, and what the config's rules match in it.

use crate::model::{CommandLine, Name};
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
    /// The source of each regex that matched, with its first group.
    pub matches: Vec<(Box<str>, Name)>,
}

impl Digest {
    pub fn group(&self, regex: &Regex) -> Option<&Name> {
        self.matches.iter().find(|(source, _)| **source == *regex.as_str()).map(|(_, group)| group)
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
