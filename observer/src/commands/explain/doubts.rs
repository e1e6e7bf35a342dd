//! Why a daemon's answer may differ from `explain`'s: it sees each exec, and `explain` only today.

use super::Subject;
use crate::{
    model::command_line::is_descriptor_path,
    naming::{Rules, is_title},
};

/// `chain` is a process and its ancestors; if it is not `is_running`, one command line.
pub fn of(chain: &[Subject], is_running: bool, rules: &Rules) -> Vec<String> {
    let (config, lines) = (&rules.config, chain.iter().map(|subject| &subject.facts.line));
    let mut doubts = Vec::new();
    if let Some(name) = lines.clone().find_map(|line| rules.matched_title(line)) {
        doubts.push(format!(
            "The cmdline of {name:?} matches a title here. A daemon that saw the exec matches the \
             command line of that time: use title and cmd"
        ));
    }
    if !is_running {
        let is_nameless = |args: &[u8]| args.starts_with(b"\0") || is_descriptor_path(args);
        if lines.clone().any(|line| is_nameless(&line.args)) {
            doubts.push("Its argv[0] names no program. A daemon goes by its executable".into());
        }
        return doubts;
    }
    let has_values = config.sources().next().is_some();
    let reasons = [
        (
            lines.take(1).any(is_title),
            "It has written a title over its command line. A daemon that saw the exec goes by the \
             command line of that time",
        ),
        (
            config.sources().any(|source| source.env.is_some()),
            "Variables are read at exec: a daemon has none of a process that is older than it, and \
             explain has none that a title has overwritten or that it may not read",
        ),
        (
            config.reads_cwd(),
            "This is the working directory now, if explain may read it. A daemon has the one at \
             exec, and none of a process that is older than it",
        ),
        (
            has_values || !config.services.is_empty(),
            "A daemon also knows what was passed down by ancestors that have since ended or exec'd",
        ),
    ];
    doubts.extend(reasons.into_iter().filter(|(applies, _)| *applies).map(|it| it.1.to_owned()));
    doubts
}
