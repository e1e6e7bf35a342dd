//! What a config's selectors, names and sources see of one process.

use super::{
    cgroup::Cgroup,
    facts::{Exe, Facts, groups},
    words::{COMM_MAX, unversioned},
};
use crate::{
    config::{Config, Part, Selectors, ServiceRule, Source},
    model::{Name, command_line::joined},
    text,
};
use regex::Regex;
use std::{borrow::Cow, cell::OnceCell};

pub struct Subject<'a> {
    facts: &'a Facts,
    cmd: &'a str,
    subcmd: &'a str,
    uid: u32,
    cgroup: &'a Cgroup,
    cmdline: OnceCell<String>,
    exe: OnceCell<Exe>,
}

/// An empty list is an absent selector.
fn allows<T>(list: &[T], is_it: impl Fn(&T) -> bool) -> bool {
    list.is_empty() || list.iter().any(is_it)
}

impl<'a> Subject<'a> {
    pub fn new(
        facts: &'a Facts,
        (cmd, subcmd): (&'a str, &'a str),
        uid: u32,
        cgroup: &'a Cgroup,
    ) -> Self {
        Self { facts, cmd, subcmd, uid, cgroup, cmdline: OnceCell::new(), exe: OnceCell::new() }
    }

    fn cmdline(&self) -> &str {
        self.cmdline.get_or_init(|| joined(&self.facts.line.args))
    }

    fn exe(&self) -> &Exe {
        match &self.facts.digest {
            Some(digest) => &digest.exe,
            None => self.exe.get_or_init(|| Exe::of(&self.facts.line)),
        }
    }

    fn comm(&self) -> Cow<'_, str> {
        match &self.facts.line.comm {
            // Nothing ran a command line that is given to `explain`.
            [0, ..] => self.exe().base[..self.exe().base.floor_char_boundary(COMM_MAX)].into(),
            comm => text::until_nul(comm),
        }
    }

    fn cmdline_matches(&self, regex: &Regex) -> bool {
        match &self.facts.digest {
            Some(digest) => digest.groups(regex).is_some(),
            None => regex.is_match(self.cmdline()),
        }
    }

    fn cmdline_groups(&self, regex: &Regex) -> Option<Cow<'_, [Name]>> {
        match &self.facts.digest {
            Some(digest) => digest.groups(regex).map(Cow::from),
            None => groups(regex, self.cmdline()).map(Cow::from),
        }
    }

    pub fn matches(&self, selectors: Selectors) -> bool {
        allows(selectors.cmd, |cmd| is_command(&cmd.0, self.cmd, self.subcmd))
            && allows(selectors.subcmd, |subcmd| subcmd == self.subcmd)
            && allows(selectors.comm, |comm| *comm == self.comm())
            && allows(selectors.exe, |exe| **exe == *self.exe().path || **exe == *self.exe().base)
            && allows(selectors.user, |user| user.0 == self.uid)
            && cgroup_matches(self.cgroup, selectors)
            && selectors.cmdlines().all(|regex| self.cmdline_matches(regex))
    }

    /// The name that `rule`, which matches, gives it. One that comes out empty is its `cmd`.
    pub fn service_name(&self, rule: &ServiceRule, config: &Config) -> Name {
        if let Some(fixed) = rule.name.fixed() {
            return fixed.clone();
        }
        let groups: Vec<_> = (rule.selectors().cmdlines())
            .map(|regex| self.cmdline_groups(regex).unwrap_or_default())
            .collect();
        let mut name = String::new();
        for part in &rule.name.parts {
            match part {
                Part::Text(text) | Part::Unknown(text) => name += text,
                Part::Group { regex, group } => {
                    name += groups[*regex].get(*group).map_or("", |group| group);
                }
                Part::Cmd => name += self.cmd,
                Part::Comm => name += &self.comm(),
                Part::Exe => name += &self.exe().path,
                Part::ExeBase => name += &self.exe().base,
                Part::User => match config.user_names.get(&self.uid) {
                    Some(user) => name += user,
                    None => name += &self.uid.to_string(),
                },
            }
            if name.len() >= text::NAME_MAX {
                break;
            }
        }
        text::name(if name.is_empty() { self.cmd } else { &name })
    }

    pub fn variable(&self, name: &str) -> Option<Name> {
        let mut variables = self.facts.line.env.split(|byte| *byte == 0);
        let value = |it| <[u8]>::strip_prefix(it, name.as_bytes())?.strip_prefix(b"=");
        let value = variables.find_map(value).filter(|value| !value.is_empty())?;
        Some(String::from_utf8_lossy(value).into())
    }

    /// From what was read at exec.
    pub fn value(&self, source: Source) -> Option<Name> {
        if let Some(name) = source.env {
            let value = self.variable(name)?;
            source.env_match.map_or_else(|| Some(text::name(&value)), |it| group(it, &value))
        } else if let Some(regex) = source.cwd {
            let cwd = Some(&self.facts.line.cwd).filter(|cwd| !cwd.is_empty())?;
            group(regex, &String::from_utf8_lossy(cwd))
        } else if let Some(digest) = &self.facts.digest {
            digest.groups(source.cmdline?)?.get(1).filter(|value| !value.is_empty()).cloned()
        } else {
            group(source.cmdline?, self.cmdline())
        }
    }
}

/// `None` if it is empty.
pub fn group(regex: &Regex, text: &str) -> Option<Name> {
    regex.captures(text)?.get(1).filter(|group| !group.is_empty()).map(|it| text::name(it.as_str()))
}

/// `php-fpm` stands for `php-fpm8.2` too.
pub fn applies_to(source: Source, cmd: &str, subcmd: &str) -> bool {
    allows(source.cmds, |it| is_command(&it.0, cmd, subcmd) || it.0 == unversioned(cmd))
}

/// `top` writes a command with its subcommand.
fn is_command(written: &str, cmd: &str, subcmd: &str) -> bool {
    written == cmd || written.split_once(' ') == Some((cmd, subcmd))
}

pub fn cgroup_matches(cgroup: &Cgroup, selectors: Selectors) -> bool {
    let names = &cgroup.names;
    allows(selectors.k8s_namespace, |namespace| **namespace == *names.service.k8s_namespace)
        && selectors.cgroup.is_none_or(|pattern| pattern.0.is_match(&cgroup.path))
        && selectors
            .k8s_pod
            .is_none_or(|pattern| !names.pod_name.is_empty() && pattern.0.is_match(&names.pod_name))
}
