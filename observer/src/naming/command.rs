//! Gives a command line its `cmd` and `subcmd`.

use super::{
    generated::{Place, fold, is_number},
    launchers, script,
    tools::Tools,
    words::{COMM_MAX, basename},
};
use crate::{
    model::{Name, OTHER, command_line::is_descriptor_path},
    text,
};

/// The text of a `CommandLine`.
#[derive(Clone, Copy)]
pub struct Line<'a> {
    pub argv: &'a [&'a str],
    /// The kernel's name for the process, or empty.
    pub comm: &'a str,
    pub program: &'a str,
    pub may_be_title: bool,
}

pub fn name(line: Line, tools: &Tools) -> (Name, Name) {
    let (first, args) = line.argv.split_first().map_or(("", line.argv), |(it, args)| (*it, args));
    let own = basename(first.strip_prefix('-').unwrap_or(first));
    if is_descriptor_path(first.as_bytes()) {
        let names = [executable_name(line.program), line.comm, own];
        named(names.into_iter().find(|name| !name.is_empty()).unwrap_or(own), args, false, tools)
    } else if line.is_title() {
        let words: Vec<&str> = first.split(' ').collect();
        let cmd = line.name_before_title(words[0]);
        // Some titles are the command line again, with spaces for its NULs.
        named(cmd, if cmd == basename(words[0]) { &words[1..] } else { &[] }, true, tools)
    } else if own.is_empty() {
        named(line.comm, args, false, tools)
    } else if let Some(at) = script_position(own, args, line.comm) {
        named(basename(args[at]), &args[at + 1..], true, tools)
    } else {
        named(own, args, false, tools)
    }
}

/// With `in_doubt`, `cmd` may only be named like an interpreter, or `args` be wrongly split.
fn named<'a>(
    mut cmd: &'a str,
    mut args: &'a [&'a str],
    mut in_doubt: bool,
    tools: &Tools,
) -> (Name, Name) {
    loop {
        let script = script::program(cmd, args, in_doubt);
        let Some((program, rest)) = script.or_else(|| launchers::program(cmd, args)) else { break };
        (cmd, args, in_doubt) = (basename(program), rest, script.is_some());
    }
    let lasting = (!script::is_class_with_package(cmd)).then(|| fold(cmd, Place::Elsewhere));
    let cmd = lasting.as_deref().unwrap_or(cmd);
    if let Some(subcmd) = cmd.strip_prefix("git-").filter(|subcmd| !subcmd.is_empty()) {
        return ("git".into(), text::name(subcmd));
    }
    (text::name(if cmd.is_empty() { "unknown" } else { cmd }), subcommand(cmd, args, tools))
}

/// Container runtimes run a copy of themselves: `memfd:runc_cloned:/proc/self/exe`, or `#1234`.
fn executable_name(file: &str) -> &str {
    match file.strip_prefix("memfd:") {
        Some(name) => basename(name.split("_cloned").next().unwrap_or(name)),
        None if file.strip_prefix('#').is_some_and(is_number) => "",
        None => file,
    }
}

fn title_word(word: &str) -> &str {
    basename(word.trim_start_matches('[').trim_end_matches([':', ']']))
}

impl<'a> Line<'a> {
    pub fn is_title(&self) -> bool {
        let Some((first, args)) = self.argv.split_first() else { return false };
        let is_alone = self.may_be_title && args.iter().all(|arg| arg.is_empty());
        let Some((word, _)) = first.split_once(' ') else {
            return is_alone && !args.is_empty() && !title_word(first).is_empty();
        };
        let path_with_space = first.starts_with('/') && is_comm_of(basename(first), self.comm);
        (word.ends_with(':') || is_alone && !path_with_space) && !title_word(word).is_empty()
    }

    /// The best guess at what it was called before it took a title that starts with `word`.
    fn name_before_title(&self, word: &'a str) -> &'a str {
        let (program, word) = (basename(executable_name(self.program)), title_word(word));
        let is_versioned =
            self.comm.strip_prefix(word).is_some_and(|rest| rest.starts_with(char::is_numeric));
        if !program.is_empty() && !script::is_interpreter(program) && !launchers::is_one(program) {
            program
        } else if self.may_be_title && is_versioned {
            self.comm
        } else {
            word
        }
    }
}

/// Whether `comm` is what the kernel keeps of `name`.
fn is_comm_of(name: &str, comm: &str) -> bool {
    // What it keeps may end in the middle of a character.
    let cut = comm.len() >= COMM_MAX && name.starts_with(comm.trim_end_matches('\u{fffd}'));
    !comm.is_empty() && (name == comm || cut)
}

/// For `#!`, the kernel runs `INTERPRETER [OPTION] SCRIPT …` and names the process after the script.
fn script_position(cmd: &str, args: &[&str], comm: &str) -> Option<usize> {
    if is_comm_of(cmd, comm) {
        return None;
    }
    let at = args.iter().take(2).position(|arg| is_comm_of(basename(arg), comm))?;
    // `env` is about to exec the interpreter proper, which finds the same script.
    let is_script = at == 1 || !script::is_interpreter(basename(args[0]));
    (is_script && script::has_lasting_name(args[at])).then_some(at)
}

fn subcommand(cmd: &str, args: &[&str], tools: &Tools) -> Name {
    let Some(tool) = tools.get(cmd) else { return Name::default() };
    let mut args = args.iter().peekable();
    let is_value =
        |arg: &&&str| is_number(arg) || !arg.starts_with('-') && arg.contains(['/', '=']);
    while let Some(&arg) = args.next() {
        if tool.value_options.contains(arg) {
            args.next();
        } else if !arg.starts_with(['-', '+']) {
            return tool.subcommands.get(arg).cloned().unwrap_or_else(|| OTHER.into());
        } else if !arg.contains('=') && args.len() > 1 {
            args.next_if(is_value);
        }
    }
    Name::default()
}

#[cfg(test)]
mod tests;
